"""`kv-workbench cost`: what a million tokens cost with each dtype pair."""

import argparse

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._load import add_load_arguments, load_from
from workbench.cli._setup import add_setup_arguments, setup_from
from workbench.core.outside_text import printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "cost", _cost, "Price a million tokens, with and without FP8.")
    add = parser.add_argument
    add("--gpu-per-hour", type=float, metavar="D", required=True, help="dollars, for one GPU")
    add(
        "--busy-share",
        type=float,
        default=1.0,
        metavar="S",
        help="the share of paid hours in which the server carries this load (default: 1)",
    )
    add(
        "--min-tokens-per-s",
        type=float,
        default=0.0,
        metavar="N",
        help="count users while each gets this many (default: all that fit)",
    )
    add_load_arguments(parser)
    add("--no-own-timings", dest="own_timings", action="store_false", help="predict uncorrected")
    add("--bandwidth-gb-s", type=float, metavar="B", help="the card's peak, if it is not known")
    add("--bf16-tflops", type=float, metavar="T", help="the card's dense peak, if it is not known")
    add_setup_arguments(parser)


def _cost(args: argparse.Namespace) -> None:
    from workbench.api.cost import Pricing, price_serving
    from workbench.api.measurements import stored_points
    from workbench.api.speed import with_rates
    from workbench.views.decision.cost_tables import serving_text

    pricing = Pricing(args.gpu_per_hour, args.busy_share)
    setup = with_rates(setup_from(args), args.bandwidth_gb_s, args.bf16_tflops)
    load = load_from(args, args.model or setup.model.name)
    pace, points = args.min_tokens_per_s, stored_points()
    priced = price_serving(setup, load, pricing, pace, points, args.own_timings)
    if args.json:
        print_json(priced.to_dict())
    else:
        text = serving_text(priced.sentence, priced.costs, priced.warnings)
        print("\n".join(map(printable, text.split("\n"))))
