"""The simulated scheduler makes the same steps as vLLM's own."""

import itertools
import json
import os
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from workbench.core.load import Load
from workbench.performance.predict import traffic
from workbench.performance.predict.scheduler import Limits, Request
from workbench.performance.predict.simulation import Server, Simulation
from workbench.performance.traces.strands import Row, trace_of

pytestmark = pytest.mark.slow

ROOMY = {"budget": 512, "seats": 64, "blocks": 4000, "clients": 12, "caching": True}
SINGLE = Load(300, 150, length_cv=0.7)
TALK = Load(260, 40, length_cv=0.7, turns=5, turn_len=60, shared_len=170)


def branching(seed):
    """As in a trace: each prompt goes on from some part of an earlier one."""
    draw, prompts, rows = random.Random(seed), [[0]], []
    for number in range(150):
        earlier = draw.choice(prompts[-30:])
        keys = earlier[: draw.randint(1, 14)] + [(number, n) for n in range(draw.randint(1, 4))]
        prompts.append(keys)
        ends = [40 * (n + 1) for n in range(len(keys))]
        rows.append(Row(0, ends[-1] + draw.randint(1, 39), draw.randint(1, 60), keys, ends))
    return [[each] for each in trace_of("made up", rows).calls]


LOADS = {
    "chunks": (SINGLE, {"caching": False}),
    "few seats": (SINGLE, {"seats": 5}),
    "preemption": (SINGLE, {"blocks": 200, "caching": False}),
    "preemption with cached blocks": (SINGLE, {"blocks": 200}),
    "shared prefix": (replace(SINGLE, prefix_share=0.4), {}),
    "warm conversations": (TALK, {}),
    "conversations that outgrow the pool": (TALK, {"blocks": 230, "seats": 3}),
    "preemption among conversations": (TALK, {"blocks": 150}),
    "a trace that outgrows the pool": (None, {"blocks": 200, "clients": 3}),
    "preemption in a trace": (None, {"blocks": 90}),
}
CASES = {
    f"{name}, {'asynchronous' if asynchronous else 'in turn'}": ROOMY
    | changes
    | {
        "asynchronous": asynchronous,
        "conversations": traffic.conversations(load, 40, seed) if load else branching(seed),
    }
    for seed, (name, (load, changes)) in enumerate(LOADS.items())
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
def test_every_step_and_every_hit_is_the_same(real, name):
    case = CASES[name]
    limits = Limits(case["budget"], case["seats"], case["blocks"], 16, 1, 1, case["caching"])
    sent = [[Request(e.prompt, e.output, e.text) for e in each] for each in case["conversations"]]
    for turns in sent:
        for request, following in itertools.pairwise(turns):
            request.next_turn = following
    server = Server(limits, lambda *batch: 1.0, case["asynchronous"])
    run = Simulation(server, [turns[0] for turns in sent], case["clients"]).run()
    assert sorted(each.hit_tokens for turns in sent for each in turns) == real[name]["hits"]
    steps = [
        each.decoding + each.prefill_tokens for each in run.stretches for _ in range(each.steps)
    ]
    assert steps == real[name]["steps"]
    assert run.scheduler.preemptions == real[name]["preemptions"]
    assert (run.scheduler.preemptions > 0) == name.startswith("preemption")
    assert len(run.stretches) < len(steps)
