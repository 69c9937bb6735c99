"""Embedding tables and output heads that vLLM loads on pipeline stages which never use them.

Source: its model_executor/models, in 0.9.2, 0.32 and 0.35.
"""

from workbench.core import releases
from workbench.core.dtypes import plain_bytes
from workbench.memory.settings import resolve
from workbench.memory.setup import GIB, Setup

_COPYING = {
    *("cohere", "cohere2", "gemma2", "gemma3n", "gemma4", "gpt2", "granitemoe", "granitemoeshared"),
    *("lfm2", "lfm2_moe", "mamba2", "minicpm", "mixtral", "opt", "phimoe"),
}
_EMBEDDING_ONLY = {"qwen3_5", "qwen3_5_moe"}
_ONCE_COPYING = {
    *("bamba", "gemma", "gemma3", "gpt_oss", "granitemoehybrid", "jamba", "mamba", "nemotron_h"),
    *("olmoe", "qwen2_moe", "qwen3_moe", "qwen3_next", "qwen3_vl_moe", "stablelm"),
    *_EMBEDDING_ONLY,
}


def table_gib(setup: Setup) -> float:
    """One GPU's share of the embedding table."""
    model, settings = setup.model, resolve(setup)
    return model.vocab_size * model.hidden_size * plain_bytes(settings.dtype) / settings.tp / GIB


def unused_tables_gib(setup: Setup, first_stage: bool, last_stage: bool) -> float:
    shape = setup.model.architecture
    once = shape.family in _ONCE_COPYING and setup.version < releases.FEWER_STAGE_TABLES
    if not (once or shape.family in _COPYING):
        return 0
    if shape.tied_embeddings:
        return table_gib(setup) * (not first_stage and not last_stage)
    head = not last_stage and shape.family not in _EMBEDDING_ONLY
    return table_gib(setup) * ((not first_stage) + head)
