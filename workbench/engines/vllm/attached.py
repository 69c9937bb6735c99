"""Servers that are already running. Only their cache dtype can be confirmed."""

import contextlib
from functools import cached_property
from typing import Any

from workbench import catalog
from workbench.core.chat import ChatRequest, Message, Tool
from workbench.core.dtypes import find_dtype, short_dtype
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.model_id import ModelId, model_that_ran
from workbench.core.origin import Origin
from workbench.core.outside_text import quoted
from workbench.core.progress import Progress
from workbench.core.variants import Variant
from workbench.engines.base import Needs, Resolved
from workbench.engines.spec import EngineSpec
from workbench.engines.tokenizer import Run, Tokenizer
from workbench.engines.vllm.client import Client
from workbench.engines.vllm.session import VllmSession, prefix_caching_of, scoring_of

_PROBE_TEXT = "Tokenizers must agree: 12,345 토큰, naïve()."
# Goes between tokens that are decoded in one request. No start of it is also an end of it.
_DIVIDER = "<kv7q>"
_RUNS_IN_A_REQUEST = 1000
# vLLM refuses a request with tools unless it was started with a tool parser.
_PROBE_CHAT: ChatRequest = {
    "messages": [{"role": "user", "content": "Hello"}],
    "tools": [
        {
            "type": "function",
            "function": {"name": "wait", "parameters": {"type": "object", "properties": {}}},
        }
    ],
    "chat_template_kwargs": {},
}


class ServerTokenizer(Tokenizer):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client

    @cached_property
    def _templated(self) -> bool:
        try:
            self.encode_chat([{"role": "user", "content": "Hello"}])
        except InputError:
            return False
        return True

    @property
    def has_chat_template(self) -> bool:
        return self._templated

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        return self._tokenize(prompt=text, add_special_tokens=special_tokens)

    def encode_chat(
        self, messages: list[Message], tools: list[Tool] | None = None, **template_options: Any
    ) -> list[int]:
        return self._tokenize(
            messages=messages,
            tools=tools,
            add_generation_prompt=template_options.pop("add_generation_prompt", False),
            chat_template_kwargs=template_options,
        )

    def decode_many(self, sequences: list[list[int]]) -> list[str]:
        return list(map(self._detokenize, sequences))

    def _mid_text(self, runs: list[Run]) -> list[str]:
        """Many runs in each request, between dividers."""
        if len(runs) == 1:
            return super()._mid_text(runs)
        if len(runs) <= _RUNS_IN_A_REQUEST:
            divider_ids, divider = self._divider
            joined = tuple(token_id for run in runs for token_id in (*divider_ids, *run))
            texts = super()._mid_text([joined])[0].split(divider)[1:]
            if len(texts) == len(runs):
                return texts
        half = len(runs) // 2
        return self._mid_text(runs[:half]) + self._mid_text(runs[half:])

    @cached_property
    def _divider(self) -> tuple[list[int], str]:
        token_ids = self.encode(_DIVIDER, special_tokens=False)
        return token_ids, super()._mid_text([tuple(token_ids)])[0] or _DIVIDER

    def _tokenize(self, **body: Any) -> list[int]:
        body["model"] = self.client.served["id"]
        return list(self._ask("/tokenize", body, "tokens"))

    def _detokenize(self, token_ids: list[int]) -> str:
        body = {"model": self.client.served["id"], "tokens": token_ids}
        return str(self._ask("/detokenize", body, "prompt"))

    def _ask(self, path: str, body: dict[str, Any], field: str) -> Any:
        try:
            return self.client.ask(path, body)[field]
        except InputError:
            raise
        except (WorkbenchError, KeyError, TypeError) as problem:
            cause = problem if isinstance(problem, WorkbenchError) else "It gave another answer."
            raise WorkbenchError(
                f"A comparison needs vLLM's {path} at {self.client.url}, so a gateway must let it "
                f"through. {cause}"
            ) from None


