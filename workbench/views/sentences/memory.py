"""The sentences about plans: the answer, why vLLM would not start, and the ways out."""

import shlex

from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.core.words import Sentence
from workbench.views.sentences.memory_logs import LOGS
from workbench.views.sentences.memory_traps import TRAPS

_LOW_END = "At the low end of the estimate: {shortage}"


def _subject(model: str, gpu: str, gpus: int) -> str:
    return f"{model} on {f'{gpus} × ' * (gpus > 1)}{gpu}"


def _fails(model: str, gpu: str, gpus: int, why: Note) -> str:
    return f"{_subject(model, gpu, gpus)} does not start. {why}"


def _starts(
    model: str,
    gpu: str,
    gpus: int,
    tight: bool,
    requests: float,
    requests_range: tuple[float, float],
    tokens: int,
    engines: int,
) -> str:
    low, high = requests_range
    cache = f"the cache of each of its {engines} engines" if engines > 1 else "the cache"
    return (
        f"{_subject(model, gpu, gpus)} {'is tight' if tight else 'fits'}: {cache} holds "
        f"{requests:,.2f} requests of {tokens:,} tokens (range {low:,.2f} to {high:,.2f})."
    )


def _no_room(model: str, gpu: str, gpus: int, tokens: int) -> str:
    return (
        f"{_subject(model, gpu, gpus)} is tight: the estimate leaves no room for a request. At the "
        f"high end of its range, a context of {tokens:,} tokens fits."
    )


def _partial(flags: tuple[str, ...], answer: Note) -> str:
    return f"This leaves out {', '.join(flags)}, which can change memory. Otherwise, {answer}"


def _cut_scales(
    version: Version, experts: bool, fp8: bool, width: int, gpus: int, step: int
) -> str:
    what, unit = "Each expert" if experts else "A layer", "FP8 block" if fp8 else "weight group"
    remedy = ", or use --enable-expert-parallel, which keeps each expert whole" * experts
    return (
        f"{what} is {width:,} wide, and {width:,} ÷ {gpus} GPUs is no multiple of {step}, the "
        f"smallest {unit} that vLLM {version} can load there. Split it among fewer GPUs{remedy}."
    )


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


SENTENCES: dict[str, Sentence] = {
    **TRAPS,
    **LOGS,
    "plan.fails": _fails,
    "plan.starts": _starts,
    "plan.no_room": _no_room,
    "plan.partial": _partial,
    "suggestion": _suggestion,
    "cut_scales": _cut_scales,
    "no_memory.low_end": _LOW_END,
    "context.low_end": _LOW_END,
    "state_blocks.low_end": _LOW_END,
}
