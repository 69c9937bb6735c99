"""Any two arms: the verdict on a pair of runs, and whether the format or the kernel is at fault."""

from workbench.core.notes import Note
from workbench.core.words import Sentence, counted, with_code
from workbench.quality.analysis.plain_verdict import Subject, plain_verdict, standing_of, too_few

_TRUNCATES = "cuts values toward zero (truncation) where it should round to the nearest"
_ROUNDS_QUERY = "rounds the query to FP8 as well (an FP8 query)"
# Each behaviour in words, and the variant options that emulate it.
_BEHAVIOURS = {
    "truncation": (_TRUNCATES, "rounding=truncate"),
    "fp8_query": (_ROUNDS_QUERY, "query=fp8"),
    "both": (f"{_TRUNCATES}, and {_ROUNDS_QUERY}", "rounding=truncate,query=fp8"),
}


def _share(share: float | None) -> str:
    return "all" if share is None or share >= 0.995 else f"{share:.0%}"


def _agrees(name: str, share: float | None, tokens: int) -> str:
    rest = "" if _share(share) == "all" else ", and the rest is within the noise"
    return (
        f"{with_code(name)}: format and measurement agree. Emulated on the same {tokens:,} "
        f"tokens, the format explains {_share(share)} of the measured error{rest}."
    )


def _kernel(
    name: str,
    share: float | None,
    tokens: int,
    behaviour: str | None,
    behaviour_share: float | None,
    correlations: tuple[float | None, float | None],
) -> str:
    lead = (
        f"{with_code(name)}: the kernel is at fault. Emulated on the same {tokens:,} tokens, "
        f"the format explains only {_share(share)} of the measured error."
    )
    if behaviour not in _BEHAVIOURS:
        return (
            f"{lead} No known behaviour matches its pattern over tokens. Check the server's "
            "settings and scales, then try another attention backend or vLLM release."
        )
    does, options = _BEHAVIOURS[behaviour]
    return (
        f"{lead} The pattern over tokens is that of a kernel that {does}: its correlation is "
        f"{correlations[0] or 0:.2f}, against {correlations[1] or 0:.2f} for the format alone, and "
        f"it explains {_share(behaviour_share)} of the error. Another attention backend may do "
        f"better. To emulate this one, add {options} to the variant."
    )


def _unsure(name: str, share: float | None, prompts: int) -> str:
    return (
        f"{with_code(name)}: the format explains {_share(share)} of the measured error, but with "
        f"only {counted(prompts, 'prompt')} that may be chance. Measure more prompts."
    )


def _pair_verdict(why: Note) -> str:
    if standing_of(why) == "too_few":
        return too_few([why], "shared prompt")
    return plain_verdict(why, Subject("the second run"), Subject("the first run"), None)


SENTENCES: dict[str, Sentence] = {
    "pair.verdict": _pair_verdict,
    "cross_check.agrees": _agrees,
    "cross_check.kernel": _kernel,
    "cross_check.unsure": _unsure,
}
