"""The layers that speculative decoding adds to a model."""

from dataclasses import replace

from workbench.catalog import Layer
from workbench.catalog.model import Matrix
from workbench.memory.setup import Setup

_WITHOUT_LAYERS = ("ngram", "ngram_gpu", "suffix", "medusa", "mlp_speculator", "[ngram]")


def method(setup: Setup) -> str:
    """`none`, `mtp`, `draft` for a known draft model, or `assumed` for one that is unknown."""
    settings = setup.flags.speculation
    name = settings.get("method") or settings.get("model") or "mtp"
    if not settings or name in _WITHOUT_LAYERS:
        return "none"
    if setup.draft:
        return "draft"
    return "mtp" if name.endswith("mtp") and setup.model.mtp_layers else "assumed"


def draft_layers(setup: Setup) -> tuple[Layer, ...]:
    kind = method(setup)
    if setup.draft and kind == "draft":
        return setup.draft.layers
    if kind == "assumed":
        return _like_eagle(setup)
    return setup.model.mtp_layers if kind == "mtp" else ()


def _like_eagle(setup: Setup) -> tuple[Layer, ...]:
    """An EAGLE head is one dense block of the model's width: about 15 squares of it."""
    hidden = setup.model.hidden_size
    attending = [layer for layer in setup.model.layers if layer.kv_heads]
    if not attending:
        return ()
    kind = attending[-1].kind if setup.model.has_latent_attention else "full"
    matrices = (Matrix("draft", 15 * hidden, hidden, linear=False),)
    return (replace(attending[-1], kind=kind, window=0, has_state=False, matrices=matrices),)
