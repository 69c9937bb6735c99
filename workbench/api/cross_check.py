"""Format or kernel: how much of a measured error the number format itself explains."""

import html
from dataclasses import dataclass
from typing import TypedDict

from workbench import jobs, store
from workbench.api.launch import run_job
from workbench.api.quality import experiment
from workbench.api.results import find_experiment
from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.rows import rows_of
from workbench.jobs.cross_check_spec import CrossCheckSpec, measured_arms
from workbench.quality.analysis.format_or_kernel import Finding, Outcome

__all__ = ["CrossCheck", "cross_check", "cross_check_job", "cross_check_spec", "stored_cross_check"]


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


def cross_check(
    experiment_id: str, *, keep_warm: bool = True, trust_remote_code: bool = False
) -> CrossCheck:
    """Replay a measured experiment's tokens in the torch engine, and store what explains its error.

    Where the format explains much less than was measured, the kernel is at fault, and the known
    behaviour whose pattern over tokens matches is named.

    Args:
        experiment_id: A comparison that ran on vLLM, or `latest`.
        keep_warm: Leave the model loaded a while, for the next call.
        trust_remote_code: Run the model's own code.

    Raises:
        InputError: It was not measured, the model does not fit in the torch engine here, or its
            prompts cannot be rebuilt.
    """
    spec = cross_check_spec(experiment_id, trust_remote_code)
    run_job(spec, keep_warm=keep_warm)
    found = stored_cross_check(spec.experiment_id)
    assert found, "a job that is done has saved its rows"
    return found


def cross_check_spec(experiment_id: str, trust_remote_code: bool = False) -> CrossCheckSpec:
    """The request that `cross_check` would queue."""
    if experiment_id == "latest":
        experiment_id = experiment("latest").experiment_id
    arms, _ = measured_arms(find_experiment(experiment_id)["experiment_id"])
    return CrossCheckSpec.checked(
        experiment_id=experiment_id,
        model=arms.identity(arms.runs[0])[0],
        name=_title(experiment_id),
        trust_remote_code=trust_remote_code,
    )


def cross_check_job(experiment_id: str) -> jobs.Job | None:
    """The newest job that checks this experiment."""
    ours = ("cross_check", _title(experiment_id))
    return next((job for job in jobs.list_jobs() if (job.kind, job.title) == ours), None)


def stored_cross_check(experiment_id: str) -> CrossCheck | None:
    """The experiment's newest cross-check, without running one."""
    rows = store.read("cross_checks", experiment_id=experiment_id)
    if rows.empty:
        return None
    newest = rows_of(Finding, rows[rows["checked_at"] == rows["checked_at"].max()])
    by_run = {row["run_id"]: row for row in newest}
    arms, _ = measured_arms(experiment_id)
    variants = [
        _variant(run["variant"], arms.names[run["run_id"]], by_run[run["run_id"]])
        for run in arms.runs
        if run["run_id"] in by_run
    ]
    found = (by_run[run["run_id"]] for run in arms.runs if run["run_id"] in by_run)
    return CrossCheck(experiment_id, variants, list(map(_note, variants, found)))


def _title(experiment_id: str) -> str:
    return f"Cross-check of {experiment_id}"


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


def _note(checked: CheckedVariant, row: Finding) -> Note:
    name, share, tokens = checked["label"], checked["format_share"], checked["tokens"]
    match checked["outcome"]:
        case "agrees":
            return notes.info("cross_check.agrees", name=name, share=share, tokens=tokens)
        case "kernel":
            return notes.warning(
                "cross_check.kernel",
                name=name,
                share=share,
                tokens=tokens,
                behaviour=checked["behaviour"],
                behaviour_share=checked["behaviour_share"],
                correlations=(checked["behaviour_correlation"], checked["format_correlation"]),
            )
        case "smaller":
            return notes.warning(
                "cross_check.smaller",
                "{name:coded}: the measured error is far smaller than this format causes when "
                "emulated. Check that the server really ran these settings, and which scales it "
                "had.",
                name=name,
            )
        case "unsure":
            return notes.info("cross_check.unsure", name=name, share=share, prompts=row["prompts"])
        case "other_model":
            return notes.warning(
                "cross_check.other_model",
                "{name:coded} cannot be cross-checked: even the baseline gives other logprobs "
                "here than it did on vLLM. The server may have had other weights or settings.",
                name=name,
            )
    return notes.info(
        "cross_check.not_emulated",
        "{name:coded} was not cross-checked. {obstacle}",
        name=name,
        obstacle=row["obstacle"],
    )
