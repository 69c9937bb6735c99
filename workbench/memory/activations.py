"""The tensors of the dummy step with which vLLM measures its activation peak."""

from workbench.core import releases
from workbench.core.dtypes import plain_bytes
from workbench.memory.constants import Constants
from workbench.memory.estimate import Estimate, around, combined
from workbench.memory.old_releases import first_engine, profiled_step, reserved_state_gib
from workbench.memory.settings import resolve
from workbench.memory.setup import GIB, Setup
from workbench.memory.stage_tables import table_gib

# Bytes for each logit on the second model runner, whose warm-up was at first greedy.
_SECOND_RUNNER_SAMPLER_BYTES = 11
_GREEDY_SAMPLER_BYTES = 6
_MOST_LATENT_CONTEXT_TOKENS = 64 * 1024  # in mla_attention.py


def peaks(
    setup: Setup, constants: Constants, first_stage: bool, last_stage: bool
) -> dict[str, Estimate]:
    """Four things that happen one after another, so that only the largest counts."""
    return {
        "sampler": _sampler(setup, constants) if last_stage else Estimate(0),
        "batch": _batch(setup),
        "vision": _vision(setup) if first_stage else Estimate(0),
        "compilation": _compilation(setup) if first_stage else Estimate(0),
    }


def held_throughout(setup: Setup, constants: Constants, first_stage: bool) -> Estimate:
    # A later stage keeps a buffer for the hidden state and the residual that it is sent.
    received = _rows_gib(setup, profiled_step(setup).tokens, 2 * setup.model.hidden_size)
    exact = constants.input_buffers_gib + received * (not first_stage) + reserved_state_gib(setup)
    return combined(Estimate(exact), _expert_workspace(setup))


def second_runner(setup: Setup) -> bool:
    dense = not setup.model.num_experts and not setup.model.has_recurrent_layers
    since = releases.SECOND_RUNNER_FOR_DENSE if dense else releases.SECOND_RUNNER_FOR_ALL
    early = {"qwen3": releases.SECOND_RUNNER_FOR_QWEN3, "llama": releases.SECOND_RUNNER_FOR_LLAMA}
    return setup.version >= early.get(setup.model.architecture.family, since)


def expert_ranks(setup: Setup) -> int:
    """The data-parallel ranks whose tokens meet in the experts. Dense ranks run apart."""
    return (setup.flags.data_parallel_size or 1) if setup.model.num_experts else 1


def _rows_gib(setup: Setup, rows: float, width: float) -> float:
    return rows * width * plain_bytes(resolve(setup).dtype) / GIB


def _sampler(setup: Setup, constants: Constants) -> Estimate:
    """Every GPU holds the whole vocabulary's logits for every sequence."""
    step, drafts = profiled_step(setup), resolve(setup).speculative_tokens
    each, spread = constants.lean_sampler_bytes, 0.05
    if setup.version < releases.LEAN_SAMPLER:
        each = constants.sorting_sampler_bytes
    elif second_runner(setup):
        full = setup.version >= releases.FULL_SAMPLER_WARMUP
        each, spread = _SECOND_RUNNER_SAMPLER_BYTES if full else _GREEDY_SAMPLER_BYTES, 0.4
    if drafts:
        # Checking drafts takes a float32 logit for each of them too.
        each, spread = each + 4 * drafts, 0.5
    row_gib = setup.model.vocab_size * each / GIB
    outputs = _rows_gib(setup, step.tokens, setup.model.hidden_size)
    size, below, above = around(step.sequences * row_gib + outputs, spread)
    if setup.version < releases.OLDEST and not first_engine(setup):
        # Where FlashInfer was installed it sampled, without the sort.
        below = max(below, size * (1 - constants.lean_sampler_bytes / each))
    return Estimate(size, below, above + (step.most_sequences - step.sequences) * row_gib)


def _batch(setup: Setup) -> Estimate:
    """A full step holds its widest layer's tensors, beside four copies of the hidden state."""
    shape, settings, tokens = setup.model.architecture, resolve(setup), profiled_step(setup).tokens
    widths = (
        3 * max(shape.mlp_size, shape.experts.shared_size) / settings.tp,  # gate, up and product
        12 * shape.state.heads * shape.state.head_dim / settings.tp,  # a chunked scan
        2 * (expert_ranks(setup) - 1) * shape.hidden_size,  # the other ranks' tokens, in and out
    )
    # Latent attention reserves room to expand a stretch of its cache into keys and values.
    context = min(8 * settings.max_model_len, _MOST_LATENT_CONTEXT_TOKENS)
    expanded = shape.attention.heads * (shape.latent.plain_dim + shape.latent.value_dim)
    widest = max(
        _rows_gib(setup, tokens, max(widths)), _rows_gib(setup, context, expanded / settings.tp)
    )
    size = widest + _rows_gib(setup, tokens, 4 * shape.hidden_size)
    return Estimate(size, 0.25 * size, 0.5 * size)


def _vision(setup: Setup) -> Estimate:
    """The encoder is profiled on the largest image, or on a step's worth of images."""
    settings, sizes = resolve(setup), [0.0]
    for tower in setup.model.architecture.towers * settings.vision:
        tokens = max(tower.largest_item_tokens, profiled_step(setup).tokens)
        width = 2 * tower.mlp_size / settings.tp + 6 * tower.hidden_size
        sizes.append(_rows_gib(setup, tokens * tower.patches_per_token, width))
    return Estimate(max(sizes), 0.6 * max(sizes), 0.3 * max(sizes))


def _compilation(setup: Setup) -> Estimate:
    """A first start times the embedding kernel on a copy of its table. A warm start does not.

    This is inferred from the gap between cold and warm starts.
    """
    settings = resolve(setup)
    embeds_outside = settings.vision and setup.model.architecture.towers
    if settings.eager or embeds_outside or setup.version < releases.COMPILE_BENCHMARKS:
        return Estimate(0)
    table = table_gib(setup)
    # Across GPUs an all-reduce parts that kernel from the next, and no log shows the copy.
    return Estimate(table, table, 0) if settings.tp == 1 else Estimate(0, 0, table)


def _expert_workspace(setup: Setup) -> Estimate:
    """Two buffers with a row for each token and active expert. MXFP4 kernels keep none."""
    model, experts, ranks = setup.model, setup.model.architecture.experts, expert_ranks(setup)
    if model.checkpoint_quantization == "mxfp4":
        return Estimate(0)
    whole = setup.flags.enable_expert_parallel
    size = experts.size / (1 if whole else resolve(setup).tp * ranks)
    width = max(2 * size, model.hidden_size) + max(size, model.hidden_size)
    tokens = profiled_step(setup).tokens * ranks
    if setup.version < releases.UNCHUNKED_EXPERTS:
        # VLLM_FUSED_MOE_CHUNK_SIZE's default, in envs.py.
        tokens = min(tokens, 32768 if setup.version < releases.SMALLER_EXPERT_CHUNKS else 16384)
    rows = tokens * experts.active
    return around(_rows_gib(setup, rows, width), 0.4)
