"""The smallest changes that make a plan fit, each checked by planning again."""

import itertools
import json
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from workbench.core import notes
from workbench.core.dtypes import is_plain
from workbench.core.flags import FlagOptions, VllmFlags, option
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.memory.backend_refusals import CODES, ways_out
from workbench.memory.command import serve_command
from workbench.memory.faults import Circumstances, Finding, findings
from workbench.memory.settings import select_backends
from workbench.memory.setup import Setup
from workbench.memory.splitting import splits
from workbench.memory.start import Start
from workbench.memory.weights import reweighed

Changes = FlagOptions
Lever = Callable[[Start], Iterator[Changes]]
FaultsOf = Callable[[Start], list[Finding]]

_MOST_SUGGESTIONS = 6
_MOST_LEVERS = 3
_HIGHEST_UTILIZATION = 97
_LEAST_USEFUL_CONTEXT = 1024


class Suggestion(NamedTuple):
    changes: Changes  # None removes a flag
    note: Note
    setup: Setup
    max_concurrency: float

    @property
    def text(self) -> str:
        return self.note.text

    @property
    def command(self) -> str:
        return serve_command(self.setup)

    def __str__(self) -> str:
        return self.text


def faults_of(start: Start) -> list[Finding]:
    """The known faults that bear on a request of the longest length."""
    return findings(Circumstances.of(start.setup, start.max_model_len))


def suggestions(start: Start, faults: FaultsOf = faults_of) -> list[Suggestion]:
    """Nothing for a plan that surely fits. Otherwise changes that do.

    Those that leave the output as it is come first, and among them those on the same GPUs.
    None has a confirmed fault that a flag avoids.
    """
    if start.surely_fits:
        return []
    found: list[Start] = []
    for repaired in _repairs(start):
        if ruling_out(faults(repaired)) - ruling_out(faults(start)):
            continue
        for sound in _ways_round(repaired, faults):
            found += [sound] if sound.surely_fits else _search(sound, faults)
    unique = list({sizing.setup.flags: sizing for sizing in found}.values())
    ranked = sorted(
        unique[:_MOST_SUGGESTIONS],
        key=lambda end: (sacrifice(start, end), any(each.warns for each in faults(end))),
    )
    return [describe(start, sizing, faults) for sizing in ranked]


def ruling_out(found: list[Finding]) -> set[str]:
    return {each.fault.fault_id for each in found if each.rules_out}


def _ways_round(start: Start, faults: FaultsOf) -> list[Start]:
    """The plan without its confirmed faults. One that no flag avoids stays, and is warned of."""
    if not (found := [each for each in faults(start) if each.rules_out]):
        return [start]
    ways: list[Changes] = [{"attention_backend": name} for name in found[0].sound_backends[:1]]
    ways += [{"kv_cache_dtype": None}, {"calculate_kv_scales": None}, {"speculative_config": None}]
    # A checkpoint may turn `auto` into FP8.
    ways += [{"kv_cache_dtype": "bfloat16"}] * start.setup.model.checkpoint_kv_fp8
    trials = (_changed(start, way) for way in ways)
    return [each for each in trials if not (each.refusals or ruling_out(faults(each)))] or [start]


class Sacrifice(NamedTuple):
    """What a change gives up, the gravest first, so that the mildest change sorts first."""

    quantizes_weights: bool
    quantizes_cache: bool
    adds_gpus: bool


def sacrifice(start: Start, end: Start) -> Sacrifice:
    before, after = start.setup.flags, end.setup.flags
    return Sacrifice(
        after.online_fp8 and not before.online_fp8,
        is_plain(start.settings.kv_dtype) and not is_plain(end.settings.kv_dtype),
        after.gpu_count > before.gpu_count,
    )


def _changed(start: Start, changes: Changes) -> Start:
    return Start(reweighed(start.setup, start.setup.with_flags(**changes)))


