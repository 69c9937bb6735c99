"""Comparing outputs: launching experiments, and opening them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Unpack

from workbench import jobs, store
from workbench.api.expected_time import run_announced
from workbench.api.experiment import Experiment
from workbench.api.launch import launch_advice, model_source, run_job, wait_for
from workbench.api.quality_request import quality_spec, rerun_spec
from workbench.api.results import latest_comparison
from workbench.core.errors import InputError
from workbench.core.flags import FlagOptions
from workbench.core.options import keywords, offering
from workbench.core.rows import ExperimentRow, rows_of
from workbench.engines.spec import DEFAULT_MODEL
from workbench.quality.analysis.margins import Margins, with_changes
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


def run(
    model: str | Path = DEFAULT_MODEL,
    prompts: Prompts = "quick",
    variants: Sequence[str] | str | None = None,
    *,
    engine: str | None = None,
    field: str | None = None,
    encoding: str | None = None,
    max_tokens: int | None = None,
    top_k: int = 20,
    chat_template: bool = True,
    thinking: bool | None = None,
    temperature: float = 0,
    seed: int = 0,
    samples: int = 1,
    tool_arguments: Literal["exact", "loose"] = "exact",
    chat_completions: bool = False,
    tool_call_parser: str | None = None,
    cross_check: bool = False,
    calibration: Prompts = (),
    margins: Margins | Mapping[str, float] | None = None,
    margin_kl_nats: float | None = None,
    margin_flip_share: float | None = None,
    margin_near_tie_nats: float | None = None,
    margin_task_drop: float | None = None,
    margin_confidence: float | None = None,
    margin_min_prompts: int | None = None,
    name: str | None = None,
    workload: str | None = None,
    urls: Sequence[str] = (),
    vllm_args: str | Sequence[str] | None = None,
    extra_args: Sequence[str] = (),
    trust_remote_code: bool = False,
    launch_anyway: bool = False,
    timeout_s: float | None = None,
    keep_warm: bool = True,
    on_note: OnNote | None = None,
    kind: Literal["quality", "diagnosis"] = "quality",
    **flags: Unpack[FlagOptions],
) -> Experiment:
    """Run a model under several variants, compare each with the first, and store the result.

    Args:
        model: A catalogue name, a Hugging Face id or a folder.
        prompts: A shipped set's name, a file, or a list of texts (`--text`) or `Prompt`s.
        variants: Such as `["bf16/bf16", "bf16/fp8"]` (`--variant`). The first is the baseline.
        engine: `torch` emulates and `vllm` measures. By default vLLM, where it has a GPU.
        field: The column or key of a prompt file that holds the prompt.
        encoding: A prompt file's encoding, such as `cp949`. By default it is detected.
        max_tokens: The longest output. By default 64, and 192 for the `agent` set.
        top_k: How many logprobs to keep at each position.
        chat_template: False sends the prompts as plain text.
        thinking: The chat template's `enable_thinking`. None leaves it to the template.
        temperature: 0 is greedy. At 1, a run on vLLM gets an estimate of KL, and not only a bound.
        seed: Decides the samples. Every variant gets the same seed for the same sample.
        samples: Texts for each prompt. In the statistics they count as one prompt.
        tool_arguments: `loose` overlooks case and spacing, and valid calls or arguments that
            were not expected.
        chat_completions: Ask /v1/chat/completions for tool calls, to test vLLM's own parser.
        tool_call_parser: That parser's name, such as `hermes`, for the servers that are
            launched. It implies `chat_completions`.
        cross_check: Then replay the measured tokens in the torch engine, to tell the format's
            error from the kernel's. What it finds is stored, and printed or given to `on_note`.
        calibration: Prompts for `scales=dataset`. By default the shipped calibration set.
        margins: How much change is acceptable. Each `margin_*` keyword overrides one of them;
            `Experiment.summary` says what they mean.
        name: What to call the experiment.
        workload: What to call the prompts.
        urls: Servers that are already running, one for each variant (`--url`).
        vllm_args: More arguments for `vllm serve`, as one string or as words.
        extra_args: The same, under its earlier name.
        trust_remote_code: Run the model's own code.
        launch_anyway: Start although the planner or `doctor` says that it cannot run.
        timeout_s: Stop after this long.
        keep_warm: Leave the engine loaded a while, for the next call.
        on_note: Such as `print`. Before the job starts, it is given each note on the prompt
            file, and each known trap of these variants. Later it is given the expected time of a
            long run.
        kind: `diagnose` sets this.
        **flags: vLLM's flags, such as `tensor_parallel_size=2`.

    Returns:
        The stored comparison. Its `passes` applies the command's `--fail-*` gates.

    Raises:
        InputError: The request cannot run. The message names the cause.
        WorkbenchError: The job failed or was cancelled. See `resume`.
    """
    margins = with_changes(
        margins,
        kl_nats=margin_kl_nats,
        flip_share=margin_flip_share,
        near_tie_nats=margin_near_tie_nats,
        task_drop=margin_task_drop,
        confidence=margin_confidence,
        min_prompts=margin_min_prompts,
    )
    with offering(keywords("field", "encoding")):
        spec = quality_spec(
            model,
            prompts,
            variants,
            engine=engine,
            field=field,
            encoding=encoding,
            max_tokens=max_tokens,
            top_k=top_k,
            chat_template=chat_template,
            thinking=thinking,
            temperature=temperature,
            seed=seed,
            samples=samples,
            tool_arguments=tool_arguments,
            chat_completions=chat_completions,
            tool_call_parser=tool_call_parser,
            calibration=calibration,
            margins=margins,
            name=name,
            workload=workload,
            urls=urls,
            vllm_args=vllm_args,
            extra_args=extra_args,
            trust_remote_code=trust_remote_code,
            launch_anyway=launch_anyway,
            timeout_s=timeout_s,
            on_note=on_note,
            kind=kind,
            **flags,
        )
    if cross_check:
        require_measured(spec.engine)
    if on_note:
        for advice in launch_advice(spec.model, spec.variants, spec.engine):
            on_note(f"Note: {advice}")
    experiment_id = run_announced(spec, keep_warm, on_note)
    if cross_check:
        # It imports this module.
        from workbench.api.cross_check import cross_check as check

        (on_note or print)(
            repr(check(experiment_id, keep_warm=keep_warm, trust_remote_code=trust_remote_code))
        )
    return experiment(experiment_id)


def require_measured(engine: str) -> None:
    """Refuse a cross-check before the run that it would follow."""
    if engine != "vllm":
        raise InputError(
            "A cross-check compares what vLLM measured with the torch engine's emulation, so it "
            "needs the vllm engine."
        )


def diagnose(
    model: str | Path = DEFAULT_MODEL,
    prompts: Prompts = "writing",
    variants: Sequence[str] | str | None = None,
    *,
    engine: str | None = "torch",
    field: str | None = None,
    encoding: str | None = None,
    max_tokens: int | None = None,
    top_k: int = 20,
    chat_template: bool = True,
    thinking: bool | None = None,
    temperature: float = 0,
    seed: int = 0,
    samples: int = 1,
    tool_arguments: Literal["exact", "loose"] = "exact",
    chat_completions: bool = False,
    tool_call_parser: str | None = None,
    cross_check: bool = False,
    calibration: Prompts = (),
    margins: Margins | Mapping[str, float] | None = None,
    margin_kl_nats: float | None = None,
    margin_flip_share: float | None = None,
    margin_near_tie_nats: float | None = None,
    margin_task_drop: float | None = None,
    margin_confidence: float | None = None,
    margin_min_prompts: int | None = None,
    name: str | None = None,
    workload: str | None = None,
    urls: Sequence[str] = (),
    vllm_args: str | Sequence[str] | None = None,
    extra_args: Sequence[str] = (),
    trust_remote_code: bool = False,
    launch_anyway: bool = False,
    timeout_s: float | None = None,
    keep_warm: bool = True,
    on_note: OnNote | None = None,
    kind: Literal["diagnosis"] = "diagnosis",
    **flags: Unpack[FlagOptions],
) -> Experiment:
    """Find where an FP8 cache's error comes from, and confirm a recipe on other prompts.

    The arguments are those of `run`. `variants` is a baseline and the same weights with an fp8
    cache. It takes at least 4 prompts, and 24 to approve a recipe. It looks inside the cache,
    which only the torch engine can do, so servers and arguments for vLLM are refused.

    Returns:
        The comparison on the held-out prompts. Its `diagnosis()` gives the findings and the
        recommendation, and `cache_trials` and `cache_ranges` the figures behind them.
    """
    return run(
        model,
        prompts,
        variants,
        engine=engine,
        field=field,
        encoding=encoding,
        max_tokens=max_tokens,
        top_k=top_k,
        chat_template=chat_template,
        thinking=thinking,
        temperature=temperature,
        seed=seed,
        samples=samples,
        tool_arguments=tool_arguments,
        chat_completions=chat_completions,
        tool_call_parser=tool_call_parser,
        calibration=calibration,
        margins=margins,
        margin_kl_nats=margin_kl_nats,
        margin_flip_share=margin_flip_share,
        margin_near_tie_nats=margin_near_tie_nats,
        margin_task_drop=margin_task_drop,
        margin_confidence=margin_confidence,
        margin_min_prompts=margin_min_prompts,
        name=name,
        workload=workload,
        urls=urls,
        vllm_args=vllm_args,
        extra_args=extra_args,
        trust_remote_code=trust_remote_code,
        launch_anyway=launch_anyway,
        timeout_s=timeout_s,
        cross_check=cross_check,
        keep_warm=keep_warm,
        on_note=on_note,
        kind="diagnosis",
        **flags,
    )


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
