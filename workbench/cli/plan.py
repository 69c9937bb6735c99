"""`kv-workbench plan`: will it fit?"""

import argparse
import textwrap

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._setup import add_setup_arguments, change_from, setup_from
from workbench.core.outside_text import printable


def register(commands: Commands) -> None:
    add_setup_arguments(add_command(commands, "plan", _plan, "Predict where a GPU's memory goes."))


def _plan(args: argparse.Namespace) -> None:
    from workbench.api.memory import checked_plan
    from workbench.views.memory.plan_text import plan_lines

    plan = checked_plan(setup_from(args))
    remedy = None
    if args.from_file:
        remedy = (
            plan.setup if plan.surely_fits or not plan.suggestions else plan.suggestions[0].setup
        )
    diff = change_from(args, remedy)
    if args.json:
        print_json(
            plan.to_dict()
            | ({"diff": diff, "replicas": args.deployment.replicas} if args.from_file else {})
        )
    else:
        change = ["", "The change to your file:", *diff.split("\n")] if diff else []
        failed = [*textwrap.wrap(plan.failure_words, 100), ""] if plan.failed_before else []
        print("\n".join(map(printable, [*failed, *plan_lines(plan), *change])))