def _repairs(start: Start) -> list[Start]:
    """The plan with every refused setting put right, in each way that there is."""
    setup, settings = start.setup, start.settings
    other_splits = _other_splits(start)
    whole_block: Changes = {"max_num_batched_tokens": 2 ** start.layout.block_size.bit_length()}
    selection = select_backends(setup.model, setup.gpu, setup.flags, setup.version)
    other_backends = ways_out(selection) if selection.blocked else []
    ways: dict[str, list[Changes]] = {
        "tensor_parallel": other_splits,
        "cut_scales": other_splits,
        "expert_width": other_splits,
        "no_experts": [{"enable_expert_parallel": None}],
        "block_over_batch": [whole_block, {"enable_prefix_caching": False}],
        "video_over_batch": [{"max_num_batched_tokens": 4096}, {"language_model_only": True}],
        "block_size": [{"block_size": None}],
        "no_auto_length": [{"max_model_len": None}],
        "other_format": [{"quantization": None}],
        "unknown_recipe": [{"quantization": "fp8"}],
        "float32_weights": [{"dtype": None}],
        "old_card": [{"quantization": None}],
        "pipeline_parallel": [{"pipeline_parallel_size": None}],
        "context_limit": [{"max_model_len": settings.limit.accepted_tokens}],
        "batch_limits": [
            {"max_num_seqs": settings.max_num_batched_tokens},
            {"max_num_batched_tokens": settings.max_num_seqs},
        ],
        "unknown_flag": [_known_flags(setup)],
        "kv_dtype": [{"kv_cache_dtype": None}],
        "kv_mismatch": [{"kv_cache_dtype": None}],
        "e5m2": [{"kv_cache_dtype": "fp8"}],
        "no_float16": [{"dtype": "bfloat16" if setup.gpu.has_bf16 else "float32"}],
        "no_bfloat16": [{"dtype": "float16"}],
        **dict.fromkeys(CODES, other_backends),
        "no_draft_method": [{"speculative_config": None}],
        "undivided_pages": [{"kv_cache_dtype": "fp8"}, {"kv_cache_dtype": None}],
        "utilization": [{"gpu_memory_utilization": 0.95}],
        "over_the_card": [{"kv_cache_memory_bytes": None, "num_gpu_blocks_override": None}],
    }
    choices = [ways[problem.code] for problem in start.problems if problem.code in ways]
    return [
        _changed(start, cast(Changes, dict(item for way in chosen for item in way.items())))
        for chosen in itertools.product(*choices)
    ]


def _other_splits(start: Start) -> list[Changes]:
    """The nearest tensor-parallel sizes that load, then the same GPUs as pipeline stages."""
    setup, tp = start.setup, start.settings.tp
    ways = splits(setup.model, setup.flags, setup.version)
    smaller = [size for size in ways if size < tp]
    nearest = [tp] * (tp in ways) + smaller[-1:] + [size for size in ways if size > tp][:1]
    found = [ways[size] for size in nearest]
    if size := max((size for size in smaller if tp % size == 0), default=0):
        stages = tp // size * start.settings.pp
        found.append(
            ways[size]
            | {"tensor_parallel_size": size if size > 1 else None, "pipeline_parallel_size": stages}
        )
    return found


def _known_flags(setup: Setup) -> Changes:
    """Flags that the release lacks are dropped, but rope scaling moves to --hf-overrides."""
    changes: dict[str, object] = dict.fromkeys(setup.flags.unknown_to(setup.version))
    if "rope_scaling" in changes:
        # Every release reads the older key.
        rope = {"rope_scaling": json.loads(setup.flags.rope_scaling or "{}")}
        changes["hf_overrides"] = json.loads(setup.flags.hf_overrides or "{}") | rope
    return cast(Changes, changes)


def _search(start: Start, faults: FaultsOf) -> list[Start]:
    """Sets of levers, the smallest sets first, until there is a choice."""
    found: dict[frozenset[Lever], Start] = {}
    unavoidable = ruling_out(faults(start))
    furthest: dict[tuple[Lever, ...], Start] = {(): start}
    for count in range(1, _MOST_LEVERS + 1):
        for levers in itertools.combinations(_LEVERS, count):
            base = furthest.get(levers[:-1])
            if base is None or any(known <= set(levers) for known in found):
                continue
            for changes in levers[-1](base):
                trial = furthest[levers] = _changed(base, changes)
                if trial.surely_fits and ruling_out(faults(trial)) <= unavoidable:
                    found[frozenset(levers)] = _eased(start, trial, levers[:-1])
                    break
        if len(found) >= 2 and not all(any(sacrifice(start, end)) for end in found.values()):
            break
    return list(found.values())


def _eased(start: Start, fitting: Start, levers: tuple[Lever, ...]) -> Start:
    """Levers that stood at their end during the search go back as far as the plan allows."""
    for lever in levers:
        trials = (_changed(fitting, changes) for changes in lever(start))
        fitting = next((trial for trial in trials if trial.surely_fits), fitting)
    return fitting


