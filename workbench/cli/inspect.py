"""`kv-workbench inspect`: does the cache limit a server that is already running?"""

import argparse
import sys
from typing import TYPE_CHECKING

from workbench.cli._common import Commands, add_command, print_answer
from workbench.core.flags import VllmFlags, add_flag_arguments

if TYPE_CHECKING:
    from workbench.api.inspection import Snapshot

_BAR_CELLS = 20


def register(commands: Commands) -> None:
    summary = "Say whether the KV cache limits a running server. It only reads."
    parser = add_command(commands, "inspect", _inspect, summary)
    add = parser.add_argument
    add("source", metavar="URL|FILE", help="the server, a saved /metrics dump, or its log")
    add("--gpu", metavar="NAME", help="the server's card, to predict speed for its traffic")
    add("--model", help="the checkpoint, where the server goes by another name")
    add("--watch-s", type=float, default=0, metavar="S", help="keep reading for S seconds")
    add("--interval-s", type=float, default=2, metavar="S", help="between readings (default: 2)")
    add_flag_arguments(parser)


def _inspect(args: argparse.Namespace) -> None:
    from workbench.api.inspection import inspect

    found = inspect(
        args.source,
        args.gpu,
        model=args.model,
        watch_s=args.watch_s,
        interval_s=args.interval_s,
        on_snapshot=_draw if args.watch_s else None,
        **VllmFlags.from_mapping(vars(args)).options(),
    )
    print_answer(found, args)


def _draw(seen: "Snapshot") -> None:
    if seen.failure:
        print(f"no reading: {seen.failure}", file=sys.stderr)
        return
    bar = ("#" * min(round(seen.cache_use * _BAR_CELLS), _BAR_CELLS)).ljust(_BAR_CELLS, ".")
    queue = f"{seen.running:.0f} running, {seen.waiting:.0f} waiting"
    print(f"cache [{bar}] {seen.cache_use:4.0%}  {queue}", file=sys.stderr)
