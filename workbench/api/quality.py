"""Comparing outputs: launching experiments, and opening them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from workbench import jobs, store
from workbench.api.cross_check import cross_check
from workbench.api.expected_time import run_announced
from workbench.api.experiment import Experiment
from workbench.api.launch import Launchable, launch_advice, model_source, run_job, wait_for
from workbench.api.quality_request import quality_spec, rerun_spec
from workbench.api.results import latest_comparison
from workbench.core.errors import InputError
from workbench.core.fields import takes_options
from workbench.core.options import keywords, offering
from workbench.core.rows import ExperimentRow, rows_of
from workbench.core.run_options import (
    ForEngine,
    ForKernels,
    ForMargins,
    ForOutputs,
    RunOptions,
)
from workbench.engines.spec import DEFAULT_MODEL
from workbench.quality.analysis.margins import Margins
from workbench.quality.prompts.workload import OnNote, Prompts, prompt_fields
from workbench.quality.spec import CalibrationSpec

__all__ = [
    "calibrate",
    "diagnose",
    "experiment",
    "quality_spec",
    "rerun_spec",
    "resume",
    "run",
]


@takes_options(ForOutputs, ForKernels, ForMargins, ForEngine)
def run(
    model: Launchable = DEFAULT_MODEL,
    prompts: Prompts = "quick",
    variants: Sequence[str] | str | None = None,
    *,
    engine: str | None = None,
    calibration: Prompts = (),
    margins: Margins | Mapping[str, float] | None = None,
    keep_warm: bool = True,
    on_note: OnNote | None = None,
    **options: Unpack[RunOptions],
) -> Experiment:
    """Run a model under several variants, compare each with the first, and store the result.

    Args:
        model: A catalogue name, a Hugging Face id, a folder, or a deployment (`--from`), whose
            flags and precision are then tested.
        prompts: A shipped set's name, a file, or a list of texts (`--text`) or `Prompt`s.
        variants: Such as `["bf16/bf16", "bf16/fp8"]` (`--variant`). The first is the baseline.
        engine: `torch` emulates and `vllm` measures. By default vLLM, where it has a GPU.
        calibration: Prompts for `scales=dataset`. By default the shipped calibration set.
        margins: How much change is acceptable. Each `margin_*` keyword overrides one of them.
        keep_warm: Leave the engine loaded a while, for the next call.
        on_note: Such as `print`. It is given notes on the prompt file, known traps of these
            variants, the expected time of a long run, and what a cross-check finds.
        **options: Also `tags` (`--tag`); `urls` of running servers, one for each variant;
            `vllm_args`, more arguments for `vllm serve`; and vLLM's flags, such as
            `tensor_parallel_size=2`.

    Returns:
        The stored comparison. Its `passes` applies the command's `--fail-*` gates.

    Raises:
        InputError: The request cannot run. The message names the cause.
        WorkbenchError: The job failed or was cancelled. See `resume`.
    """
    request = {"engine": engine, "calibration": calibration, "margins": margins, **options}
    return _compared(model, prompts, variants, request, keep_warm, on_note)


def _compared(
    model: Launchable,
    prompts: Prompts,
    variants: Sequence[str] | str | None,
    request: dict[str, Any],
    keep_warm: bool,
    on_note: OnNote | None,
) -> Experiment:
    then_check = request.pop("cross_check", False)
    with offering(keywords("field", "encoding")):
        spec = quality_spec(model, prompts, variants, on_note=on_note, **request)
    if then_check:
        require_measured(spec.engine)
    if on_note:
        for advice in launch_advice(spec.model, spec.variants, spec.engine):
            on_note(f"Note: {advice}")
    experiment_id = run_announced(spec, keep_warm, on_note)
    if then_check:
        trusted = spec.trust_remote_code
        found = cross_check(experiment_id, keep_warm=keep_warm, trust_remote_code=trusted)
        (on_note or print)(repr(found))
    return experiment(experiment_id)


def require_measured(engine: str) -> None:
    """Refuse a cross-check before the run that it would follow."""
    if engine != "vllm":
        raise InputError(
            "A cross-check compares what vLLM measured with the torch engine's emulation, so it "
            "needs the vllm engine."
        )


@takes_options(ForOutputs, ForMargins, ForEngine)
def diagnose(
    model: str | Path = DEFAULT_MODEL,
    prompts: Prompts = "writing",
    variants: Sequence[str] | str | None = None,
    *,
    calibration: Prompts = (),
    margins: Margins | Mapping[str, float] | None = None,
    keep_warm: bool = True,
    on_note: OnNote | None = None,
    **options: Unpack[RunOptions],
) -> Experiment:
    """Find where an FP8 cache's error comes from, and confirm a recipe on other prompts.

    The arguments are those of `run`. `variants` is a baseline and the same weights with an fp8
    cache. It takes at least 4 prompts, and 24 to approve a recipe. It looks inside the cache,
    which only the torch engine can do, so servers and arguments for vLLM are refused.

    Returns:
        The comparison on the held-out prompts. Its `diagnosis()` gives the findings and the
        recommendation, and `cache_trials` and `cache_ranges` the figures behind them.
    """
    request = {"engine": "torch", "calibration": calibration, "margins": margins, **options}
    return _compared(model, prompts, variants, request | {"kind": "diagnosis"}, keep_warm, on_note)


def resume(job_id: str, keep_warm: bool = True) -> Experiment:
    """Go on with a comparison that failed, was killed or was cancelled, from its last prompt.

    Args:
        job_id: As the error, or `kv-workbench jobs`, gives it.
        keep_warm: Leave the engine loaded a while, for the next call.
    """
    return experiment(wait_for(jobs.resume(job_id, keep_warm)))


def calibrate(
    model: str | Path,
    folder: str | Path,
    prompts: Prompts = (),
    granularity: str = "tensor",
    trust_remote_code: bool = False,
) -> Path:
    """Write a copy of the model with FP8 cache scales, which both engines then honour.

    Args:
        model: A catalogue name, a Hugging Face id or a folder.
        folder: A new or empty folder for the copy.
        prompts: What the scales are fitted to. By default the shipped calibration set.
        granularity: `tensor` for one scale a layer, or `head` for one a KV head.
        trust_remote_code: Run the model's own code.

    Returns:
        The folder, to pass as `model`.
    """
    spec = CalibrationSpec.checked(
        model=model_source(model),
        name=f"Calibrating {model}",
        folder=Path(folder).expanduser().resolve(),
        prompts=prompt_fields(prompts)["prompts"],
        granularity=granularity,
        trust_remote_code=trust_remote_code,
    )
    run_job(spec, keep_warm=False)
    return spec.folder


def experiment(experiment_id: str) -> Experiment:
    """Open a stored comparison.

    Args:
        experiment_id: Its id, `demo`, or `latest` for the newest one. Timings are passed over,
            and open with `measurements`.
    """
    if experiment_id == "latest":
        experiment_id = latest_comparison()
    rows = store.read("experiments", experiment_id=experiment_id)
    if rows.empty:
        raise InputError(f"There is no experiment {experiment_id!r}.")
    info = rows_of(ExperimentRow, rows)[0]
    if info["kind"] == "speed":
        raise InputError(f"Experiment {experiment_id} measured speed, so it has no outputs.")
    names = ["runs", "prompts", "outputs", "vocabulary", "decoded_tokens"]
    names += ["cache_trials", "cache_ranges"] * (info["kind"] == "diagnosis")
    # First, so that DuckDB has let go of its pages before the rest is read.
    tokens = store.read_packed("tokens", experiment_id)
    return Experiment(info, tokens=tokens, **store.read_each(names, experiment_id))
