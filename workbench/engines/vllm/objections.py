"""Why an experiment's servers would not start, and what would. It is asked before the download."""

import re
from dataclasses import replace

from workbench.core.errors import InputError
from workbench.core.variants import SET_BY_VARIANTS, Variant, precision_pairs
from workbench.engines.base import Needs
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.host import Host
from workbench.engines.vllm.launches import Launcher
from workbench.engines.vllm.variant_flags import with_extra_flags
from workbench.memory.backend_refusals import dtype_refusal
from workbench.memory.plan import Plan

_MOST_OFFERS = 3
_SHORT_OF_MEMORY = ("no_memory", "context", "state_blocks", "utilization", "over_the_card")
# Arguments that let a server use the GPUs of other machines.
_OTHER_MACHINES = re.compile(
    r"(?<!\S)(--(distributed-executor|data-parallel)-backend[= ](ray|external-launcher)"
    r"|(--nnodes|-n)[= ](?!1\b)\d+)(?!\S)"
)


def too_few_gpus(spec: EngineSpec, host: Host) -> str | None:
    """Why this machine's cards cannot hold the tensor and pipeline sizes, if they cannot."""
    flags = with_extra_flags(spec).flags
    # A CPU build splits a model between processes, and needs no cards.
    if host.gpu is None or flags.gpu_count <= len(host.gpus):
        return None
    if _OTHER_MACHINES.search(" ".join(spec.extra_args).replace("_", "-")):
        return None
    engines = f", for each of {flags.data_parallel_size} engines," * bool(flags.data_parallel_size)
    return (
        f"A tensor-parallel size of {flags.tensor_parallel_size or 1} and a pipeline-parallel size "
        f"of {flags.pipeline_parallel_size or 1}{engines} need {flags.gpu_count} GPUs, and this "
        f"machine shows {len(host.gpus)}. Lower them, or use a cluster with "
        "--distributed-executor-backend ray or --nnodes."
    )


def objections(launcher: Launcher, needs: Needs) -> list[str]:
    """One line for each variant that cannot start, then the offers. Empty if all can."""
    variants = dict.fromkeys(launcher.spec.parsed_variants)
    causes = {variant: cause for variant in variants if (cause := _cause(launcher, variant, needs))}
    if not causes:
        return []
    lines = [f"Variant {variant.name} cannot start: {cause}" for variant, cause in causes.items()]
    if plan := launcher.plan(launcher.launch(next(iter(causes)), needs)):
        lines += _memory_offers(plan)
    if starting := _pairs_that_start(launcher, needs):
        lines.append(f"These variants can start here: {', '.join(starting)}.")
    return lines


def _cause(launcher: Launcher, variant: Variant, needs: Needs) -> str | None:
    launch = launcher.launch(variant, needs)
    # Not left to the plan, as there is none on a CPU, under MIG or with unusual arguments.
    model, flags = launcher.model, launch.all_flags
    if refused := dtype_refusal(model, launcher.host.gpu, flags, launcher.release):
        return refused.text
    plan = launcher.plan(launch)
    causes = [plan.problems[0].text] if plan and plan.verdict == "fails" else []
    if launcher.backends and (obstacle := launcher.backends.obstacle(launch.all_flags)):
        # Memory comes first: a toolkit would not help a model that does not fit.
        short = plan and causes and plan.problems[0].code in _SHORT_OF_MEMORY
        return causes[0] if short else obstacle
    return next(iter(causes), None)


def _memory_offers(plan: Plan) -> list[str]:
    if plan.verdict != "fails" or plan.problems[0].code not in _SHORT_OF_MEMORY:
        return []
    offers = []
    if others_gib := plan.setup.others_gib:
        offers.append(f"Other programs hold {others_gib:.1f} GiB of this GPU (see nvidia-smi).")
    if 0 < (tokens := plan.longest_context(cautious=True)) < plan.max_model_len:
        offers.append(f"Requests of up to {tokens:,} tokens, with their output, would fit.")
    # Precision is offered as variants, and the length is the workload's.
    decided = {*SET_BY_VARIANTS, "max_model_len"}
    flags = [each.text for each in plan.suggestions if not decided & each.changes.keys()]
    return offers + flags[:_MOST_OFFERS]


def _pairs_that_start(launcher: Launcher, needs: Needs) -> list[str]:
    gpu, model = launcher.host.gpu, launcher.model
    if gpu is None or model is None:
        return []
    starting = []
    for pair in precision_pairs("bf16" if gpu.has_bf16 else "fp16", model.checkpoint_quantization):
        alone = replace(launcher, spec=launcher.spec.model_copy(update={"variants": [pair.name]}))
        try:
            if not _cause(alone, pair, needs):
                starting.append(pair.name)
        except InputError:
            continue
    return starting
