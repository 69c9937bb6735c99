"""Roughly how long the experiments that settle an answer take, before any of them has begun."""

import math
from collections.abc import Iterable

from workbench.core.load import Load
from workbench.core.words import counted
from workbench.decision.prefix import estimated_tokens, prompt_text
from workbench.performance.predict.roofline import Roofline
from workbench.performance.predict.speed import predict_speed, prefill_seconds
from workbench.quality.spec import AgentGrid, NeedleGrid, QualitySpec

# These are assumed. A running job reports the time that is left from its own pace.
_SERVER_START_S = 120
_CLIENT_START_S = 15
_TORCH_START_S = 10
# Emulation's floating-point operations and bytes of weights in a second.
_ON_A_CPU, _ON_A_GPU = (1e11, 1e10), (2e13, 1e11)
_BATCH = 8
# A prompt is read to be answered and to be scored. On vLLM, its reply is checked too.
_READS = {"torch": 2, "vllm": 4}


def timing_s(rooflines: Iterable[Roofline], load: Load, repeats: int) -> float:
    """`load` has an end. Each variant has a roofline, and its own server."""
    requests = len(load.recorded.calls) if load.recorded else load.num_prompts or 0
    tokens = requests * load.output_len
    each_s = (tokens / predict_speed(each, load).output_tokens_per_s for each in rooflines)
    return sum(_SERVER_START_S + repeats * (_CLIENT_START_S + once_s) for once_s in each_s)


def comparison_s(spec: QualitySpec, roofline: Roofline, has_gpu: bool) -> float:
    model = roofline.plan.setup.model
    lengths = [max(len(estimated_tokens(prompt_text(each))), 1) for each in spec.prompts]
    replies = len(lengths)
    grids: list[NeedleGrid | AgentGrid] = [*spec.needles, *spec.agents]
    for grid in grids:
        own = [model.max_model_len if each == "max" else each for each in grid.lengths]
        replies += len(own) * len(grid.depths) * grid.count
        # An agent's edits share one transcript.
        lengths += own * grid.count * (len(grid.depths) if isinstance(grid, NeedleGrid) else 1)
    steps = math.ceil(replies / _BATCH) * spec.max_tokens
    if spec.engine == "vllm":
        start_s = _SERVER_START_S
        read_s = sum(prefill_seconds(roofline, each + spec.max_tokens) for each in lengths)
        step_s = roofline.step(_BATCH, max(lengths)).seconds
    else:
        start_s, (flops, bytes_per_s) = _TORCH_START_S, _ON_A_GPU if has_gpu else _ON_A_CPU
        read_s = 2 * model.parameters * (sum(lengths) + replies * spec.max_tokens) / flops
        step_s = 4 * model.parameters / bytes_per_s
    return len(spec.variants) * (start_s + _READS[spec.engine] * read_s + steps * step_s)


def in_words(time_s: float) -> str:
    if time_s < 6000:
        return counted(max(round(time_s / 60), 1), "minute")
    return f"{time_s / 3600:,.1f} hours"
