"""`kv-workbench doctor`: is this machine ready to launch vLLM?"""

import argparse

from workbench.cli._common import Commands, add_command, print_json
from workbench.core.outside_text import printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "doctor", _doctor, "Check that this machine can launch vLLM.")
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="also check its memory, download and access"
    )


def _doctor(args: argparse.Namespace) -> None:
    from workbench.api.doctor import doctor

    checkup = doctor(args.model)
    if args.json:
        print_json(checkup.to_dict())
    else:
        print("\n".join(map(printable, str(checkup).split("\n"))))