class AttachedEngine:
    name = "vllm"
    origin: Origin = "measured"
    device: str | None = None

    def __init__(self, spec: EngineSpec) -> None:
        self.spec = spec
        self.clients = [Client(url, spec.model) for url in spec.urls]
        self._checked = False

    @cached_property
    def model(self) -> catalog.Model | None:
        return self._model_of(self.clients[0])

    def _model_of(self, client: Client) -> catalog.Model | None:
        """None where the name is the user's own, and not one that the planner can find."""
        with contextlib.suppress(WorkbenchError):
            return catalog.load_model(model_that_ran(self.spec.model, client.served_model))
        return None

    @cached_property
    def _served_variants(self) -> list[Variant]:
        """As declared, but with the cache that each server's metrics give."""
        dtypes = (find_dtype(client.cache_config().get("cache_dtype")) for client in self.clients)
        return [
            variant.changed(kv=dtype.short) if dtype else variant
            for variant, dtype in zip(self.spec.parsed_variants, dtypes, strict=True)
        ]

    def prepare(self, variants: list[Variant], progress: Progress) -> tuple[Tokenizer, int | None]:
        by_url: dict[str, Variant] = {}
        for url, variant in zip(self.spec.urls, variants, strict=True):
            if (twin := by_url.setdefault(url, variant)) != variant:
                raise InputError(
                    f"{twin.name} and {variant.name} are the same server, {url}. Start one for "
                    "each variant, or repeat the baseline's name to make it a control."
                )
        progress.phase("load", "reaching the servers")
        first, *others = map(ServerTokenizer, self.clients)
        for other in others:
            if other.encode(_PROBE_TEXT) != first.encode(_PROBE_TEXT):
                raise InputError(
                    f"{first.client.url} ({first.client.served_model}) and {other.client.url} "
                    f"({other.client.served_model}) tokenize differently, so they do not serve the "
                    "same model."
                )
        limits = [n for client in self.clients if (n := client.served.get("max_model_len"))]
        return first, min(limits, default=None)

    def open(
        self, variant: Variant, needs: Needs, progress: Progress, position: int = 0
    ) -> VllmSession:
        client = self.clients[position]
        metrics = client.cache_config()
        scored_by, warnings = scoring_of(
            self.model, self._served_variants, timing=needs.top_k is None
        )
        self.check(needs)
        if not ModelId.parse(client.served_model).same_checkpoint(ModelId.parse(self.spec.model)):
            warnings += (
                f"{client.url} serves {client.served_model}, and you asked for {self.spec.model}. "
                f"The results of {variant.name} are for the model that is served.",
            )
        reported = self._cache_dtype(client, variant, metrics.get("cache_dtype"))
        if reported not in (None, variant.kv):
            warnings += (
                f"{client.url} is declared as {variant.name}, but its metrics give the cache dtype "
                f"as {quoted(metrics['cache_dtype'])}. Check how it was started.",
            )
        pool_tokens = metrics.get("kv_cache_size_tokens", "")
        resolved = Resolved(
            settings_verified=False,
            kl_method="lower_bound",
            scored_by=scored_by,
            weights_dtype=self._weights_dtype(variant),
            resolved_kv_dtype=reported,
            scale_source=variant.scale_source,
            backend=variant.backend,
            engine_version=client.version(),
            served_model=client.served_model,
            max_model_len_tokens=client.served.get("max_model_len"),
            kv_pool_tokens=int(pool_tokens) if pool_tokens.isdecimal() else None,
            prefix_caching=prefix_caching_of(metrics),
            warnings=warnings,
        )
        return VllmSession(client, resolved, needs)

    def _cache_dtype(self, client: Client, variant: Variant, word: str | None) -> str | None:
        """The metrics keep saying auto when a checkpoint has switched the cache to FP8."""
        if word != "auto":
            return quoted(short_dtype(word), 40) if word else None
        model = self.model if client is self.clients[0] else self._model_of(client)
        return "fp8" if model and model.checkpoint_kv_fp8 else variant.model_dtype

    def _weights_dtype(self, variant: Variant) -> str | None:
        if self.model:
            return variant.on_checkpoint(self.model.checkpoint_quantization).weights
        return None if variant.weights == "auto" else variant.weights

    def check(self, needs: Needs) -> None:
        """Ask every server once for all that the work needs, so that none fails hours into it."""
        if self._checked or not (top_k := needs.top_k):
            return
        replays = scoring_of(self.model, self._served_variants)[0] == "replay"
        tokenizer = ServerTokenizer(self.clients[0])
        token_ids = tokenizer.encode(_PROBE_TEXT)
        tokenizer.decode_many([token_ids])
        for client in self.clients:
            client.generate(token_ids, 1, top_k)
            if replays:
                client.replay(token_ids[:-1], token_ids[-1:], top_k)
            # Only a comparison's request has it.
            if getattr(self.spec, "parses_on_server", False):
                client.chat(_PROBE_CHAT, 1)
        self._checked = True
