"""The options that describe a load, for every command that predicts speed."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.core.load import Load

_OPTIONS = {
    "input_len": (int, "N", "tokens in a prompt, on average"),
    "output_len": (int, "M", "tokens in an output, on average"),
    "concurrency": (int, "C", "requests at once (default: 1); with a rate, an optional cap"),
    "request_rate": (float, "Q", "requests that arrive in a second; inf sends all at once"),
    "burstiness": (float, "B", "of arrivals: 1 is random (the default), and less is burstier"),
    "num_prompts": (int, "N", "requests in all, as in a benchmark (default: the load goes on)"),
    "random_range_ratio": (float, "R", "lengths vary evenly within this share of their mean"),
    "length_cv": (float, "C", "long-tailed lengths: deviation over mean; ShareGPT's is about 1"),
    "prefix_share": (float, "P", "the share of each prompt that hits the prefix cache"),
    "prompts": (str, "FILE", "take the prompts' lengths from this file, in place of --input-len"),
    "acceptance_rate": (float, "A", "of speculative tokens (default: 0.7)"),
}


def add_load_arguments(parser: argparse.ArgumentParser, *, rate_required: bool = False) -> None:
    group = parser.add_argument_group("the load")
    for name, (kind, metavar, summary) in _OPTIONS.items():
        required = name == "output_len" or (name == "request_rate" and rate_required)
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, type=kind, metavar=metavar, help=summary, required=required)


def load_from(args: argparse.Namespace, model: str | None = None) -> "Load":
    """`model` names the tokenizer that counts a prompt file's tokens."""
    from workbench.api.load import make_load

    return make_load(model=model, **{name: getattr(args, name) for name in _OPTIONS})
