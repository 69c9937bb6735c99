"""What this machine would run an experiment with, and waiting for one to finish."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import psutil

from workbench import catalog, jobs
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import FlagOptions, VllmFlags, for_variant
from workbench.core.releases import version_or_default
from workbench.core.tags import tidy_tags
from workbench.core.variants import parse_variant, parse_variants, precision_pairs
from workbench.engines.spec import DEFAULT_MODEL, EngineSpec
from workbench.engines.vllm.arguments import split_arguments
from workbench.engines.vllm.launcher import VERSION_VARIABLE, launch_command
from workbench.memory.faults import Circumstances, findings
from workbench.memory.traps import precision_warnings

if TYPE_CHECKING:
    from workbench.api.deployments import Deployment

Launchable: TypeAlias = "str | Path | Deployment"


def default_engine() -> str:
    return "vllm" if launch_command() and catalog.detect_gpus() else "torch"


def possible_pairs(model: str, engine: str) -> list[str]:
    """The pairs that an engine can run here. The first two are the default variants."""
    checkpoint = None
    with contextlib.suppress(WorkbenchError):
        checkpoint = catalog.load_model(model).checkpoint_quantization
    has_bf16 = engine == "torch" or all(gpu.has_bf16 for gpu in catalog.detect_gpus())
    return [pair.name for pair in precision_pairs("bf16" if has_bf16 else "fp16", checkpoint)]


def model_source(model: str | Path) -> str:
    """What an engine loads for a catalogue name, a Hugging Face id, a folder or a config.json."""
    name = str(model).strip()
    path = Path(name).expanduser()
    with contextlib.suppress(OSError):
        if name and path.is_dir():
            return str(path.resolve())
        if path.is_file() and path.name == "config.json":
            return str(path.resolve().parent)
        if path.is_file():
            raise InputError(f"{name} has no weights to run. Give the model's folder or its id.")
    if "/" not in name:
        with contextlib.suppress(WorkbenchError):
            return catalog.load_model(name).hf_id or name
    return name


def engine_fields(
    model: Launchable = DEFAULT_MODEL,
    variants: Sequence[str] | str | None = None,
    engine: str | None = None,
    urls: Sequence[str] = (),
    extra_args: Sequence[str] = (),
    name: str | None = None,
    trust_remote_code: bool = False,
    timeout_s: float | None = None,
    launch_anyway: bool = False,
    vllm_args: str | Sequence[str] | None = None,
    tags: Sequence[str] = (),
    on_note: Callable[[str], object] | None = None,
    **flags: Unpack[FlagOptions],
) -> dict[str, Any]:
    """The fields of an `EngineSpec`, with this machine's defaults for whatever is left out."""
    variants = list(map(_located, [variants] if isinstance(variants, str) else variants or ()))
    on_vllm = urls or any(v.url or v.backend or v.args for v in parse_variants(variants))
    engine = engine or ("vllm" if on_vllm else default_engine())
    fields = {
        "variants": variants,
        "engine": engine,
        "urls": urls,
        "extra_args": [*_words(extra_args), *_words(vllm_args)],
        "name": name,
        "tags": tidy_tags(tags),
        "trust_remote_code": trust_remote_code,
        "timeout_s": timeout_s,
        "launch_anyway": launch_anyway,
        "flags": VllmFlags.from_keywords(**flags),
    }
    if not isinstance(model, str | os.PathLike):
        return fields | _of_deployment(model, fields, on_note or (lambda _: None))
    source = model_source(model)
    return fields | {"model": source, "variants": variants or possible_pairs(source, engine)[:2]}


