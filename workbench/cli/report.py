"""`kv-workbench report`."""

import argparse
from typing import Any

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._load import add_load_arguments
from workbench.cli.files import EXPERIMENT_HELP
from workbench.core.load import LoadOptions

_PASSED_ON = (
    *("input_len", "output_len", "request_rate", "concurrency", "acceptance_rate"),
    *LoadOptions.__annotations__,
    *("ttft_ms", "tpot_ms", "price"),
)


def register(commands: Commands) -> None:
    summary = "Write an experiment's report. With a production load, it says what a move saves."
    parser = add_command(commands, "report", _report, summary)
    add = parser.add_argument
    add("experiment", metavar="EXPERIMENT", help=EXPERIMENT_HELP)
    add("-o", "--output", metavar="FILE", help="default: EXPERIMENT.html")
    add("--markdown", action="store_true", help="print it for a pull request")
    add("--gpu", metavar="NAME", help="the production card (default: the one that it ran on)")
    add("--ttft-ms", type=float, metavar="T", help="with a rate: p95 time to the first token")
    add("--tpot-ms", type=float, metavar="P", help="with a rate: p95 time for each token after")
    add("--price", type=float, metavar="DOLLARS", help="for one GPU and hour")
    add_load_arguments(parser)
    # Here the whole load may be left out.
    for action in parser._actions:
        action.required = action.required and not action.option_strings


def _report(args: argparse.Namespace) -> None:
    from workbench.api import reports

    options: dict[str, Any] = {name: getattr(args, name) for name in _PASSED_ON}
    made = reports.report(args.experiment, args.gpu, **options)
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
