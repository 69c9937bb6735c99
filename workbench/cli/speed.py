"""`speed` predicts, and `bench` measures."""

import argparse

from workbench.cli._common import Commands, add_command, print_answer, print_note
from workbench.cli._engine import add_engine_arguments, engine_options
from workbench.cli._options import add_options
from workbench.cli._setup import add_prediction_arguments, keywords_from, model_from
from workbench.core.fields import given_among
from workbench.core.load import Load
from workbench.core.run_options import (
    TRAFFIC_OPTIONS,
    ForTimings,
)

_LISTS = {
    "concurrencies": "the concurrency sweep; with no value, none (default: 8 32 64)",
    "contexts": "prompt lengths at concurrency 1; with no value, none (default: 1,024 to 32,000)",
}


def register(commands: Commands) -> None:
    speed = add_command(commands, "speed", _speed, "Predict latency and throughput, without a GPU.")
    add_prediction_arguments(speed)

    bench = add_command(commands, "bench", _bench, "Measure each variant's speed on vLLM.")
    for name, summary in _LISTS.items():
        bench.add_argument(f"--{name}", type=int, nargs="*", metavar="N", help=summary)
    add_options(bench, ForTimings)
    traffic = bench.add_argument_group("a load as for `speed`, in place of the two sweeps")
    add_options(traffic, Load, TRAFFIC_OPTIONS, defaults=False)
    add_engine_arguments(bench)


def _speed(args: argparse.Namespace) -> None:
    from workbench.api.speed import speed

    print_answer(speed(model_from(args), args.gpu, **keywords_from(args)), args)


def _bench(args: argparse.Namespace) -> None:
    from workbench.api.measurements import measure_speed

    sweeps = {name: getattr(args, name) for name in _LISTS} | given_among(
        vars(args), ForTimings, Load
    )
    options = engine_options(args) | sweeps
    print_answer(measure_speed(keep_warm=args.keep_warm, on_note=print_note, **options), args)
