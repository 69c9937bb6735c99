"""Generating and replaying on one server."""

import hashlib
import secrets
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import TypeVar

from workbench.catalog import Model
from workbench.core.chat import ChatRequest, Reply
from workbench.core.errors import WorkbenchError
from workbench.core.scores import Scores
from workbench.core.variants import Variant
from workbench.engines.base import Needs, Resolved, Tick
from workbench.engines.vllm.client import Client, Decoding
from workbench.engines.vllm.server import Server

# A replay returns top logprobs for every prompt token too, which is kilobytes a token once parsed.
_TOKENS_IN_FLIGHT = 2**16
# In vLLM 0.35's v1/attention/backends, these attend to a chunk's own keys and values as computed.
# That was read, and not run, and AMD's other backends were not read.
_PREFILL_WITHOUT_CACHE = ("TURBOQUANT", "ULTRAQUANT", "ROCM_OCTAVE", "ROCM_ATTN", "ROCM_AITER_FA")
DECODED_INSTEAD = (
    "vLLM's replay does not read the cache and would under-report. Decoded tokens are judged "
    "instead."
)

Answer = TypeVar("Answer")


class VllmSession:
    def __init__(
        self, client: Client, resolved: Resolved, needs: Needs, server: Server | None = None
    ) -> None:
        self.client = client
        self.resolved = resolved
        self.needs = needs
        # None for a server that was already running.
        self.server = server
        # Two runs share nothing in the prefix cache.
        self._run_salt = secrets.token_hex(16)
        self._turns_salt = self._run_salt if needs.has_turns else None

    def batch_size(self, length_tokens: int) -> int:
        return max(1, min(self.needs.concurrency, _TOKENS_IN_FLIGHT // length_tokens))

    def generate(
        self, prompts: list[list[int]], max_tokens: int, tick: Tick, seeds: list[int] | None = None
    ) -> list[Scores]:
        top_k = self.needs.top_k or 2
        requests = [
            partial(self.client.generate, prompt, max_tokens, top_k, self._salted(how, prompt))
            for prompt, how in zip(prompts, self._decodings(len(prompts), seeds), strict=True)
        ]
        return self._all(requests, tick)

    def replay(self, prompts: list[list[int]], texts: list[Scores], tick: Tick) -> list[Scores]:
        top_k, how = self.needs.top_k or 2, Decoding(cache_salt=self._turns_salt)
        pairs = zip(prompts, texts, strict=True)
        return self._all(
            [partial(self.client.replay, p, text.token_ids, top_k, how) for p, text in pairs], tick
        )

    def chat(
        self, requests: list[ChatRequest], max_tokens: int, tick: Tick, seeds: list[int] | None
    ) -> list[Reply]:
        pairs = zip(requests, self._decodings(len(requests), seeds), strict=True)
        return self._all([partial(self.client.chat, r, max_tokens, how) for r, how in pairs], tick)

    def _decodings(self, count: int, seeds: list[int] | None) -> list[Decoding]:
        each: list[int | None] = [*seeds] if seeds else [None] * count
        return [Decoding(self.needs.temperature, seed, self._turns_salt) for seed in each]

    def _salted(self, how: Decoding, prompt: list[int]) -> Decoding:
        """A prompt finds nothing in the prefix cache at first, and itself when it is sent again."""
        own = hashlib.sha256(f"{self._run_salt} {how.seed} {prompt}".encode()).hexdigest()[:32]
        return replace(how, cache_salt=how.cache_salt or own)

    def _all(self, requests: Sequence[Callable[[], Answer]], tick: Tick) -> list[Answer]:
        """Send together, and keep ticking while we wait, so that Cancel is heard."""
        threads = ThreadPoolExecutor(len(requests))
        futures = [threads.submit(request) for request in requests]
        pending = set(futures)
        try:
            while pending:
                done, pending = wait(pending, timeout=0.2, return_when=FIRST_COMPLETED)
                tick(len([future.result() for future in done]))
        except WorkbenchError:
            if self.server:
                self.server.raise_if_crashed()
            raise
        finally:
            threads.shutdown(wait=False)
        return [future.result() for future in futures]


def scoring_of(
    model: Model | None, variants: Iterable[Variant] = (), timing: bool = False
) -> tuple[str, tuple[str, ...]]:
    """How an experiment's tokens should be scored, and what to tell the user about it.

    All its variants are scored alike, since a decoded text cannot follow a transcript's replies.
    """
    if timing:
        # No token is scored, so there is nothing to warn of.
        return scoring_of(model, variants)[0], ()
    if model and model.has_latent_attention:
        return "decode", (f"With latent attention, {DECODED_INSTEAD}",)
    if unread := [each.short_name for each in variants if replay_skips_cache(each)]:
        return "decode", (f"With {', '.join(dict.fromkeys(unread))}, {DECODED_INSTEAD}",)
    if model is None:
        return "replay", (
            "The architecture is unknown. If it uses latent attention (MLA), vLLM's replay does "
            "not read the cache, and only the figures for decoded replies show its error.",
        )
    return "replay", ()


def replay_skips_cache(variant: Variant, backend: str | None = None) -> bool:
    """Whether its cache is quantized, and its backend prefills from the unquantized values."""
    backend = variant.kv_dtype.backend or backend or variant.backend or ""
    return variant.kv_quantized and backend.upper() in _PREFILL_WITHOUT_CACHE


def prefix_caching_of(cache_config: dict[str, str]) -> bool | None:
    return {"True": True, "False": False}.get(cache_config.get("enable_prefix_caching", ""))
