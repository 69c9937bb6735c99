"""Format or kernel: how much of a measured error the number format itself explains."""

from workbench import jobs, store
from workbench.api.launch import run_job
from workbench.api.results import find_experiment, latest_comparison
from workbench.core.rows import rows_of
from workbench.jobs.cross_check_spec import CrossCheckSpec, measured_arms
from workbench.quality.analysis.cross_check import CrossCheck
from workbench.quality.analysis.format_or_kernel import Finding

__all__ = ["CrossCheck", "cross_check", "cross_check_job", "cross_check_spec", "stored_cross_check"]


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
        experiment_id = latest_comparison()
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
    return CrossCheck.of(experiment_id, measured_arms(experiment_id)[0], newest)


def _title(experiment_id: str) -> str:
    return f"Cross-check of {experiment_id}"