def _of_deployment(
    deployment: "Deployment", given: dict[str, Any], on_note: Callable[[str], object]
) -> dict[str, Any]:
    """The fields that a deployment fills in. What was given overrides it."""
    # Its readers would slow the start of every other launch.
    from workbench.api import deployed

    if not isinstance(deployment, deployed.Deployment):
        raise InputError(f"{deployment!r} is not a model's name, a folder or a deployment.")
    taken = deployed.as_deployed(deployment, given["flags"])
    source = model_source(taken.model)
    variants = given["variants"] or deployed.deployed_variants(deployment, source, given["flags"])
    fields = {"model": source, "variants": variants}
    if given["engine"] == "torch":
        on_note("Note: The torch engine takes the file's model and precision, and no other flag.")
        return fields
    if not (given["urls"] or all(each.url for each in parse_variants(variants))):
        asked = [*given["extra_args"], *["--trust-remote-code"] * given["trust_remote_code"]]
        for note in (*taken.notes(asked), *deployed.other_release(deployment)):
            on_note(f"Note: {note}")
    return fields | {"flags": taken.flags, "extra_args": [*taken.extra_args, *given["extra_args"]]}


def _located(name: str) -> str:
    """A variant's own checkpoint is found as the model is, since a worker runs elsewhere."""
    if not isinstance(name, str):
        raise InputError(f"variants: each is text, such as bf16/fp8, and not {name!r}.")
    variant = parse_variant(name)
    return variant.with_model(model_source(variant.model)).name if variant.model else name


def _words(arguments: str | Sequence[str] | None) -> Sequence[str]:
    return split_arguments(arguments) if isinstance(arguments, str) else arguments or ()


def too_large_to_emulate(model: str) -> bool:
    """True when not even 16-bit weights and one working copy would fit. The engine checks more."""
    with contextlib.suppress(WorkbenchError):
        weights_bytes = 2 * catalog.load_model(model_source(model)).parameters
        if gpus := catalog.detect_gpus():
            return weights_bytes > gpus[0].memory_gib * 2**30
        return 2 * weights_bytes > psutil.virtual_memory().total
    return False


def launch_advice(model: str, variants: Sequence[str], engine: str) -> list[str]:
    """Known traps of these variants on this model, and on this machine's GPU under vLLM."""
    gpu = next(iter(catalog.detect_gpus()), None) if engine == "vllm" else None
    release = version_or_default(os.environ.get(VERSION_VARIABLE))
    found = []
    for variant in parse_variants(variants):
        try:
            known = catalog.load_model(model_source(variant.model or model))
        except WorkbenchError:
            continue
        flags = for_variant(VllmFlags(), variant, release, known.checkpoint_quantization)
        server = Circumstances(known, flags, gpu, release if engine == "vllm" else None)
        found += [each.note for each in findings(server) if each.warns]
        found += precision_warnings(known, gpu, flags, release)
    # A launch chooses one backend for all its variants by itself.
    return [each.text for each in dict.fromkeys(found) if each.code != "backend_changes"]


def run_job(spec: EngineSpec, keep_warm: bool = True) -> str:
    """Queue a job and wait for it. Returns its experiment's id. An interrupt cancels it."""
    return wait_for(jobs.submit(spec, keep_warm))


def wait_for(job: jobs.Job) -> str:
    from tqdm import tqdm

    # A notebook redraws a line as a terminal does; a log file would keep every state.
    drawn = sys.stderr.isatty() or "ipykernel" in sys.modules
    layout = "{percentage:3.0f}%|{bar:20}| {desc}"
    try:
        with tqdm(total=1.0, bar_format=layout, disable=not drawn, leave=False) as bar:
            while (job := jobs.find_job(job.job_id)).active:
                bar.n = job.done_share
                bar.set_description_str(job.status_line)
                time.sleep(0.2)
    except KeyboardInterrupt:
        jobs.cancel(job.job_id)
        raise
    go_on = f"\nTo go on from where it stopped: kv-workbench resume {job.job_id}"
    go_on *= job.resumable and job.has_kept_work
    if job.bad_input:
        raise InputError(f"{job.error}{go_on}")
    if job.state != "done":
        log = f"\nThe log is {job.folder / 'log.txt'}" if job.log_tail() else ""
        raise WorkbenchError(f"{job.error or 'Cancelled.'}{log}{go_on}")
    return job.job_id
