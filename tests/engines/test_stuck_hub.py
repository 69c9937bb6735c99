"""The launch checks, against a mock of the Hub on this machine."""

import pytest
from huggingface_hub import constants

from tests.catalog.test_hub import mock  # noqa: F401
from workbench.catalog import hub
from workbench.core.errors import InputError, WorkbenchError
from workbench.engines import download


@pytest.mark.parametrize(("status", "cause"), [(None, "did not answer"), (500, "HTTP 500")])
def test_a_hub_that_is_down_is_named_and_the_model_is_not_blamed(mock, monkeypatch, status, cause):  # noqa: F811
    assert constants.ENDPOINT.startswith("http://127.0.0.1:")
    mock.status = mock.others = status
    monkeypatch.setattr(hub, "FILE_WAIT_S", 0.5 if status is None else 5)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("asked"))
    with pytest.raises(WorkbenchError, match=cause) as raised:
        download.missing_bytes("some/model")
    assert not isinstance(raised.value, InputError)
