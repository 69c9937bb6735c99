"""vLLM's HTTP interface."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from workbench.core.chat import Call, ChatRequest, Reply
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.model_id import ModelId
from workbench.core.outside_text import quoted
from workbench.core.scores import Scores
from workbench.engines.vllm.transport import Transport

# A model's generation config would fill in whatever is left out.
GREEDY = {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_WHOLE_VOCABULARY = {"top_p": 1, "top_k": -1, "min_p": 0}
# vLLM writes this for minus infinity, and on some routes for NaN.
_FLOOR_NATS = -9999.0
# Python's words when a reply holds NaN. vLLM then answers with an error in its place.
_NAN_IN_REPLY = "not JSON compliant"

# One position's logprobs by token id. A broken server may give None for any of them.
Position = dict[int, float | None]


@dataclass(frozen=True)
class Decoding:
    """How one request is decoded. Without a seed it is greedy."""

    temperature: float = 0
    seed: int | None = None
    # Requests with one salt share the prefix cache. Without one, a request shares with none.
    cache_salt: str | None = None

    @property
    def fields(self) -> dict[str, Any]:
        # A fresh salt keeps the prefix cache from answering with another request's arithmetic.
        fields = GREEDY | {"cache_salt": self.cache_salt or secrets.token_hex(16)}
        if self.seed is None:
            return fields
        return fields | _WHOLE_VOCABULARY | {"temperature": self.temperature, "seed": self.seed}


_ALONE = Decoding()


class Client:
    def __init__(self, url: str, model: str | None = None) -> None:
        """`model` chooses among the models that a gateway lists."""
        self.url = url
        self._model = model
        self._transport = Transport(url)
        self.uses_proxy_settings = self._transport.uses_proxy_settings
        self.ask = self._transport.json
        self.events = self._transport.events

    def close(self) -> None:
        self._transport.close()

    def healthy(self) -> bool:
        try:
            return self._transport.send("/health", total_s=2).is_success
        except WorkbenchError:
            return False

    @cached_property
    def served(self) -> dict[str, Any]:
        """The server's entry for our model: `id`, `root` and `max_model_len`."""
        try:
            entries = [entry | {"id": entry["id"]} for entry in self.ask("/v1/models")["data"]]
        except (KeyError, TypeError):
            entries = []
        if not entries:
            raise WorkbenchError(f"{self.url} lists no model. Is it a vLLM server?")
        return _choose(entries, self._model, self.url)

    @property
    def served_model(self) -> str:
        """What was loaded, which `--served-model-name` does not change."""
        return quoted(_loaded(self.served))

    def version(self) -> str | None:
        """None behind a gateway that hides it."""
        try:
            return quoted(str(self.ask("/version")["version"]), 100)
        except (WorkbenchError, KeyError, TypeError):
            return None

    def metrics(self) -> list[Sample]:
        """Empty when the server does not publish them. It never waits, as timings sample it."""
        try:
            families = list(text_string_to_metric_families(self._transport.send("/metrics").text))
        except (WorkbenchError, ValueError):
            return []
        return [sample for family in families for sample in family.samples]

    def cache_config(self) -> dict[str, str]:
        return next((s.labels for s in self.metrics() if s.name == "vllm:cache_config_info"), {})

    def generate(
        self, prompt: list[int], max_tokens: int, top_k: int, decoding: Decoding = _ALONE
    ) -> Scores:
        """A server that writes nothing gives scores without tokens."""
        options = decoding.fields | {"max_tokens": max_tokens, "return_token_ids": True}
        choice = self._scored(prompt, **options, logprobs=top_k, return_tokens_as_token_ids=True)
        try:
            if choice is None:
                return Scores.unscored(self._complete(prompt, **options)["token_ids"], top_k)
            token_ids = choice.get("token_ids")
            if not choice or token_ids == [] or (not token_ids and choice.get("text") == ""):
                return Scores.unscored([], top_k)
            positions = [
                {int(key.removeprefix("token_id:")): value for key, value in (top or {}).items()}
                for top in choice["logprobs"]["top_logprobs"]
            ]
            return _scores(choice["token_ids"], positions, top_k, choice["finish_reason"])
        except (KeyError, TypeError, ValueError, AttributeError):
            raise self._lacks("token ids and their top logprobs") from None

    def replay(
        self, prompt: list[int], token_ids: list[int], top_k: int, decoding: Decoding = _ALONE
    ) -> Scores:
        """For prompt logprobs vLLM never reads the prefix cache, but it does fill it."""
        choice = self._scored(
            prompt + token_ids, **decoding.fields, max_tokens=1, prompt_logprobs=top_k
        )
        if not choice or choice.get("prompt_logprobs") == []:
            return Scores.unscored(token_ids, top_k)
        try:
            positions = [
                {int(key): entry["logprob"] for key, entry in (top or {}).items()}
                for top in choice["prompt_logprobs"][len(prompt) :]
            ]
            return _scores(token_ids, positions, top_k, finish_reason=None)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise self._lacks("prompt logprobs") from None

    def chat(self, request: ChatRequest, max_tokens: int, decoding: Decoding = _ALONE) -> Reply:
        body = {"model": self.served["id"], "max_tokens": max_tokens, "tool_choice": "auto"}
        answer = self.ask("/v1/chat/completions", body | dict(request) | decoding.fields)
        try:
            choice = answer["choices"][0]
            functions = [call["function"] for call in choice["message"].get("tool_calls") or []]
            calls: list[Call] = [
                {"name": f["name"], "arguments": f["arguments"]} for f in functions
            ]
            content, finish_reason = choice["message"].get("content") or "", choice["finish_reason"]
            # vLLM may report `tool_calls` for a reply that the limit cut off.
            used_tokens = (answer.get("usage") or {}).get("completion_tokens") or 0
        except (LookupError, TypeError, AttributeError):
            raise self._lacks("a chat completion") from None
        finish_reason = "length" if used_tokens >= max_tokens else finish_reason
        return {"content": str(content), "calls": calls, "finish_reason": finish_reason}

    def _scored(self, prompt: list[int], **options: Any) -> dict[str, Any] | None:
        """None when the server could not send its logprobs, as they were not finite."""
        try:
            return self._complete(prompt, **options)
        except WorkbenchError as problem:
            if _NAN_IN_REPLY in str(problem):
                return None
            raise

    def _complete(self, prompt: list[int], **options: Any) -> dict[str, Any]:
        body = {"model": self.served["id"], "prompt": prompt}
        match self.ask("/v1/completions", body | options):
            case {"choices": [dict() as choice, *_]}:
                return choice
            case {"choices": []}:
                return {}
            case other:
                raise WorkbenchError(f"{self.url} sent no completion, but {quoted(str(other))}")

    def _lacks(self, what: str) -> WorkbenchError:
        # vLLM accepts fields that it does not know, so silence is the only sign.
        return WorkbenchError(
            f"{self.url} did not return {what}. Either a gateway drops these fields, or the server "
            "is not vLLM 0.11 or later."
        )


