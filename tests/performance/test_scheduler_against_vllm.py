"""The simulated scheduler makes the same steps as vLLM's own."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from workbench.core.load import Load
from workbench.performance.predict import traffic
from workbench.performance.predict.scheduler import Limits, Request
from workbench.performance.predict.simulation import Server, Simulation

pytestmark = pytest.mark.slow

ROOMY = {"budget": 512, "seats": 64, "blocks": 4000, "clients": 12, "caching": False, "shared": 0}
LOADS = {
    "chunks": ROOMY,
    "few seats": ROOMY | {"seats": 5},
    "preemption": ROOMY | {"blocks": 200},
    "preemption with cached blocks": ROOMY | {"blocks": 200, "caching": True},
    "shared prefix": ROOMY | {"caching": True, "shared": 160},
}
CASES = {
    f"{name}, {'asynchronous' if asynchronous else 'in turn'}": load
    | {
        "asynchronous": asynchronous,
        "lengths": [
            (prompt + load["shared"], output)
            for prompt, output in traffic.lengths(Load(300, 150, length_cv=0.7), 60, seed)
        ],
    }
    for seed, (name, load) in enumerate(LOADS.items())
    for asynchronous in (False, True)
}


@pytest.fixture(scope="module")
def real(official_vllm):
    done = subprocess.run(
        [official_vllm, Path(__file__).with_name("scheduler_oracle.py")],
        input=json.dumps(list(CASES.values())),
        env=os.environ | {"VLLM_TARGET_DEVICE": "cpu", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return dict(zip(CASES, json.loads(done.stdout.splitlines()[-1]), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_every_step_has_the_same_tokens(real, name):
    case = CASES[name]
    limits = Limits(case["budget"], case["seats"], case["blocks"], 16, 1, 1, case["caching"])
    requests = [Request(*lengths, shared=case["shared"]) for lengths in case["lengths"]]
    server = Server(limits, lambda *batch: 1.0, case["asynchronous"])
    run = Simulation(server, requests, case["clients"]).run()
    steps = [
        each.decoding + each.prefill_tokens for each in run.stretches for _ in range(each.steps)
    ]
    assert steps == real[name]["steps"]
    assert run.scheduler.preemptions == real[name]["preemptions"]
    assert (run.scheduler.preemptions > 0) == name.startswith("preemption")
    assert len(run.stretches) < len(steps)
