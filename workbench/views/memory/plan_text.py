"""A plan as plain text."""

import textwrap
from typing import TYPE_CHECKING

from workbench.core.dtypes import short_dtype
from workbench.core.words import counted
from workbench.memory.pairs import variant_of
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.views.memory.caveats import split_caveats

if TYPE_CHECKING:
    from workbench.views.memory.startup import LogFacts

PART_LABELS = {
    "weights": "Weights",
    "activation_peak": "Activation peak",
    "cuda_graphs": "CUDA graphs",
    "non_torch": "CUDA and libraries",
    "attention_cache": "Attention cache",
    "recurrent_state": "Recurrent state",
    "free": "Left free",
}
_WIDTH = 100


def dtype_words(name: str) -> str:
    """`BF16` or `FP8`. A longer name stays as vLLM spells it."""
    short = short_dtype(name)
    return short if "_" in short or "-" in short else short.upper()


def plain_words(setup: Setup) -> str:
    """What this set-up calls unquantized: BF16, or FP16 on a card without it."""
    return dtype_words(variant_of(setup).plain)


def precision_words(plan: Plan) -> str:
    """Weights dtype and KV dtype, which readers confuse unless both are shown."""
    variant = variant_of(plan.setup)
    named = plan.setup.flags.quantization if variant.weights == "auto" else None
    weights, kv = dtype_words(named or variant.weights), dtype_words(variant.kv)
    return f"{weights} weights and {kv} cache ({variant.name})"


def longest_words(plan: Plan) -> str:
    if tokens := plan.longest_context():
        return f"The longest context that fits is {tokens:,} tokens."
    return "With these flags, no context length is predicted to start."


def plan_lines(plan: Plan) -> list[str]:
    setup = plan.setup
    estimated = ", estimated" * setup.gpu.memory_estimated
    lines = [
        *textwrap.wrap(plan.headline, _WIDTH),
        "",
        f"Predicted for vLLM {setup.version}: {precision_words(plan)}, {plan.settings.backend}.",
        f"On each GPU ({setup.gpu.memory_gib:.2f} GiB{estimated}):",
        *(
            f"  {PART_LABELS[part]:20}{gib:8.2f} GiB"
            for part, gib in plan.breakdown_gib.items()
            if gib or part != "recurrent_state"
        ),
        f"The cache holds {plan.kv_tokens:,} tokens, at {plan.kv_bytes_per_token:,} bytes a token. "
        f"{longest_words(plan)}",
    ]
    shown, folded = split_caveats(plan)
    for title, items in (("Warnings", shown), ("Changes that fit", plan.suggestions)):
        if items:
            lines += ["", f"{title}:"]
        for item in items:
            lines += textwrap.wrap(
                item.text,
                _WIDTH,
                initial_indent="  - ",
                subsequent_indent="    ",
                break_on_hyphens=False,
            )
    if plan.verdict == "fails" and not plan.suggestions:
        lines += ["", plan.dead_end]
    if folded:
        lines += ["", f"--json adds {counted(len(folded), 'note')} on how this was estimated."]
    return [*lines, "", plan.command]


def startup_lines(result: "LogFacts") -> list[str]:
    """An imported log, from the dictionary that `import_log` returns."""
    named = (result["model"], result["vllm_version"], result["gpu"])
    model, version, gpu = (name or "unknown" for name in named)
    kv_dtype = result["resolved_kv_cache_dtype"] or "unknown"
    lines = [f"Start-up log of {model}: vLLM {version}, GPU {gpu}, KV dtype {kv_dtype}."]
    if result["failure"]:
        lines += ["", f"It failed. {result['failure']}", result["remedy"] or ""]
    if result["comparison"]:
        lines += ["", f"{'':26}{'predicted':>12}{'logged':>12}"]
        for row in result["comparison"]:
            digits = 0 if isinstance(row["actual"], int) else 2
            figures = f"{row['predicted']:12,.{digits}f}{row['actual']:12,.{digits}f}"
            lines.append(f"{row['component']:26}{figures}")
    else:
        logged = ("weights_gib", "kv_pool_gib", "kv_tokens", "max_concurrency")
        lines += [
            f"  {name}: {value:,}" for name in logged if (value := result.get(name)) is not None
        ]
    if result["suggestions"]:
        changes = [f"  - {text}" for text in result["suggestions"]]
        lines += ["", "Changes that the planner says will fit:", *changes, ""]
        lines.append(result["command"] or "")
    return [*lines, *result["notes"]]
