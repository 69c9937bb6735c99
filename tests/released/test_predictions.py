import pytest

from tests.released.predictions import differences, recorded


# The step shares no factor with the counts of GPUs and settings, so the sample meets them all.
@pytest.mark.parametrize("step", [41, pytest.param(1, marks=pytest.mark.slow)])
def test_only_the_named_plans_and_predictions_differ_from_those_released(step):
    sample = dict(list(recorded().items())[::step])
    assert {case.split()[0] for case in sample} == {"plan", "speed", "recommend", "cost"}
    unexpected = [row[:4] for row in differences(sample) if not row[4]]
    assert not unexpected[:5], "`python -m tests.released.predictions` shows them all"
