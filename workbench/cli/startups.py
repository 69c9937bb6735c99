"""`startups`: the start-up logs that were imported."""

import argparse

from workbench.cli._common import Commands, add_command, print_json
from workbench.core.errors import InputError
from workbench.core.options import flags, offering
from workbench.core.outside_text import printable

_LABELS = ("gpu", "gpu_memory_gib", "model", "vllm_version")


def register(commands: Commands) -> None:
    summary = "List imported start-up logs, or correct or delete one."
    parser = add_command(commands, "startups", _startups, summary)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--correct", metavar="ID", help="change what it ran on; it gets a new id")
    action.add_argument("--delete", metavar="ID", help="remove it from the store")
    labels = parser.add_argument_group("with --correct")
    labels.add_argument("--gpu", metavar="NAME", help="the card that it ran on")
    labels.add_argument("--gpu-memory-gib", type=float, metavar="G", help="CUDA's total")
    labels.add_argument("--model", help="the checkpoint, where its own name cannot be found")
    labels.add_argument("--vllm-version", metavar="V", help="the release that it ran on")


def _startups(args: argparse.Namespace) -> None:
    from workbench.api import kept_startups
    from workbench.views.memory.startup import listed_lines

    labels = {key: vars(args)[key] for key in _LABELS if vars(args)[key] is not None}
    if labels and args.correct is None:
        raise InputError("Say which start-up to change, with --correct ID.")
    if args.delete is not None:
        kept_startups.delete_startup(args.delete)
    if args.correct is not None:
        with offering(flags(*_LABELS)):
            listed = [kept_startups.correct_startup(args.correct, **labels)]
    else:
        listed = kept_startups.listed_startups()
    if args.json:
        print_json(listed)
    elif args.delete:
        print(printable(f"Deleted {args.delete}."))
    else:
        lines = [line for each in listed for line in listed_lines(each)]
        print(*map(printable, lines or ["No start-up has been imported."]), sep="\n")
