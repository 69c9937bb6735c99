"""`kv-workbench cross-check`."""

import argparse

from workbench.cli._common import Commands, add_command, print_json
from workbench.core.outside_text import printable


def register(commands: Commands) -> None:
    summary = "Say whether the format or the kernel causes a measured error."
    parser = add_command(commands, "cross-check", _cross_check, summary)
    parser.add_argument("experiment", metavar="EXPERIMENT", help="an id, or latest")
    parser.add_argument("--keep-warm", action="store_true", help="leave the model loaded a while")
    parser.add_argument("--trust-remote-code", action="store_true", help="run the model's own code")


def _cross_check(args: argparse.Namespace) -> None:
    from workbench.api.cross_check import cross_check

    result = cross_check(
        args.experiment, keep_warm=args.keep_warm, trust_remote_code=args.trust_remote_code
    )
    if args.json:
        print_json(result.to_dict())
    else:
        print(*map(printable, result.sentences), sep="\n\n")
