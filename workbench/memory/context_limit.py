"""How long a context vLLM accepts. Source: `_get_and_verify_max_len` in its config/model.py.

A config's YaRN limit is its original length times its factor, as releases before 0.30 read it.
Later ones take `max_position_embeddings` as it stands, which is followed only for `--hf-overrides`.
"""

from typing import NamedTuple

from workbench.catalog import Model
from workbench.core import releases
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version

_MOST_TOKENS = 2**31


class ContextLimit(NamedTuple):
    default_tokens: int  # without --max-model-len, and the most that `auto` tries
    encoded_tokens: int  # the positions that the model can tell apart, with rope scaling
    accepted_tokens: int  # more than that only where the user has lifted the check


def context_limit(model: Model, flags: VllmFlags, version: Version) -> ContextLimit:
    rope = flags.rope
    default = encoded = rope.position_tokens or model.max_model_len
    scales = model.architecture.family != "gemma3"
    if scales and rope.kind == "yarn":
        encoded = int((rope.original_tokens or default) * rope.factor)
        default = default if version >= releases.YARN_LEAVES_LIMIT else encoded
    elif scales and rope.kind in ("linear", "dynamic"):
        default = encoded = int(default * rope.factor)
    default, encoded = min(default, _MOST_TOKENS), min(max(default, encoded), _MOST_TOKENS)
    unchecked = flags.allow_long_max_model_len or not model.architecture.length_is_limit
    asked = (flags.max_model_len or 0) if unchecked else 0
    return ContextLimit(default, encoded, max(encoded, asked))
