"""How advice names a variant and its GPUs, and the flags that it adds to a command."""

from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.flags import VllmFlags
from workbench.core.releases import Version
from workbench.core.variants import Variant, parse_variant
from workbench.core.words import Sentence, in_words


def called(variant: Variant | str, baseline: Variant | str) -> str:
    """As the object of a sentence. Weights that every pair shares go unsaid."""
    own, base = (parse_variant(e) if isinstance(e, str) else e for e in (variant, baseline))
    words = in_words(own)
    if own.weights == base.weights and own.weights not in PLAIN_DTYPES:
        words = in_words(own.changed(weights=own.plain)) + ("" if own.kv_quantized else " cache")
    if "cache" not in words or "weights" in words:
        return words
    return f"{'an' if words[0] in 'FINfin' else 'a'} {words}"


def cards(count: int, gpu: str) -> str:
    return f"{count:,} {gpu} GPU{'' if count == 1 else 's'}"


def rate(per_s: float) -> str:
    return f"{per_s:,.0f}" if per_s >= 10 else f"{per_s:.2g}"


def per_second(requests: float) -> str:
    shown = rate(requests) if requests >= 100 else f"{requests:.3g}"
    return f"{shown} request{'' if shown == '1' else 's'} a second"


def _eased(flags: VllmFlags, version: Version) -> str:
    text_only = " The server then takes no images or video." if flags.language_model_only else ""
    words = " ".join(flags.to_args(version))
    return f"The command adds {words}, to make room at no cost in quality.{text_only}"


SENTENCES: dict[str, Sentence] = {
    "eased": _eased,
}
