"""The `--margin-*` flags."""

import argparse

from workbench.api.margin_choices import MARGINS

_SHARES = ("flip_share", "task_drop", "confidence")


def add_margin_arguments(parser: argparse.ArgumentParser, title: str, defaults: bool) -> None:
    group = parser.add_argument_group(title)
    for name, choice in MARGINS.items():
        # argparse reads a help text as a format string.
        default = f"{choice.default * 100:g}%% or " * (name in _SHARES) + str(choice.default)
        group.add_argument(
            f"--margin-{name.replace('_', '-')}",
            type=share if name in _SHARES else float,
            metavar="X",
            help=f"{choice.meaning} ({default})" if defaults else choice.meaning,
        )


def share(text: str) -> float:
    """`0.02` or `2%`."""
    return round(float(text[:-1]) / 100, 15) if text.endswith("%") else float(text)
