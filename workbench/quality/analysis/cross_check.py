"""What a cross-check found, as figures and in words."""

import html
from dataclasses import dataclass
from typing import Self, TypedDict

from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.words import counted
from workbench.quality.analysis.arms import Arms
from workbench.quality.analysis.format_or_kernel import Finding, Outcome

_TRUNCATES = "cuts values toward zero (truncation) where it should round to the nearest"
_ROUNDS_QUERY = "rounds the query to FP8 as well (an FP8 query)"
# Each behaviour in words, and the variant options that emulate it.
_BEHAVIOURS = {
    "truncation": (_TRUNCATES, "rounding=truncate"),
    "fp8_query": (_ROUNDS_QUERY, "query=fp8"),
    "both": (f"{_TRUNCATES}, and {_ROUNDS_QUERY}", "rounding=truncate,query=fp8"),
}


class CheckedVariant(TypedDict):
    """A variant's part of `CrossCheck.to_dict`."""

    name: str
    label: str
    outcome: Outcome
    # Of the measured error. It can exceed 1, and is None where there is nothing to divide.
    format_share: float | None
    format_correlation: float | None
    behaviour: str | None
    behaviour_share: float | None
    behaviour_correlation: float | None
    prompts: int
    tokens: int


class CrossCheckSummary(TypedDict):
    """What `kv-workbench cross-check --json` prints."""

    experiment_id: str
    variants: list[CheckedVariant]
    findings: list[str]
    sentences: list[str]


@dataclass(frozen=True, repr=False)
class CrossCheck:
    """`variants` has the figures of each candidate, and `sentences` says them in words."""

    experiment_id: str
    variants: list[CheckedVariant]
    notes: list[Note]

    @classmethod
    def of(cls, experiment_id: str, arms: Arms, rows: list[Finding]) -> Self:
        """From the rows of one check."""
        by_run = {row["run_id"]: row for row in rows}
        found = [(run, by_run[run["run_id"]]) for run in arms.runs if run["run_id"] in by_run]
        variants = [_variant(run["variant"], arms.names[run["run_id"]], row) for run, row in found]
        obstacles = (row["obstacle"] for _, row in found)
        return cls(experiment_id, variants, list(map(_note, variants, obstacles)))

    @property
    def sentences(self) -> list[str]:
        return [note.text for note in self.notes]

    @property
    def findings(self) -> list[str]:
        """The sentences that call for action. Empty where format and measurement agree."""
        return [note.text for note in self.notes if note.severity == "warning"]

    def to_dict(self) -> CrossCheckSummary:
        """The outcomes and figures as plain values."""
        return {
            "experiment_id": self.experiment_id,
            "variants": self.variants,
            "findings": self.findings,
            "sentences": self.sentences,
        }

    def __repr__(self) -> str:
        return "\n".join(self.sentences)

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(sentence)}</p>" for sentence in self.sentences)


def _variant(name: str, label: str, row: Finding) -> CheckedVariant:
    def share(nats: float | None) -> float | None:
        return nats / row["measured_nats"] if nats is not None and row["measured_nats"] else None

    return {
        "name": name,
        "label": label,
        "outcome": row["outcome"],
        "format_share": share(row["format_nats"]),
        "format_correlation": row["format_correlation"],
        "behaviour": row["behaviour"],
        "behaviour_share": share(row["behaviour_nats"]),
        "behaviour_correlation": row["behaviour_correlation"],
        "prompts": row["prompts"],
        "tokens": row["tokens"],
    }


def _note(checked: CheckedVariant, obstacle: str | None) -> Note:
    outcome = checked["outcome"]
    note = notes.warning if outcome in ("kernel", "smaller", "other_model") else notes.info
    finding = _finding(checked, obstacle)
    return note(
        f"cross_check.{outcome}", "{name:coded}{finding}", name=checked["label"], finding=finding
    )


def _finding(checked: CheckedVariant, obstacle: str | None) -> str:
    """The words that follow a variant's name."""
    share = _share(checked["format_share"])
    explains = f"Emulated on the same {checked['tokens']:,} tokens, the format explains"
    match checked["outcome"]:
        case "agrees":
            rest = "" if share == "all" else ", and the rest is within the noise"
            return (
                f": format and measurement agree. {explains} {share} of the measured error{rest}."
            )
        case "kernel":
            return (
                f": the kernel is at fault. {explains} only {share} of the measured error. "
                f"{_behaviour(checked)}"
            )
        case "smaller":
            return (
                ": the measured error is far smaller than this format causes when emulated. Check "
                "that the server really ran these settings, and which scales it had."
            )
        case "unsure":
            return (
                f": the format explains {share} of the measured error, but with only "
                f"{counted(checked['prompts'], 'prompt')} that may be chance. Measure more prompts."
            )
        case "other_model":
            return (
                " cannot be cross-checked: even the baseline gives other logprobs here than it did "
                "on vLLM. The server may have had other weights or settings."
            )
    return f" was not cross-checked. {obstacle}"


def _behaviour(checked: CheckedVariant) -> str:
    if (behaviour := checked["behaviour"]) not in _BEHAVIOURS:
        return (
            "No known behaviour matches its pattern over tokens. Check the server's settings and "
            "scales, then try another attention backend or vLLM release."
        )
    does, options = _BEHAVIOURS[behaviour]
    return (
        f"The pattern over tokens is that of a kernel that {does}: its correlation is "
        f"{checked['behaviour_correlation'] or 0:.2f}, against "
        f"{checked['format_correlation'] or 0:.2f} for the format alone, and it explains "
        f"{_share(checked['behaviour_share'])} of the error. Another attention backend may do "
        f"better. To emulate this one, add {options} to the variant."
    )


def _share(share: float | None) -> str:
    return "all" if share is None or share >= 0.995 else f"{share:.0%}"
