"""`speed` predicts, and `bench` measures."""

import argparse
from typing import Any

from workbench.cli._common import Commands, add_command, print_answer
from workbench.cli._engine import add_engine_arguments, engine_options
from workbench.cli._setup import add_prediction_arguments, keywords_from, model_from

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
    add_prediction_arguments(speed)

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


def _speed(args: argparse.Namespace) -> None:
    from workbench.api.speed import speed

    print_answer(speed(model_from(args), args.gpu, **keywords_from(args)), args)


def _bench(args: argparse.Namespace) -> None:
    from workbench.api.measurements import measure_speed

    sweeps = _given(args, *_LISTS, *_COUNTS, "load_generator", "gpu")
    print_answer(measure_speed(keep_warm=args.keep_warm, **engine_options(args), **sweeps), args)


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}
