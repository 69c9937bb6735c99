"""Every documented name, column, flag and key is still there, with the same kind of value."""

import pandas as pd
import pytest

from tests.released import surface
from tests.released.shapes import shape

SLOW = (surface.json_keys, surface.json_keys_of_jobs)
PARTS = [pytest.param(part, marks=[pytest.mark.slow] * (part in SLOW)) for part in surface.PARTS]


@pytest.mark.parametrize("part", PARTS)
def test_nothing_that_was_released_is_gone(part, home):
    released = surface.kept(part)
    assert released
    gone = sorted(released - set(part(home)))
    assert not gone, "\n".join(gone)


def test_a_shape_allows_additions_but_no_removal_or_change_of_kind():
    def lines(note, **columns):
        return set(shape("result", {"notes": [note], "table": pd.DataFrame(columns)}))

    released = lines({"text": "a", "cause": None}, kl=[0.1])
    assert released <= lines({"text": "b", "cause": "c", "code": 1}, kl=[2], flips=[3])
    assert released - lines({"words": "a", "cause": None}, kl=[0.1])
    assert released - lines({"text": 1, "cause": None}, kl=[0.1])
    assert released - lines({"text": "a", "cause": None}, kl_nats=[0.1])
