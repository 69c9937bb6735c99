"""How releases before 0.11 measured memory. Source: the workers of 0.6.3 and 0.9.2.

The boundaries, and early V1's way of counting, are recalled and unchecked.
"""

from typing import NamedTuple

from workbench.core import releases
from workbench.memory.backends import generation
from workbench.memory.layers import cache_layers
from workbench.memory.settings import resolve
from workbench.memory.setup import GIB, Setup

_CHUNKED_ABOVE_TOKENS = 32768


class Step(NamedTuple):
    """The dummy step that vLLM measures."""

    tokens: int
    sequences: int
    most_sequences: int  # where the release's default is unsure


def first_engine(setup: Setup) -> bool:
    """Whether the engine is V0, on which later releases fell back for what V1 could not yet run."""
    if setup.version >= releases.SECOND_ENGINE_FOR_ALL:
        return False
    major, fp8_cache = generation(setup.gpu), resolve(setup).kv_dtype.startswith("fp8")
    unsupported = major < 8 or setup.model.has_recurrent_layers or (fp8_cache and major != 9)
    return setup.version < releases.SECOND_ENGINE or unsupported


def profiled_step(setup: Setup) -> Step:
    settings, flags, model = resolve(setup), setup.flags, setup.model
    tokens, sequences = settings.max_num_batched_tokens, settings.max_num_seqs
    most = sequences
    if first_engine(setup):
        # V0 reads a whole prompt in one step, unless the context is long and attention is plain.
        shape = model.architecture
        plain = not (shape.attention.window or shape.towers or model.has_latent_attention)
        chunked = plain and settings.max_model_len > _CHUNKED_ABOVE_TOKENS
        tokens = flags.max_num_batched_tokens or max(0 if chunked else settings.max_model_len, 2048)
        most = sequences = flags.max_num_seqs or 256
    elif setup.version < releases.SETTLED_BATCH_DEFAULTS:
        most = flags.max_num_seqs or 1024
    return Step(tokens, min(sequences, tokens), min(most, tokens))


def reserved_state_gib(setup: Setup) -> float:
    """V0 sets aside a recurrent state for every sequence, before it sizes the cache."""
    if not first_engine(setup):
        return 0
    state_bytes = sum(cache.state_bytes for cache in cache_layers(setup)) / resolve(setup).pp
    return profiled_step(setup).sequences * state_bytes / GIB


def counts_context(setup: Setup) -> bool:
    """Early V1 charged the budget with all that the card held, CUDA itself included."""
    return setup.version < releases.CONTEXT_OUTSIDE_BUDGET and not first_engine(setup)


def counts_nccl(setup: Setup) -> bool:
    """The baseline was taken before NCCL started."""
    return setup.version < releases.OLDEST
