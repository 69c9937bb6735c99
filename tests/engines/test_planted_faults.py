"""Every planted fault is caught by the strict gate, and every sound twin gets through it."""

import pytest

import workbench
from tests.engines.planted import FAULTS, REPLY_TOKENS, TOP_K
from tests.engines.toy_server import compare
from tests.support import ROOT

IN_THE_MANUAL = {"degraded": "Fails", "inconclusive": "No pass"}


def judged(servers, **options):
    result = compare(*servers, **{"max_tokens": REPLY_TOKENS, "top_k": TOP_K} | options)
    workbench.delete_experiment("toy")
    return result.run_rows[1], result.passes(fail_unless_within_margin=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught_and_its_twin_passes(name):
    fault = FAULTS[name]
    run, passes = judged(fault.broken(), **fault.options)
    assert (run["verdict"], passes) == (fault.verdict, False), run["verdict_reason"]
    assert fault.words in run["verdict_reason"]
    twin, passes = judged(fault.sound(), **fault.options | fault.sound_options)
    assert passes, twin["verdict_reason"]


def test_the_manual_lists_every_fault():
    rows = [line.split("|") for line in (ROOT / "docs/accuracy.md").read_text("utf-8").splitlines()]
    listed = {row[1].strip(): row[2].strip() for row in rows if len(row) == 4}
    assert {name: listed.get(name) for name in FAULTS} == {
        name: IN_THE_MANUAL[fault.verdict] for name, fault in FAULTS.items()
    }
