"""vLLM's HTTP interface."""

import os
import secrets
from functools import cached_property
from typing import Any

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from workbench.engines.spec import API_KEY_VARIABLE
from workbench.errors import InputError, WorkbenchError
from workbench.scores import Scores

# A model's generation config would fill in whatever is left out.
GREEDY = {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_TIMEOUT = httpx.Timeout(3600, connect=10)


def auth_headers() -> dict[str, str]:
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        # httpx would refuse it with a message that quotes it.
        raise InputError(f"{API_KEY_VARIABLE} holds characters that a header cannot carry.")
    return {"Authorization": f"Bearer {key}"} if key else {}


class Client:
    def __init__(self, url: str) -> None:
        self.url = url
        # A proxy in the environment must not get this machine's own traffic.
        self.uses_proxy_settings = httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(
            base_url=url,
            headers=auth_headers(),
            timeout=_TIMEOUT,
            trust_env=self.uses_proxy_settings,
        )

    def close(self) -> None:
        self._http.close()

    def healthy(self) -> bool:
        try:
            return self._http.get("/health", timeout=2).is_success
        except httpx.TransportError:
            return False

    @cached_property
    def served(self) -> dict[str, Any]:
        """The server's entry for its base model: `id`, `root` and `max_model_len`."""
        try:
            return dict(self.ask("/v1/models")["data"][0])
        except (KeyError, IndexError, TypeError):
            raise WorkbenchError(f"{self.url} lists no model. Is it a vLLM server?") from None

    def version(self) -> str | None:
        """None behind a gateway that hides it."""
        try:
            return str(self.ask("/version")["version"])
        except (WorkbenchError, KeyError):
            return None

    def metrics(self) -> list[Sample]:
        """Empty when the server does not publish them."""
        try:
            families = list(text_string_to_metric_families(self._send("/metrics").text))
        except (WorkbenchError, ValueError):
            return []
        return [sample for family in families for sample in family.samples]

    def cache_config(self) -> dict[str, str]:
        return next((s.labels for s in self.metrics() if s.name == "vllm:cache_config_info"), {})

    def generate(self, prompt: list[int], max_tokens: int, top_k: int) -> Scores:
        choice = self._complete(
            prompt,
            max_tokens=max_tokens,
            logprobs=top_k,
            return_token_ids=True,
            return_tokens_as_token_ids=True,
        )
        try:
            token_ids = choice["token_ids"]
            positions = [
                {int(key.removeprefix("token_id:")): logprob for key, logprob in top.items()}
                for top in choice["logprobs"]["top_logprobs"]
            ]
            # The sampled token wins a tie, because the server chose it.
            return _scores(token_ids, positions, top_k, choice["finish_reason"], token_ids)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise self._lacks("token ids and their top logprobs") from None

    def replay(self, prompt: list[int], token_ids: list[int], top_k: int) -> Scores:
        choice = self._complete(prompt + token_ids, max_tokens=1, prompt_logprobs=top_k)
        try:
            positions = [
                {int(key): entry["logprob"] for key, entry in top.items()}
                for top in choice["prompt_logprobs"][len(prompt) :]
            ]
            return _scores(token_ids, positions, top_k, None, [None] * len(token_ids))
        except (KeyError, TypeError, ValueError, AttributeError):
            raise self._lacks("prompt logprobs") from None

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Any:
        reply = self._send(path, body)
        try:
            return reply.json()
        except ValueError:
            raise WorkbenchError(f"{self.url}{path} did not answer in JSON. Is it vLLM?") from None

    def _complete(self, prompt: list[int], **options: Any) -> Any:
        # A fresh salt keeps the prefix cache from answering with another request's arithmetic.
        body = {"model": self.served["id"], "prompt": prompt, "cache_salt": secrets.token_hex(16)}
        reply = self.ask("/v1/completions", body | GREEDY | options)
        return (reply.get("choices") or [{}])[0]

    def _send(self, path: str, body: dict[str, Any] | None = None) -> httpx.Response:
        try:
            reply = self._http.post(path, json=body) if body else self._http.get(path, timeout=30)
        except httpx.TransportError as problem:
            raise WorkbenchError(f"No answer from {self.url}: {problem}") from None
        if reply.status_code in (401, 403):
            raise InputError(f"{self.url} refused the API key. Set it in {API_KEY_VARIABLE}.")
        if not reply.is_success:
            kind = InputError if reply.status_code == 400 else WorkbenchError
            raise kind(f"{self.url}{path} answered {reply.status_code}: {_error_text(reply)}")
        return reply

    def _lacks(self, what: str) -> WorkbenchError:
        # vLLM accepts fields that it does not know, so silence is the only sign.
        return WorkbenchError(f"{self.url} did not return {what}. It needs vLLM 0.11 or later.")


def _error_text(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return reply.text[:300]


def _scores(
    token_ids: list[int],
    positions: list[dict[int, float]],
    top_k: int,
    finish_reason: str | None,
    tie_winners: list[Any],
) -> Scores:
    width = min(top_k, *map(len, positions))
    ranked = [
        sorted(top.items(), key=lambda item: (-item[1], item[0] != winner, item[0]))[:width]
        for top, winner in zip(positions, tie_winners, strict=True)
    ]
    return Scores(
        token_ids,
        np.array([top[i] for top, i in zip(positions, token_ids, strict=True)], np.float32),
        np.array([[token_id for token_id, _ in top] for top in ranked], np.int32),
        np.array([[logprob for _, logprob in top] for top in ranked], np.float32),
        finish_reason,
    )