def _loaded(entry: dict[str, Any]) -> str:
    return str(entry.get("root") or entry["id"])


def _choose(entries: list[dict[str, Any]], model: str | None, url: str) -> dict[str, Any]:
    """The entry that is called `model`, else the one with its weights, else the only model."""
    wanted = ModelId.parse(model or "")
    for entry in entries:
        if entry["id"] == model:
            return entry
    for same in (wanted.same_checkpoint, wanted.same_tuning):
        for entry in entries:
            if any(same(ModelId.parse(str(name))) for name in (entry["id"], _loaded(entry))):
                return entry
    # An adapter names its parent, and each alias of a model has an entry.
    bases = [entry for entry in entries if not entry.get("parent")] or entries
    if model is None or len(set(map(_loaded, bases))) == 1:
        return bases[0]
    listed = quoted(", ".join(str(entry["id"]) for entry in bases), 1000)
    raise InputError(f"{url} does not list {model}. Give one of its models instead: {listed}.")


def _scores(
    token_ids: list[int], positions: Sequence[Position], top_k: int, finish_reason: str | None
) -> Scores:
    """A position that is not a distribution keeps NaN, which the verdict counts as damage."""
    usable = {
        index: top
        for index, (_, position) in enumerate(zip(token_ids, positions, strict=True))
        if (top := _finite(position))
    }
    width = min([top_k, *map(len, usable.values())])
    scores = Scores.unscored(token_ids, width)
    logprobs = scores.logprobs.copy()
    for index, top in usable.items():
        # A sampled token wins a tie, because the server chose it.
        winner = token_ids[index] if finish_reason else None
        ranked = sorted(top.items(), key=lambda item: (-item[1], item[0] != winner, item[0]))
        scores.top_ids[index], scores.top_logprobs[index] = zip(*ranked[:width], strict=True)
        logprobs[index] = top[token_ids[index]]
    return Scores(token_ids, logprobs, scores.top_ids, scores.top_logprobs, finish_reason)


def _finite(position: Position) -> dict[int, float]:
    """Empty unless every logprob is a number, and some token is possible."""
    top = {key: value for key, value in position.items() if value is not None}
    whole = len(top) == len(position) and all(map(math.isfinite, top.values()))
    return top if whole and max(top.values(), default=_FLOOR_NATS) > _FLOOR_NATS else {}
