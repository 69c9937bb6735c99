"""What the known faults and the published scores add to the CPU time of `recommend`."""

import statistics
import subprocess
import sys

import pytest

# Each run is a fresh process, as a command is, so that reading the tables counts. Imports do not.
PROGRAM = """
import gc, time
import workbench.api.advice
from workbench.decision import evidence
from workbench.memory import faults

# As in timeit: a collection of the whole heap is charged to whichever call it falls in.
gc.disable()
spent_s, depth = 0, 0

def timed(function):
    def call(*args, **keywords):
        global spent_s, depth
        depth, start_s = depth + 1, time.process_time()
        try:
            return function(*args, **keywords)
        finally:
            depth -= 1
            spent_s += (time.process_time() - start_s) * (depth == 0)
    return call

from workbench.memory import start, suggest
for module in (evidence, start, suggest):
    module.findings = timed(faults.findings)
for name in ("__init__", "published", "faults_under"):
    setattr(evidence.Evidence, name, timed(getattr(evidence.Evidence, name)))
start_s = time.process_time()
workbench.recommend({model!r}, "H100", input_len=4000, output_len=500, concurrency=64).to_dict()
print(spent_s, time.process_time() - start_s, time.process_time())
"""


@pytest.mark.benchmark
@pytest.mark.parametrize("model", ["Llama-3.1-8B-Instruct", "Qwen2.5-7B-Instruct", "Qwen3-30B-A3B"])
def test_the_evidence_adds_under_a_tenth_to_recommend(model):
    command = [sys.executable, "-c", PROGRAM.format(model=model)]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(3)]
    own_s, call_s, whole_s = (statistics.median(map(float, e)) for e in zip(*runs, strict=True))
    print(f"\n{model}: evidence {own_s:.3f} s, the call {call_s:.3f} s, in all {whole_s:.3f} s")
    assert 0 < own_s < (call_s - own_s) / 10
