"""The sentences about verdicts and diagnoses."""

from workbench.core.notes import Note
from workbench.core.words import Sentence, counted

# Each measure's name, and the format of its figures.
_MEASURES = {
    "kl": ("mean KL", ".2g"),
    "kl_bound": ("a lower bound on mean KL of", ".2g"),
    "kl_estimate": ("an estimated mean KL of", ".2g"),
    "clear_flips": ("a clear-flip rate of", ".1%"),
    "logprob_loss": ("the logprob loss, a proxy for KL, of", ".2g"),
}
_RELATIONS = {"inside": "is inside", "above": "is above", "straddles": "straddles"}
_NOT_FINITE = "were missing or not finite numbers"
_NO_JUDGING = "so nothing can be judged against it."
_EMULATION_CAVEAT = (
    " This shows what the format costs. A real kernel can be worse than its format, so confirm a "
    "pass on vLLM."
)


def _joined(clauses: tuple[Note, ...]) -> str:
    text = "; ".join(clause.text for clause in clauses)
    return f"{text[0].upper()}{text[1:]}."


def _margin_check(
    measure: str, value: float, bounds: tuple[float, float] | None, relation: str, margin: float
) -> str:
    label, style = _MEASURES[measure]
    span = f" ({bounds[0]:{style}} to {bounds[1]:{style}})" if bounds else ""
    return f"{label} {value:{style}}{span} {_RELATIONS[relation]} the margin of {margin:{style}}"


def _within_noise(check: Note, measure: str, noise: float) -> str:
    return (
        f"{check}, but so few tokens leave room for up to {noise:{_MEASURES[measure][1]}} from the "
        "baseline's own noise"
    )


def _too_few_prompts(prompts: int, least: int) -> str:
    subject = "1 prompt is" if prompts == 1 else f"{prompts} prompts are"
    return f"{subject} too few to approve, which takes {least}"


def _scope(
    origin: str,
    ran: tuple[str, str],
    against: tuple[str, str],
    backend: str | None,
    verified: bool,
    context_tokens: tuple[int, int],
) -> str:
    compared = " against ".join(" with ".join(each) for each in dict.fromkeys([ran, against]))
    declared = "" if verified else ", settings as declared and not verified"
    shortest, longest = context_tokens
    return (
        f"{origin.capitalize()} for {compared}, backend {backend or 'unknown'}{declared}, at "
        f"contexts of {shortest:,} to {longest:,} tokens. Run it again after an upgrade, or for "
        f"longer contexts.{_EMULATION_CAVEAT if origin == 'emulated' else ''}"
    )


def _cache_range(largest: float, saturated_share: float, underflow_share: float) -> str:
    return (
        f"The largest cached magnitude is {largest:.3g}. {_percent(saturated_share)} of the cache "
        f"saturates, and {_percent(underflow_share)} underflows to zero."
    )


def _cache_skip(
    helps: bool, skipped: int, layers: int, before_nats: float, after_nats: float, growth: float
) -> str:
    return (
        f"Skipping layers {'helps' if helps else 'does little'}: keeping the {skipped} most "
        f"sensitive of {layers} in 16 bits takes mean KL from {before_nats:.2g} to "
        f"{after_nats:.2g}, for {growth:.0%} more cache."
    )


def _own_categories(names: tuple[str, ...], tasks: tuple[str, ...]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:8])
    rest = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return (
        f"No task is named {shown}{rest}, so those prompts were scored as text: the output must "
        f"contain the expected words. The tasks are {', '.join(tasks)}."
    )


def _percent(share: float) -> str:
    return f"{share * 100:.2g}%" if 0 < share < 0.1 else f"{share:.0%}"


SENTENCES: dict[str, Sentence] = {
    # A verdict's reason.
    "verdict.within_margin": _joined,
    "verdict.degraded": _joined,
    "verdict.open": lambda clauses, more: (
        f"{_joined(clauses)} It needs about {counted(more, 'more prompt')}."
    ),
    "verdict.hopeless": lambda clauses: (
        f"{_joined(clauses)} More prompts are unlikely to settle it; look at the tasks that you "
        "care about."
    ),
    "bad_baseline.broken": f"The baseline gave logprobs that {_NOT_FINITE}, {_NO_JUDGING}",
    "bad_baseline.blank": (
        "The baseline wrote nothing, or one symbol over and over, in {blank} of "
        "{outputs:count output}, " + _NO_JUDGING
    ),
    "verdict_scope": _scope,
    # The clauses of a reason.
    "margin_check": _margin_check,
    "margin_check.within_noise": _within_noise,
    "broken_logprobs.tokens": "the logprobs of {broken:,} of {of:count token} " + _NOT_FINITE,
    "broken_logprobs.outputs": "the logprobs of {broken:,} of {of:count output} " + _NOT_FINITE,
    "too_few_prompts": _too_few_prompts,
    # A run's warnings.
    "own_categories": _own_categories,
    # A diagnosis's findings.
    "cache_range": _cache_range,
    "cache_skip": _cache_skip,
}
