"""`kv-workbench plan`: will it fit?"""

import argparse
import textwrap

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._setup import (
    add_setup_arguments,
    change_lines,
    file_change,
    keywords_from,
    model_from,
)
from workbench.core.outside_text import printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "plan", _plan, "Predict where a GPU's memory goes.")
    add_setup_arguments(parser, writes=True)


def _plan(args: argparse.Namespace) -> None:
    from workbench.api.memory import checked_plan, make_setup
    from workbench.views.memory.plan_text import plan_lines

    plan = checked_plan(make_setup(model_from(args), args.gpu, **keywords_from(args)))
    change = {}
    if args.from_file:
        advised = plan if plan.surely_fits or not plan.suggestions else plan.suggestions[0]
        change = file_change(args, advised.setup) | {"replicas": args.deployment.replicas}
    if args.json:
        print_json(plan.to_dict() | change)
    else:
        failed = [*textwrap.wrap(plan.failure_words, 100), ""] if plan.failed_before else []
        print("\n".join(map(printable, [*failed, *plan_lines(plan), *change_lines(change)])))
