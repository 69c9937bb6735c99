"""`kv-workbench refit`: how accurate are the predictions, on published runs left out of the fit?"""

import argparse
from typing import Protocol

from workbench.cli._common import Commands, add_command, print_json


class _Refit(Protocol):
    def to_dict(self) -> object: ...


def register(commands: Commands) -> None:
    summary = "Refit the predictions to published runs, and print the errors on sources left out."
    parser = add_command(commands, "refit", _refit, summary)
    parser.add_argument("part", nargs="?", choices=list(_PARTS), help="the default is both")


def _refit(args: argparse.Namespace) -> None:
    results = {name: run() for name, run in _PARTS.items() if args.part in (None, name)}
    if args.json:
        values = {name: each.to_dict() for name, each in results.items()}
        print_json(values[args.part] if args.part else values)
    else:
        print("\n\n".join(f"{name.capitalize()}\n\n{each!r}" for name, each in results.items()))


def _memory() -> _Refit:
    from workbench.api.refit import refit_memory

    return refit_memory()


def _speed() -> _Refit:
    from workbench.api.refit_speed import refit_speed

    return refit_speed()


_PARTS = {"memory": _memory, "speed": _speed}