def _utilization(plan: Start) -> Iterator[Changes]:
    if not plan.setup.flags.kv_cache_memory_bytes:
        now = round(plan.settings.utilization * 100)
        budget = plan.budget
        taken_gib = plan.setup.others_gib + 1.5 * budget.overhead.context_gib
        highest = int(100 * (1 - taken_gib / budget.total_gib))
        steps = range(min(_HIGHEST_UTILIZATION, highest), now, -max(1, (100 - now) // 10))
        yield from (Changes(gpu_memory_utilization=step / 100) for step in reversed(steps))


def _fixed_cache(plan: Start) -> Iterator[Changes]:
    if plan.setup.flags.kv_cache_memory_bytes or plan.setup.flags.num_gpu_blocks_override:
        yield {"kv_cache_memory_bytes": None, "num_gpu_blocks_override": None}


def _text_only(plan: Start) -> Iterator[Changes]:
    if plan.settings.vision and plan.setup.model.architecture.towers:
        yield {"language_model_only": True}


def _fp8_cache(plan: Start) -> Iterator[Changes]:
    if is_plain(plan.settings.kv_dtype):
        yield {"kv_cache_dtype": "fp8"}


def _fp8_weights(plan: Start) -> Iterator[Changes]:
    setup = plan.setup
    if not (setup.model.checkpoint_quantization or setup.flags.quantization or setup.weights_gib):
        yield {"quantization": "fp8"}


def _eager(plan: Start) -> Iterator[Changes]:
    if not plan.settings.eager:
        yield {"enforce_eager": True}


def _no_speculation(plan: Start) -> Iterator[Changes]:
    if plan.setup.flags.speculative_config:
        yield {"speculative_config": None}


def _more_gpus(plan: Start) -> Iterator[Changes]:
    ways = splits(plan.setup.model, plan.setup.flags, plan.setup.version)
    wider = [way for size, way in ways.items() if plan.settings.tp < size <= 8]
    yield from wider
    # One machine holds eight GPUs at most, and machines are joined by pipeline stages.
    widest: Changes = wider[-1] if wider else {}
    for stages in (2, 3, 4, 8):
        if plan.settings.pp < stages <= len(plan.setup.model.layers):
            yield widest | {"pipeline_parallel_size": stages}


def _smaller_batch(plan: Start) -> Iterator[Changes]:
    for tokens in (8192, 4096, 2048):
        if plan.settings.max_num_seqs <= tokens < plan.settings.max_num_batched_tokens:
            yield {"max_num_batched_tokens": tokens}


def _fewer_sequences(plan: Start) -> Iterator[Changes]:
    for sequences in (512, 256, 128, 64, 32, 16, 8, 4):
        if sequences < plan.settings.max_num_seqs:
            yield {"max_num_seqs": sequences}


def _shorter_context(plan: Start) -> Iterator[Changes]:
    tokens = plan.held_tokens(plan.blocks_low) // _LEAST_USEFUL_CONTEXT * _LEAST_USEFUL_CONTEXT
    if 0 < tokens < plan.max_model_len:
        yield {"max_model_len": tokens}


_LEVERS: tuple[Lever, ...] = (
    _fixed_cache,
    _utilization,
    _text_only,
    _fp8_cache,
    _smaller_batch,
    _fewer_sequences,
    _no_speculation,
    _eager,
    _more_gpus,
    _fp8_weights,
    _shorter_context,
)


def describe(start: Start, end: Start, faults: FaultsOf = faults_of) -> Suggestion:
    known = {each.fault for each in faults(start)}
    before, after = vars(start.setup.flags), vars(end.setup.flags)
    changes = {name: value for name, value in after.items() if value != before[name]}
    note = notes.info(
        "suggestion",
        _in_words,
        added=VllmFlags(**changes),
        removed=tuple(name for name, value in changes.items() if value is None),
        version=end.setup.version,
        requests=end.max_concurrency,
        tokens=end.max_model_len,
        gpus=end.setup.flags.gpu_count,
        engines=end.settings.dp,
        reports=tuple(e.note for e in faults(end) if e.warns and e.fault not in known),
    )
    return Suggestion(cast(Changes, changes), note, end.setup, end.max_concurrency)


def _in_words(
    added: VllmFlags,
    removed: tuple[str, ...],
    version: Version,
    requests: float,
    tokens: int,
    gpus: int,
    engines: int,
    reports: tuple[Note, ...],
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
        f"{tokens:,} tokens{where}.{''.join(f' {each}' for each in reports)}"
    )
