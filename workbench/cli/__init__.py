"""The `kv-workbench` command. Each module adds its subcommands, and imports lazily."""

import argparse
import gc
import importlib
import io
import os
import pkgutil
import sys

from workbench.core.errors import InputError, WorkbenchError
from workbench.core.outside_text import printable


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        # Reading a package's metadata would slow the start of every other command.
        from importlib import metadata

        print(parser.prog, metadata.version("kv-workbench"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kv-workbench",
        description="Should this model, on this GPU, for my prompts, move to FP8?",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}").register(commands)
    return parser


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal's encoding may lack Korean, or the signs in our own sentences.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A simulation makes many objects that live long, and frequent collections would slow it.
    gc.set_threshold(50_000)
    args = build_parser().parse_args(argv)
    try:
        status = int(args.handler(args) or 0)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # A reader such as `head` has left. Python would otherwise flush again, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (WorkbenchError, OSError) as problem:
        print(*map(printable, f"kv-workbench: {problem}".split("\n")), sep="\n", file=sys.stderr)
        return 2 if isinstance(problem, InputError) else 1
    except KeyboardInterrupt:
        return 130
