"""Servers that are already running. Their settings are as the user declares them."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from workbench import catalog
from workbench.engines.base import Load, Resolved
from workbench.engines.spec import EngineSpec
from workbench.engines.tokenizer import Messages, Tokenizer
from workbench.engines.vllm.client import Client
from workbench.engines.vllm.session import VllmSession, prefix_caching_of, scoring_of
from workbench.errors import InputError, WorkbenchError
from workbench.origin import Origin
from workbench.progress import Progress
from workbench.variants import Variant, short_dtype

_PROBE_TEXT = "Tokenizers must agree: 12,345 토큰, naïve()."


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
        self, messages: Messages, tools: Messages | None = None, **template_options: Any
    ) -> list[int]:
        return self._tokenize(
            messages=messages,
            tools=tools,
            add_generation_prompt=template_options.pop("add_generation_prompt", False),
            chat_template_kwargs=template_options,
        )

    def decode_many(self, sequences: list[list[int]]) -> list[str]:
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(self._detokenize, sequences))

    def _tokenize(self, **body: Any) -> list[int]:
        body["model"] = self.client.served["id"]
        return list(self.client.ask("/tokenize", body)["tokens"])

    def _detokenize(self, token_ids: list[int]) -> str:
        body = {"model": self.client.served["id"], "tokens": token_ids}
        return str(self.client.ask("/detokenize", body)["prompt"])


class AttachedEngine:
    name = "vllm"
    origin: Origin = "measured"
    device: str | None = None

    def __init__(self, spec: EngineSpec) -> None:
        self.spec = spec
        self.clients = [Client(url) for url in spec.urls]
        self.model = None
        # The name is the user's own, and need not be one that the planner can find.
        with contextlib.suppress(WorkbenchError):
            self.model = catalog.load_model(spec.model)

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
                    f"{first.client.url} and {other.client.url} tokenize differently, so they do "
                    "not serve the same model."
                )
        limits = [n for client in self.clients if (n := client.served.get("max_model_len"))]
        return first, min(limits, default=None)

    def open(
        self, variant: Variant, load: Load, progress: Progress, position: int = 0
    ) -> VllmSession:
        client = self.clients[position]
        metrics = client.cache_config()
        scored_by, warnings = scoring_of(self.model)
        reported = short_dtype(metrics.get("cache_dtype", variant.kv))
        if reported != variant.kv and (reported != "auto" or variant.kv_quantized):
            warnings += (
                f"{client.url} is declared as {variant.name}, but its metrics give the cache dtype "
                f"as {reported}. Check how it was started.",
            )
        pool_tokens = metrics.get("kv_cache_size_tokens", "")
        resolved = Resolved(
            settings_verified=False,
            kl_method="lower_bound",
            scored_by=scored_by,
            weights_dtype=variant.weights,
            scale_source=variant.scale_source,
            engine_version=client.version(),
            max_model_len_tokens=client.served.get("max_model_len"),
            kv_pool_tokens=int(pool_tokens) if pool_tokens.isdecimal() else None,
            prefix_caching=prefix_caching_of(metrics),
            warnings=warnings,
        )
        return VllmSession(client, resolved, load)
