"""The sentence for a way out of a plan that does not fit."""

import shlex

from workbench.core.flags import VllmFlags, option
from workbench.core.releases import Version
from workbench.core.words import Sentence
from workbench.views.sentences.memory_logs import LOGS


def _suggestion(
    added: VllmFlags,
    removed: tuple[str, ...],
    version: Version,
    requests: float,
    tokens: int,
    gpus: int,
    engines: int,
) -> str:
    variables = [f"{name}={value}" for name, value in added.to_environment(version).items()]
    used = shlex.join([*variables, *added.to_args(version)])
    dropped = ", ".join(map(option, removed))
    action = " and ".join([f"use {used}"] * bool(used) + [f"drop {dropped}"] * bool(dropped))
    where = f" on {gpus} GPUs" if gpus > 1 else ""
    if engines > 1:
        where = f" in each of {engines} engines,{where}"
    return (
        f"{action[0].upper()}{action[1:]}: fits {requests:,.2f} requests of "
        f"{tokens:,} tokens{where}."
    )


SENTENCES: dict[str, Sentence] = {**LOGS, "suggestion": _suggestion}
