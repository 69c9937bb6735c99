"""The HTTP client and attached servers, against replies recorded from vLLM 0.32 on a CPU."""

import json

import pytest

from tests.engines.recording import recorded_replies, request_key, run_attached, serving
from workbench import catalog
from workbench.core.errors import InputError, WorkbenchError

REPLIES = recorded_replies()


def play_back(path, body, headers):
    return 200, REPLIES[request_key(path, body)]


def test_an_experiment_on_attached_servers(monkeypatch, home):
    monkeypatch.setenv("VLLM_API_KEY", "a-secret-key")
    seen = []

    def answer(path, body, headers):
        if not headers["Authorization"]:
            return 401, ""
        seen.append((path, body, headers["Authorization"]))
        return play_back(path, body, headers)

    with serving(answer) as first, serving(answer) as second:
        result = run_attached([first, second + "/v1/"])
    baseline, variant = result.run_rows
    assert (variant["origin"], variant["kl_method"]) == ("measured", "lower_bound")
    assert (variant["settings_verified"], variant["resolved_kv_dtype"]) == (False, "bf16")
    assert variant["engine_version"].startswith("0.32.0")
    assert "declared and not verified" in result.scope(variant)
    # Both stand-ins play one BF16 server, and the second is declared as FP8.
    assert "declared as bf16/fp8" in variant["warnings"][0]
    assert "FP8 was not in force" in variant["verdict_reason"]
    assert variant["mean_kl_nats"] == baseline["mean_kl_nats"] < 0.01
    assert len(result.tokens_of(variant)) == sum(map(len, result.outputs_of(baseline)["token_ids"]))

    completions = [body for path, body, _ in seen if path == "/v1/completions"]
    assert all(isinstance(body["prompt"][0], int) for body in completions)
    assert {(body["temperature"], body["repetition_penalty"]) for body in completions} == {(0, 1)}
    # Only the candidate's two prompts are sent again, twice each, to be found in the cache.
    assert len({body["cache_salt"] for body in completions}) == len(completions) - 4
    assert {key for _, _, key in seen} == {"Bearer a-secret-key"}
    assert not any(
        b"a-secret-key" in path.read_bytes() for path in home.rglob("*") if path.is_file()
    )


def test_latent_attention_is_scored_from_decoded_tokens():
    def never_replayed(path, body, headers):
        assert "prompt_logprobs" not in (body or {})
        return play_back(path, body, headers)

    def latent(engine):
        engine.model = catalog.load_model("DeepSeek-V2-Lite")

    with serving(never_replayed) as first, serving(never_replayed) as second:
        result = run_attached([first, second], adjust=latent)
    assert set(result.runs["scored_by"]) == {"decode"}
    assert any("would under-report" in warning for warning in result.warnings)
    assert result.runs["top1_agreement"].tolist() == [1, 1]


def test_one_server_cannot_be_two_variants_but_can_be_a_control():
    with serving(play_back) as url:
        with pytest.raises(InputError, match="the same server"):
            run_attached([url, url])
        assert len(run_attached([url, url], ["bf16/bf16"] * 2).runs) == 2


@pytest.mark.parametrize("field", ["token_ids", "prompt_logprobs"])
def test_a_server_that_ignores_a_field_is_found_out(field):
    def without(path, body, headers):
        status, text = play_back(path, body, headers)
        if path == "/v1/completions":
            reply = json.loads(text)
            reply["choices"][0][field] = None
            text = json.dumps(reply)
        return status, text

    with serving(without) as url, pytest.raises(WorkbenchError, match="did not return"):
        run_attached([url], ["bf16/bf16"])


@pytest.mark.parametrize(
    ("status", "text", "words"),
    [(401, "", "VLLM_API_KEY"), (200, "<html>", "Is it vLLM"), (503, "busy", "answered 503: busy")],
)
def test_other_answers_name_their_cause(status, text, words, monkeypatch):
    monkeypatch.setattr("workbench.engines.vllm.transport.FIRST_WAIT_S", 0)
    refused = pytest.raises(WorkbenchError, match=words)
    with serving(lambda *request: (status, text)) as url, refused:
        run_attached([url], ["bf16/bf16"])
    with pytest.raises(WorkbenchError, match="No answer from"):
        run_attached([url], ["bf16/bf16"])
