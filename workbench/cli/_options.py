"""A command's flags, from the fields that declare its options."""

import argparse
from collections.abc import Collection, Iterable
from dataclasses import MISSING
from typing import TypeAlias

from workbench.core.fields import Option, options_of
from workbench.core.options import as_flag

Parser: TypeAlias = "argparse.ArgumentParser | argparse._ArgumentGroup"


def add_options(
    parser: Parser,
    declared: type,
    only: Iterable[str] = (),
    required: Collection[str] = (),
    defaults: bool = True,
) -> None:
    """One flag for each option of the class, or for those named. One that is not given is None."""
    options = options_of(declared)
    for each in map(options.__getitem__, only or options):
        if each.kind is bool:
            _add_switch(parser, each)
            continue
        has_default = defaults and each.default not in (None, MISSING, 0)
        default = f" The default is {each.default}." * has_default
        parser.add_argument(
            as_flag(each.name),
            type=share if each.percent else each.kind,
            choices=each.choices or None,
            metavar=None if each.choices else {int: "N", float: "X"}.get(each.kind, "TEXT"),
            help=(each.help + default).replace("%", "%%"),
            required=each.name in required,
        )


def share(text: str) -> float:
    """`0.02` or `2%`."""
    return round(float(text[:-1]) / 100, 15) if text.endswith("%") else float(text)


def _add_switch(parser: Parser, each: Option) -> None:
    if each.default is None:
        both_ways = argparse.BooleanOptionalAction
        parser.add_argument(as_flag(each.name), action=both_ways, help=each.help)
        return
    parser.add_argument(
        as_flag(f"no_{each.name}" if each.default else each.name),
        dest=each.name,
        action="store_const",
        const=not each.default,
        help=f"Do not {each.help[0].lower()}{each.help[1:]}" if each.default else each.help,
    )
