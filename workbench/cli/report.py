"""`kv-workbench report`."""

import argparse

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._options import add_options
from workbench.cli.files import EXPERIMENT_HELP
from workbench.core.fields import given_among
from workbench.core.goal import Goal
from workbench.core.load import Load


def register(commands: Commands) -> None:
    summary = "Write an experiment's report. With a production load, it says what a move saves."
    parser = add_command(commands, "report", _report, summary)
    add = parser.add_argument
    add("experiment", metavar="EXPERIMENT", help=EXPERIMENT_HELP)
    add("-o", "--output", metavar="FILE", help="default: EXPERIMENT.html")
    add("--markdown", action="store_true", help="print it for a pull request")
    add("--gpu", metavar="NAME", help="the production card (default: the one that it ran on)")
    add("--price", type=float, metavar="DOLLARS", help="for one GPU and hour")
    add_options(parser, Goal, ["ttft_ms", "tpot_ms"])
    add_options(parser.add_argument_group("the load"), Load)


def _report(args: argparse.Namespace) -> None:
    from workbench.api import reports

    options = given_among(vars(args), Goal, Load)
    made = reports.report(args.experiment, args.gpu, price=args.price, **options)
    if not args.markdown or args.output:
        path = reports.write_report(made, args.output, args.markdown)
        if args.json:
            print_json({"path": str(path)})
        else:
            print(f"Wrote {path}")
    elif args.json:
        print_json({"markdown": made.markdown()})
    else:
        print(made.markdown(), end="")
