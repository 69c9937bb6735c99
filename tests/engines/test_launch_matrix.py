"""On each common card, our exact command passes official vLLM's checks, or we refuse it first."""

import json
import os
import subprocess
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import pytest

from tests.engines.machines import NO_NVCC, OLD_NVCC, QUALITY, TIMING, host, launcher
from tests.support import ROOT
from workbench import catalog
from workbench.core.variants import Variant, precision_pairs
from workbench.engines.vllm.objections import objections
from workbench.engines.vllm.server import Launch, fit_together

pytestmark = pytest.mark.slow
CARDS = ("T4", "A100 80GB", "RTX 3090", "L4", "RTX 4090", "RTX 5090", "H100", "B200")
TOOLKITS = {"good": {}, "none": NO_NVCC, "old": OLD_NVCC}
# As in launch_oracle.py.
CONTEXT_GIB = 0.55
# The smaller Gemma 3 models have wider heads, which change the backend.
WIDE_GEMMA = str(ROOT / "tests/fixtures/made-up-gemma-3.json")
# What vLLM's selector is told of each model, stated apart from the catalogue.
MODELS = {
    "Qwen/Qwen3-0.6B": {"type": "qwen3", "head_size": 128},
    "Qwen/Qwen3-8B": {"type": "qwen3", "head_size": 128},
    "Qwen/Qwen3-32B": {"type": "qwen3", "head_size": 128},
    "Qwen/Qwen3-30B-A3B-FP8": {"type": "qwen3_moe", "head_size": 128},
    "Qwen/Qwen3.6-27B": {"type": "qwen3_5", "head_size": 256},
    "meta-llama/Llama-3.1-8B-Instruct": {"type": "llama", "head_size": 128},
    "HuggingFaceTB/SmolLM2-135M-Instruct": {"type": "llama", "head_size": 64},
    "google/gemma-2-9b": {"type": "gemma2", "head_size": 256, "windows": True},
    "google/gemma-3-27b-it": {"type": "gemma3", "head_size": 128, "windows": True, "images": True},
    WIDE_GEMMA: {"type": "gemma3", "head_size": 256, "windows": True, "images": True},
    "openai/gpt-oss-20b": {
        "type": "gpt_oss",
        "head_size": 64,
        "windows": True,
        "sinks": True,
        "mxfp4": True,
    },
}


@dataclass
class Case:
    label: str
    model: str
    card: str
    toolkit: str
    others_gib: float
    variant: Variant
    launch: Launch
    expected_backend: str
    refusal: str | None
    group: int  # the variants of one experiment
    answer: dict | None = None
    # vLLM's answer for each backend that the refused launch could have named.
    alternatives: dict | None = None

    # Of the variants that are up when it starts, each with its CUDA context.
    earlier_gib: float = 0

    @property
    def nvcc(self):
        return self.toolkit == "good"

    def question(self, backend=None):
        gpu, launch = catalog.find_gpu(self.card), self.launch
        if backend:
            launch = replace(launch, flags=replace(launch.flags, attention_backend=backend))
        return {
            "words": launch.command(8123)[1:],
            "model": MODELS[self.model],
            "capability": divmod(round(gpu.compute_capability * 10), 10),
            "total_gib": gpu.memory_gib,
            "others_gib": self.others_gib + self.earlier_gib,
            "nvcc_on_path": self.toolkit != "none",
            "environment": launch.environment,
        }


def our_cases():
    machines = [("good", 0), ("none", 0), ("old", 2)]
    every = product(MODELS, CARDS, machines, (QUALITY, TIMING))
    for group, (model, card, (toolkit, others_gib), load) in enumerate(every):
        on = host(card, others_gib, **TOOLKITS[toolkit])
        plain = "bf16" if on.gpu.has_bf16 else "fp16"
        pairs = precision_pairs(plain, catalog.load_model(model).checkpoint_quantization)
        made = launcher(on, pairs, model)
        lines = objections(made, load)
        up = []
        for variant in made.spec.parsed_variants:
            launch = made.launch(variant, load)
            while not fit_together([*up, launch]):
                up.pop(0)
            backend = launch.flags.attention_backend or made.backends.default(launch.flags)
            refusal = next((x for x in lines if x.startswith(f"Variant {variant.name} ")), None)
            label = f"{model} {variant.name} on {card}, {toolkit=}, {others_gib=}, {load.top_k=}"
            machine = (card, toolkit, others_gib)
            case = Case(label, model, *machine, variant, launch, backend, refusal, group)
            case.earlier_gib = sum(each.share * on.gpu.memory_gib + CONTEXT_GIB for each in up)
            up += [launch] * (not refusal)
            yield case


