import pytest

from tests.released.plans import differences, recorded


# The step shares no factor with the counts of GPUs and settings, so the sample meets them all.
@pytest.mark.parametrize("step", [41, pytest.param(1, marks=pytest.mark.slow)])
def test_only_the_named_plans_differ_from_those_released(step):
    sample = dict(list(recorded().items())[::step])
    assert len(sample) > 50
    unexpected = [row[:4] for row in differences(sample) if not row[4]]
    assert not unexpected[:5], "`python -m tests.released.plans` shows them all"
