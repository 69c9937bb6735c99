"""Generating and replaying on one server."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from functools import partial

from workbench.catalog import Model
from workbench.core.errors import WorkbenchError
from workbench.core.scores import Scores
from workbench.engines.base import Needs, Resolved, Tick
from workbench.engines.vllm.client import Client
from workbench.engines.vllm.server import Server

# A replay returns top logprobs for every prompt token too, which is kilobytes a token once parsed.
_TOKENS_IN_FLIGHT = 2**16


class VllmSession:
    def __init__(
        self, client: Client, resolved: Resolved, needs: Needs, server: Server | None = None
    ) -> None:
        self.client = client
        self.resolved = resolved
        self.needs = needs
        # None for a server that was already running.
        self.server = server

    def batch_size(self, length_tokens: int) -> int:
        return max(1, min(self.needs.concurrency, _TOKENS_IN_FLIGHT // length_tokens))

    def generate(self, prompts: list[list[int]], max_tokens: int, tick: Tick) -> list[Scores]:
        top_k = self.needs.top_k or 2
        return self._all(
            [partial(self.client.generate, p, max_tokens, top_k) for p in prompts], tick
        )

    def replay(self, prompts: list[list[int]], texts: list[Scores], tick: Tick) -> list[Scores]:
        requests: list[Callable[[], Scores]] = [
            partial(self.client.replay, prompt, text.token_ids, self.needs.top_k or 2)
            for prompt, text in zip(prompts, texts, strict=True)
        ]
        return self._all(requests, tick)

    def _all(self, requests: list[Callable[[], Scores]], tick: Tick) -> list[Scores]:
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


def scoring_of(model: Model | None, timing: bool = False) -> tuple[str, tuple[str, ...]]:
    """How a server's tokens should be scored, and what to tell the user about it."""
    if timing:
        # No token is scored, so there is nothing to warn of.
        return scoring_of(model)[0], ()
    if model is None:
        return "replay", (
            "The architecture is unknown. If it uses latent attention (MLA), vLLM's replay does "
            "not read the cache, and these figures under-report its error.",
        )
    if model.has_latent_attention:
        return "decode", (
            "With latent attention, vLLM's replay does not read the cache and would under-report. "
            "Decoded tokens are compared instead, up to each prompt's first divergence.",
        )
    return "replay", ()


def prefix_caching_of(cache_config: dict[str, str]) -> bool | None:
    return {"True": True, "False": False}.get(cache_config.get("enable_prefix_caching", ""))
