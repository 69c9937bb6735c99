"""`kv-workbench size`: how many GPUs does this load need, and how many does FP8 save?"""

import argparse
from typing import Any

from workbench.cli._common import Commands, print_json
from workbench.cli._load import add_load_arguments
from workbench.cli._setup import add_setup_arguments, change_lines, file_change, model_from
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.load import LoadOptions
from workbench.core.options import as_flag, naming
from workbench.core.outside_text import printable

_PASSED_ON = (
    *("request_rate", "input_len", "output_len", "concurrency", "acceptance_rate"),
    *LoadOptions.__annotations__,
    *("ttft_ms", "tpot_ms", "own_timings", "bandwidth_gb_s", "bf16_tflops"),
    *("gpu_memory_gib", "vllm_version", "weights_gib", "measured_overhead"),
)


def register(commands: Commands) -> None:
    summary = "Find the fewest GPUs for a rate of requests, with and without FP8."
    # "resolve" lets --gpu be declared again below, as a list.
    parser = commands.add_parser(
        "size", help=summary, description=summary, conflict_handler="resolve"
    )
    parser.set_defaults(handler=naming(as_flag)(_size))
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON value")
    add("--ttft-ms", type=float, metavar="T", required=True, help="p95 time to the first token")
    add("--tpot-ms", type=float, metavar="P", required=True, help="p95 time for each token after")
    add(
        "--price",
        action="append",
        default=[],
        metavar="GPU=DOLLARS",
        help="for one GPU and hour, such as H100=2.50; repeat it for each GPU",
    )
    add_load_arguments(parser, rate_required=True)
    add("--no-own-timings", dest="own_timings", action="store_false", help="ignore stored timings")
    add("--bandwidth-gb-s", type=float, metavar="B", help="the card's peak, if it is not known")
    add("--bf16-tflops", type=float, metavar="T", help="the card's dense peak, if it is not known")
    add_setup_arguments(parser, writes=True)
    add(
        "--gpu",
        action="append",
        metavar="NAME",
        help="repeat it to search several (default: those with a price, else six usual ones)",
    )


def _size(args: argparse.Namespace) -> None:
    from workbench.api.size import size

    options: dict[str, Any] = {name: getattr(args, name) for name in _PASSED_ON}
    flags = VllmFlags.from_mapping(vars(args)).options()
    found = size(model_from(args), args.gpu, prices=_prices(args), **options, **flags)
    change = file_change(args, found.best.setup if found.best else None)
    if args.json:
        print_json(found.to_dict() | change)
    else:
        print("\n".join(map(printable, [*repr(found).split("\n"), *change_lines(change)])))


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
