"""`kv-workbench refit`: how accurate are the predictions, on published runs left out of the fit?"""

import argparse
from collections.abc import Callable

from workbench.cli._common import Commands, add_command, print_json


def register(commands: Commands) -> None:
    summary = "Refit the predictions to published runs, and print the errors on sources left out."
    parser = add_command(commands, "refit", _refit, summary)
    parser.add_argument("part", nargs="?", choices=["memory", "speed"], help="the default is both")


def _refit(args: argparse.Namespace) -> None:
    from workbench.api.refit import MemoryRefit, SpeedRefit, refit_memory, refit_speed

    parts: dict[str, Callable[[], MemoryRefit | SpeedRefit]]
    parts = {"memory": refit_memory, "speed": refit_speed}
    results = {name: run() for name, run in parts.items() if args.part in (None, name)}
    if args.json:
        values = {name: each.to_dict() for name, each in results.items()}
        print_json(values[args.part] if args.part else values)
    else:
        print("\n\n".join(f"{name.capitalize()}\n\n{each!r}" for name, each in results.items()))
