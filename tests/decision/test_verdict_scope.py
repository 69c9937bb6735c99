"""A verdict holds for the kernels that it ran on."""

import pytest

from workbench.api.memory import make_setup
from workbench.core.load import Load
from workbench.core.model_id import ModelId
from workbench.decision.verdicts import quality_by_variant
from workbench.performance.predict.comparison import compare_pairs

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
EMULATED = {"origin": "emulated", "backend": "emulation in float32", "device": "A CPU"}


def row(verdict="within_margin", **changes):
    return {
        **{"experiment_id": "x", "model": LLAMA, "served_model": LLAMA, "baseline": "bf16/bf16"},
        **{"variant": "bf16/fp8", "verdict": verdict, "origin": "measured"},
        **{"engine_version": "0.35.0", "backend": "FLASH_ATTN", "context_tokens": 2000},
        **{"device": "NVIDIA H100 80GB HBM3", "replay_only": False},
    } | changes


def found(rows, gpu="H100", **flags):
    """The verdict that counts, and the kinds of its gaps."""
    setup = make_setup(LLAMA, gpu, vllm_version="0.35.0", **flags)
    comparison = compare_pairs(setup, Load(input_len=1000, output_len=200, concurrency=8))
    for quality in quality_by_variant(comparison, ModelId.parse(LLAMA), rows).values():
        return quality, [gap.key.partition(".")[2] for gap in quality.untested(comparison)]
    return None, []


@pytest.mark.parametrize(
    ("changes", "gpu", "gaps"),
    [
        ({}, "H100", []),
        ({}, "H200", []),
        ({"backend": "TRITON_ATTN"}, "H100", ["backend"]),
        ({"backend": "CPU_ATTN", "device": "A CPU"}, "H100", ["backend"]),
        ({"engine_version": "0.30.0"}, "H100", ["release"]),
        ({"backend": "FLASHINFER", "device": "A100"}, "RTX 4090", []),
        ({"backend": "FLASHINFER", "device": "A100"}, "B200", ["arithmetic"]),
        ({"variant": "fp8/bf16", "device": "A100"}, "H100", ["arithmetic"]),
        ({"variant": "fp8/bf16"} | EMULATED, "A100", ["arithmetic"]),
        ({"variant": "fp8/fp8"} | EMULATED, "H100", []),
    ],
)
def test_elsewhere_a_pass_is_a_hint_and_a_failure_rules_nothing_out(changes, gpu, gaps):
    assert found([row(**changes)], gpu)[1] == gaps
    failure, _ = found([row("degraded", **changes)], gpu)
    assert (failure is None) == bool(gaps)


def test_pinning_the_tested_backend_brings_a_pass_into_scope():
    rows = [row(variant="bf16/fp8,backend=TRITON_ATTN", backend="TRITON_ATTN")]
    assert found(rows)[0].backend == "TRITON_ATTN"
    assert found(rows, attention_backend="TRITON_ATTN")[1] == []


def test_a_backend_that_also_failed_is_not_offered():
    assert found([row(backend="TRITON_ATTN"), row("degraded", backend="TRITON_ATTN")])[0] is None
    assert found([row(), row("degraded", backend="TRITON_ATTN")])[0].verdict == "within_margin"


def test_what_a_running_server_did_not_say_is_named():
    quality, gaps = found([row(backend=None, device=None)])
    assert not gaps and "attention backend and GPU" in quality.assumed[0].text
    assert not found([row()])[0].assumed
