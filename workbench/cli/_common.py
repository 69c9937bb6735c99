"""What every subcommand shares."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from workbench.core.options import as_flag, naming
from workbench.core.outside_text import printable

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Handler = Callable[[argparse.Namespace], int | None]


def add_command(
    commands: Commands, name: str, handler: Handler, summary: str, json_output: bool = True
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=naming(as_flag)(handler))
    if json_output:
        parser.add_argument("--json", action="store_true", help="print one JSON value")
    return parser


def print_json(value: Any) -> None:
    # Outside UTF-8, only JSON's own escapes keep every character.
    escaped = (sys.stdout.encoding or "utf-8").lower() != "utf-8"
    print(json.dumps(_finite(value), ensure_ascii=escaped, indent=2, default=str))


def print_answer(
    answer: Any,
    args: argparse.Namespace,
    fields: Mapping[str, object] | None = None,
    lines: Iterable[str] = (),
) -> None:
    """A result's JSON with more `fields`, or its text with more `lines`."""
    if args.json:
        print_json({**answer.to_dict(), **(fields or {})})
    else:
        print(*map(printable, [*repr(answer).split("\n"), *lines]), sep="\n")


def print_note(note: str) -> None:
    print(printable(note), file=sys.stderr)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
