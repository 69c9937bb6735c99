"""`recommend`, `size` and `cost`: three views of one decision."""

import argparse
from typing import TYPE_CHECKING

from workbench.cli._common import Commands, add_command, print_answer, print_note
from workbench.cli._options import add_options
from workbench.cli._setup import (
    add_prediction_arguments,
    change_lines,
    file_change,
    keywords_from,
    model_from,
)
from workbench.core.errors import InputError
from workbench.core.fields import given_among
from workbench.core.goal import Goal

if TYPE_CHECKING:
    from workbench.api.advice import FleetSize, Recommendation

_TARGETS = ("ttft_ms", "tpot_ms")


def register(commands: Commands) -> None:
    summary = "Choose the weights and cache dtypes for one server."
    recommend = add_command(commands, "recommend", _recommend, summary)
    add_options(recommend, Goal, ["priority"])
    recommend.add_argument(
        "--measure",
        action="store_true",
        help="test quality and speed under this load on this machine, then decide again",
    )
    add_prediction_arguments(recommend, writes=True)

    summary = "Find the fewest GPUs for a rate of requests, with and without FP8."
    size = add_command(commands, "size", _size, summary)
    add_options(size, Goal, [*_TARGETS, "fleet_gpus"], required=_TARGETS)
    size.add_argument(
        "--price",
        action="append",
        default=[],
        metavar="GPU=DOLLARS",
        help="for one GPU and hour, such as H100=2.50; repeat it for each GPU",
    )
    add_prediction_arguments(size, writes=True, several_gpus=True)

    for parser in (recommend, size):
        parser.add_argument("--report", metavar="FILE", help="write the decision as .html or .md")

    cost = add_command(commands, "cost", _cost, "Price a million tokens, with and without FP8.")
    cost.add_argument(
        "--gpu-per-hour", type=float, metavar="D", required=True, help="dollars, for one GPU"
    )
    add_options(cost, Goal, ["busy_share", "min_tokens_per_s"])
    add_prediction_arguments(cost)


def _recommend(args: argparse.Namespace) -> None:
    from workbench.api.advice import recommend

    options = keywords_from(args) | given_among(vars(args), Goal)
    options |= {"measure": args.measure, "on_note": print_note}
    _advise(recommend(model_from(args), args.gpu, **options), args)


def _size(args: argparse.Namespace) -> None:
    from workbench.api.advice import size

    options = keywords_from(args) | given_among(vars(args), Goal)
    _advise(size(model_from(args), args.gpu, prices=_prices(args), **options), args)


def _cost(args: argparse.Namespace) -> None:
    from workbench.api.advice import ServingCosts, ask

    goal = Goal(**given_among(vars(args), Goal))
    question = ask(model_from(args), [args.gpu], goal, keywords_from(args), args.gpu_per_hour)
    print_answer(ServingCosts.to(question), args)


def _advise(found: "Recommendation | FleetSize", args: argparse.Namespace) -> None:
    fields = file_change(args, found.setup)
    lines = change_lines(fields)
    if args.report:
        fields["report"] = str(found.write_report(args.report))
        lines += ["", f"Wrote {fields['report']}"]
    print_answer(found, args, fields, lines)


def _prices(args: argparse.Namespace) -> dict[str, float]:
    """With one `--gpu`, a price needs no name."""
    prices = {}
    only = args.gpu[0] if len(args.gpu or ()) == 1 else ""
    for text in args.price:
        name, _, dollars = text.rpartition("=")
        problem = InputError(f"--price must be GPU=DOLLARS, such as H100=2.50, not {text[:80]!r}.")
        if not (name := name.strip() or only):
            raise problem
        try:
            prices[name] = float(dollars.strip().removeprefix("$"))
        except ValueError:
            raise problem from None
    return prices