def ask(python, questions):
    """In one process, since importing vLLM is what takes the time."""
    distinct = list(dict.fromkeys(map(json.dumps, questions)))
    done = subprocess.run(
        [python, Path(__file__).with_name("launch_oracle.py")],
        input=f"[{','.join(distinct)}]",
        env=os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_LOGGING_LEVEL": "ERROR"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    answers = dict(zip(distinct, json.loads(done.stdout.splitlines()[-1]), strict=True))
    return lambda question: answers[json.dumps(question)]


@pytest.fixture(scope="module")
def cases(official_vllm):
    made = list(our_cases())
    backends = ("FLASH_ATTN", "FLASHINFER", "TRITON_ATTN")
    refused = [case for case in made if case.refusal and "GiB" not in case.refusal]
    questions = [case.question() for case in made]
    questions += [case.question(backend) for case in refused for backend in backends]
    # The check of free memory must be able to fail, as it did for a cache sized from the total.
    fixed = next(case for case in made if case.launch.sizing.kv_cache_memory_bytes)
    crowded = fixed.question() | {"others_gib": 0.9 * catalog.find_gpu(fixed.card).memory_gib}
    # And vLLM must pick up the old toolkit where we do nothing about it.
    old = next(case for case in made if case.toolkit == "old" and not case.refusal)
    exposed = old.question() | {"environment": {}}
    answer_to = ask(official_vllm, [*questions, crowded, exposed])
    assert answer_to(exposed)["has_flashinfer"]
    assert "Free memory on device" in answer_to(crowded)["refusal"]
    for case in made:
        case.answer = answer_to(case.question())
    for case in refused:
        case.alternatives = {name: answer_to(case.question(name)) for name in backends}
    print(f"{len(made)} launches, of which {sum(bool(c.refusal) for c in made)} are refused")
    return made


def test_what_we_launch_passes_on_the_backend_that_we_expect(cases):
    launched = [case for case in cases if not case.refusal]
    assert {case.card for case in launched} == set(CARDS)
    assert {case.model for case in launched} == set(MODELS)
    wrong = [(c.label, c.answer) for c in launched if c.answer.get("backend") != c.expected_backend]
    assert wrong == []


def test_vllm_uses_flashinfer_only_with_a_toolkit_that_can_build_it(cases):
    launched = [case for case in cases if not case.refusal]
    found = {(case.toolkit, case.answer["has_flashinfer"]) for case in launched}
    assert found == {("good", True), ("none", False), ("old", False)}
    assert [c.label for c in launched if not c.nvcc and "FLASHINFER" in c.answer["backend"]] == []


def test_variants_start_beside_each_other_on_a_shared_card(cases):
    beside = [case for case in cases if case.earlier_gib and case.others_gib and not case.refusal]
    assert {case.card for case in beside} >= set(CARDS) - {"T4"}  # which has no FP8 cache
    assert all("backend" in case.answer for case in beside)


def test_a_comparison_runs_on_one_backend(cases):
    backends = {}
    for case in cases:
        if not case.refusal and case.launch.flags.enable_prefix_caching is False:
            backends.setdefault(case.group, set()).add(case.answer["backend"])
    assert backends and all(len(names) == 1 for names in backends.values())


def test_a_refusal_that_is_not_about_memory_is_vllms_too(cases):
    refused = [case for case in cases if case.alternatives]
    assert refused
    for case in refused:
        passing = {name for name, answer in case.alternatives.items() if "backend" in answer}
        for_nvcc = "nvcc" in case.refusal
        assert passing == ({"FLASHINFER"} if for_nvcc else set()), (case.label, case.refusal)
        assert not (for_nvcc and case.nvcc)


def test_a_refusal_for_memory_is_of_weights_that_all_but_fill_the_card(cases):
    short = [case for case in cases if case.refusal and "GiB" in case.refusal]
    assert short
    for case in short:
        model = catalog.load_model(case.model)
        bytes_each = {"mxfp4": 0.6}.get(model.checkpoint_quantization)
        bytes_each = bytes_each or (1 if case.variant.weights == "fp8" else 2)
        free_gib = catalog.find_gpu(case.card).memory_gib - case.others_gib
        assert model.parameters * bytes_each / 2**30 > 0.75 * free_gib, (case.label, case.refusal)


def test_the_main_job_starts_on_every_card_that_holds_it(cases):
    """Qwen3-8B with a BF16 and an FP8 cache. Only Ampere needs FlashInfer for it."""
    main = [c for c in cases if c.model == "Qwen/Qwen3-8B" and c.variant.name.startswith("bf16/")]
    refused = {(case.card, case.nvcc, case.variant.kv) for case in main if case.refusal}
    assert refused == {("A100 80GB", False, "fp8"), ("RTX 3090", False, "fp8")}
