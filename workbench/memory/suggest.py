"""The smallest changes that make a plan fit, each checked by planning again."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from workbench.core import notes
from workbench.core.dtypes import is_plain
from workbench.core.flags import FlagOptions, VllmFlags
from workbench.core.notes import Note
from workbench.memory.command import serve_command
from workbench.memory.refusals import valid_tensor_parallel_sizes
from workbench.memory.setup import Setup
from workbench.memory.sizing import Sizing
from workbench.memory.weights import converted_format, reweighed

Changes = FlagOptions
Lever = Callable[[Sizing], Iterator[Changes]]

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


def suggestions(start: Sizing) -> list[Suggestion]:
    """Nothing for a plan that surely fits. Otherwise changes that do, the fewest flags first."""
    if start.surely_fits:
        return []
    found: list[Sizing] = []
    for repaired in _repairs(start):
        found += [repaired] if repaired.surely_fits else _search(repaired)
    unique = {sizing.setup.flags: sizing for sizing in found}
    return [describe(start, sizing) for sizing in unique.values()][:_MOST_SUGGESTIONS]


def _changed(start: Sizing, changes: Changes) -> Sizing:
    return Sizing(reweighed(start.setup, start.setup.with_flags(**changes)))


def _repairs(start: Sizing) -> list[Sizing]:
    """The plan with every refused setting put right, in each way that there is."""
    setup, tp = start.setup, start.settings.tp
    sizes = valid_tensor_parallel_sizes(setup.model)
    nearest = [max(s for s in sizes if s <= tp), *[s for s in sizes if s > tp][:1]]
    other_backend: list[Changes] = []
    # FLASHINFER takes no latent attention, and its latent kernels need Blackwell.
    if setup.gpu.has_bf16 and not setup.model.has_latent_attention:
        other_backend = [{"attention_backend": "FLASHINFER"}]
    ways: dict[str, list[Changes]] = {
        "tensor_parallel": [
            *(Changes(tensor_parallel_size=size) for size in nearest),
            {"tensor_parallel_size": None, "pipeline_parallel_size": tp * start.settings.pp},
        ],
        "pipeline_parallel": [{"pipeline_parallel_size": None}],
        "context_limit": [{"max_model_len": setup.model.max_model_len}],
        "batch_limits": [{"max_num_seqs": start.settings.max_num_batched_tokens}],
        "unknown_flag": [cast(Changes, dict.fromkeys(setup.flags.unknown_to(setup.version)))],
        "kv_mismatch": [{"kv_cache_dtype": None}],
        "bfloat16_rejected": [{"kv_cache_dtype": None}],
        "e5m2": [{"kv_cache_dtype": "fp8"}],
        "no_float16": [{"dtype": "bfloat16" if setup.gpu.has_bf16 else "float32"}],
        "no_bfloat16": [{"dtype": "float16"}],
        "fp8_backend": [{"kv_cache_dtype": None}, *other_backend],
        "nvfp4_backend": [{"kv_cache_dtype": None}],
        "utilization": [{"gpu_memory_utilization": 0.95}],
        "over_the_card": [{"kv_cache_memory_bytes": None, "num_gpu_blocks_override": None}],
    }
    choices = [ways[problem.code] for problem in start.problems if problem.code in ways]
    return [
        _changed(start, cast(Changes, dict(item for way in chosen for item in way.items())))
        for chosen in itertools.product(*choices)
    ]


def _search(start: Sizing) -> list[Sizing]:
    """Sets of levers, the smallest sets first, until there is a choice."""
    found: dict[frozenset[Lever], Sizing] = {}
    furthest: dict[tuple[Lever, ...], Sizing] = {(): start}
    for count in range(1, _MOST_LEVERS + 1):
        for levers in itertools.combinations(_LEVERS, count):
            base = furthest.get(levers[:-1])
            if base is None or any(known <= set(levers) for known in found):
                continue
            for changes in levers[-1](base):
                trial = furthest[levers] = _changed(base, changes)
                if trial.surely_fits:
                    found[frozenset(levers)] = _eased(start, trial, levers[:-1])
                    break
        if len(found) >= 2:
            break
    return list(found.values())


def _eased(start: Sizing, fitting: Sizing, levers: tuple[Lever, ...]) -> Sizing:
    """Levers that stood at their end during the search go back as far as the plan allows."""
    for lever in levers:
        trials = (_changed(fitting, changes) for changes in lever(start))
        fitting = next((trial for trial in trials if trial.surely_fits), fitting)
    return fitting


def _utilization(plan: Sizing) -> Iterator[Changes]:
    if not plan.setup.flags.kv_cache_memory_bytes:
        now = round(plan.settings.utilization * 100)
        budget = plan.budget
        taken_gib = plan.setup.others_gib + 1.5 * budget.overhead.context_gib
        highest = int(100 * (1 - taken_gib / budget.total_gib))
        steps = range(min(_HIGHEST_UTILIZATION, highest), now, -max(1, (100 - now) // 10))
        yield from (Changes(gpu_memory_utilization=step / 100) for step in reversed(steps))


def _fixed_cache(plan: Sizing) -> Iterator[Changes]:
    if plan.setup.flags.kv_cache_memory_bytes or plan.setup.flags.num_gpu_blocks_override:
        yield {"kv_cache_memory_bytes": None, "num_gpu_blocks_override": None}


def _text_only(plan: Sizing) -> Iterator[Changes]:
    if plan.settings.vision and plan.setup.model.architecture.towers:
        yield {"language_model_only": True}


def _fp8_cache(plan: Sizing) -> Iterator[Changes]:
    if is_plain(plan.settings.kv_dtype):
        yield {"kv_cache_dtype": "fp8"}


def _fp8_weights(plan: Sizing) -> Iterator[Changes]:
    setup = plan.setup
    if not (setup.model.checkpoint_quantization or converted_format(setup) or setup.weights_gib):
        yield {"quantization": "fp8"}


def _eager(plan: Sizing) -> Iterator[Changes]:
    if not plan.settings.eager:
        yield {"enforce_eager": True}


def _no_speculation(plan: Sizing) -> Iterator[Changes]:
    if plan.setup.flags.speculative_config:
        yield {"speculative_config": None}


def _more_gpus(plan: Sizing) -> Iterator[Changes]:
    sizes = [s for s in valid_tensor_parallel_sizes(plan.setup.model) if plan.settings.tp < s <= 8]
    yield from (Changes(tensor_parallel_size=size) for size in sizes)
    # One machine holds eight GPUs at most, and machines are joined by pipeline stages.
    widest: Changes = {"tensor_parallel_size": sizes[-1]} if sizes else {}
    for stages in (2, 3, 4, 8):
        if plan.settings.pp < stages <= len(plan.setup.model.layers):
            yield widest | {"pipeline_parallel_size": stages}


def _smaller_batch(plan: Sizing) -> Iterator[Changes]:
    for tokens in (8192, 4096, 2048):
        if plan.settings.max_num_seqs <= tokens < plan.settings.max_num_batched_tokens:
            yield {"max_num_batched_tokens": tokens}


def _fewer_sequences(plan: Sizing) -> Iterator[Changes]:
    for sequences in (512, 256, 128, 64, 32, 16):
        if sequences < plan.settings.max_num_seqs:
            yield {"max_num_seqs": sequences}


def _shorter_context(plan: Sizing) -> Iterator[Changes]:
    tokens = plan.longest_context(cautious=True) // _LEAST_USEFUL_CONTEXT * _LEAST_USEFUL_CONTEXT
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
    _fp8_weights,
    _eager,
    _more_gpus,
    _shorter_context,
)


def describe(start: Sizing, end: Sizing) -> Suggestion:
    before, after = vars(start.setup.flags), vars(end.setup.flags)
    changes = {name: value for name, value in after.items() if value != before[name]}
    note = notes.info(
        "suggestion",
        added=VllmFlags(**changes),
        removed=tuple(name for name, value in changes.items() if value is None),
        version=end.setup.version,
        requests=end.max_concurrency,
        tokens=end.max_model_len,
        gpus=end.setup.flags.gpu_count,
    )
    return Suggestion(cast(Changes, changes), note, end.setup, end.max_concurrency)
