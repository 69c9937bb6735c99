"""`speed` predicts, `bench` measures, and `recommend` joins both with memory and quality."""

import argparse
from typing import TYPE_CHECKING, Any

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._engine import add_engine_arguments, engine_options
from workbench.cli._load import add_load_arguments, load_from
from workbench.cli._setup import add_setup_arguments, change_lines, file_change, setup_from
from workbench.core.outside_text import printable

if TYPE_CHECKING:
    from workbench.api.speed import Setup
    from workbench.core.load import Load

_LISTS = {
    "concurrencies": "the concurrency sweep; with no value, none (default: 8 32 64)",
    "contexts": "prompt lengths at concurrency 1; with no value, none (default: 1,024 to 32,000)",
}
_COUNTS = {
    "prefix_tokens": "also time a prefix-cache hit against a miss, at this prompt length",
    "input_len": "prompt length of the concurrency sweep (default: 128)",
    "output_len": "output length of every request (default: 128)",
    "requests_per_client": "requests that each client sends in one load (default: 4)",
    "repeats": "times that each load is sent to one server (default: 2)",
    "starts": "fresh starts of each variant's server (default: 1)",
}


def register(commands: Commands) -> None:
    speed = add_command(commands, "speed", _speed, "Predict latency and throughput, without a GPU.")
    _add_prediction_arguments(speed)

    bench = add_command(commands, "bench", _bench, "Measure each variant's speed on vLLM.")
    for name, summary in (_LISTS | _COUNTS).items():
        form: dict[str, Any] = {"nargs": "*"} if name in _LISTS else {}
        bench.add_argument(
            f"--{name.replace('_', '-')}", type=int, metavar="N", help=summary, **form
        )
    bench.add_argument(
        "--load-generator",
        choices=["auto", "vllm", "built-in"],
        help="default: auto, which is `vllm bench serve` where it is installed",
    )
    bench.add_argument(
        "--gpu",
        metavar="NAME",
        help="the card behind attached servers; declare how many with -tp and -pp",
    )
    add_engine_arguments(bench)

    summary = "Choose the weights and cache dtypes for a workload."
    recommend = add_command(commands, "recommend", _recommend, summary)
    recommend.add_argument(
        "--priority",
        choices=["ttft", "tpot", "throughput"],
        default="throughput",
        help="what comes first (default: throughput)",
    )
    _add_prediction_arguments(recommend, writes=True)


def _add_prediction_arguments(parser: argparse.ArgumentParser, writes: bool = False) -> None:
    add = parser.add_argument
    add_load_arguments(parser)
    add(
        "--no-own-timings",
        dest="own_timings",
        action="store_false",
        help="do not correct the prediction by your stored timings on this card",
    )
    add("--bandwidth-gb-s", type=float, metavar="B", help="the card's peak, if it is not known")
    add("--bf16-tflops", type=float, metavar="T", help="the card's dense peak, if it is not known")
    add_setup_arguments(parser, writes)


def _question(args: argparse.Namespace) -> "tuple[Setup, Load]":
    from workbench.api.speed import with_rates

    setup = with_rates(setup_from(args), args.bandwidth_gb_s, args.bf16_tflops)
    return setup, load_from(args, args.model or setup.model.name)


def _speed(args: argparse.Namespace) -> None:
    from workbench.api.speed import predict

    _print(predict(*_question(args), args.own_timings), args)


def _bench(args: argparse.Namespace) -> None:
    from workbench.api.measurements import measure_speed

    sweeps = _given(args, *_LISTS, *_COUNTS, "load_generator", "gpu")
    _print(measure_speed(keep_warm=args.keep_warm, **engine_options(args), **sweeps), args)


def _recommend(args: argparse.Namespace) -> None:
    from workbench.api.recommendation import recommend_for

    found = recommend_for(*_question(args), args.priority, own_timings=args.own_timings)
    change = file_change(args, found.setup)
    if args.json:
        print_json(found.to_dict() | change)
    else:
        print("\n".join(map(printable, [*repr(found).split("\n"), *change_lines(change)])))


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _print(answer: Any, args: argparse.Namespace) -> None:
    if args.json:
        print_json(answer.to_dict())
    else:
        print("\n".join(map(printable, repr(answer).split("\n"))))
