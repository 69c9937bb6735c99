"""The interface that both engines offer. Its callers do not know which engine they have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

from workbench.core.chat import ChatRequest, Reply
from workbench.core.origin import Origin
from workbench.core.progress import Progress
from workbench.core.scores import Scores
from workbench.core.variants import Variant
from workbench.engines.tokenizer import Tokenizer

# Called as work goes on, with the number of prompts just finished (often a fraction, or 0).
Tick = Callable[[float], None]


@dataclass(frozen=True)
class Needs:
    """What an engine must have room for."""

    max_len_tokens: int
    concurrency: int = 1
    output_tokens: int = 0
    # None for a timing run, which asks for no logprobs and keeps vLLM's own backend and pool.
    top_k: int | None = None
    # Token ids from which `scales=dataset` is fitted.
    calibration: Sequence[list[int]] = ()
    # For `generate` with seeds. Logprobs stay those of the model, as at temperature 1.
    temperature: float = 0
    # Whether a launched server keeps its prefix cache, as it would in production.
    shares_prefixes: bool = False
    # Whether prompts extend each other, as the turns of a transcript do, and may share that cache.
    has_turns: bool = False
    # vLLM's name for the parser that a launched server needs for `ChatSession.chat`.
    tool_call_parser: str | None = None
    # Whether the variants write at the same time, as in a chat, and not one after another.
    side_by_side: bool = False


@dataclass(frozen=True)
class Resolved:
    """What an engine really ran. The fields are columns of the `runs` table; None is unknown."""

    settings_verified: bool
    kl_method: str
    scored_by: str = "replay"
    weights_dtype: str | None = None
    resolved_kv_dtype: str | None = None
    scale_source: str | None = None
    backend: str | None = None
    engine_version: str | None = None
    served_model: str | None = None
    max_model_len_tokens: int | None = None
    kv_pool_tokens: int | None = None
    prefix_caching: bool | None = None
    speculation: str | None = None
    enforce_eager: bool | None = None
    warnings: tuple[str, ...] = ()
    command: str | None = None
    log: str | None = None


class Session(Protocol):
    """An engine that is ready to run one variant."""

    resolved: Resolved

    def batch_size(self, length_tokens: int) -> int:
        """How many sequences of this length to pass in one call."""

    def generate(
        self, prompts: list[list[int]], max_tokens: int, tick: Tick, seeds: list[int] | None = None
    ) -> list[Scores]:
        """Continue each prompt greedily or, given a seed for each, at `Needs.temperature`.

        Sampling is from the whole vocabulary, with no top-k or top-p cut.
        """

    def replay(self, prompts: list[list[int]], texts: list[Scores], tick: Tick) -> list[Scores]:
        """Score the tokens of `texts`, each in the context of its prompt and the tokens before."""


@runtime_checkable
class ChatSession(Protocol):
    """A session on a server, which can apply the chat template and parse tool calls by itself."""

    def chat(
        self, requests: list[ChatRequest], max_tokens: int, tick: Tick, seeds: list[int] | None
    ) -> list[Reply]: ...


@runtime_checkable
class JoiningSession(Session, Protocol):
    """A session that can share its batches with those of other variants on the same weights."""

    def joined(self, others: Sequence[Self]) -> Session:
        """Its calls return this variant's result for each prompt, and then each other's in turn."""


class Engine(Protocol):
    """One model, for the length of one experiment. What stays warm belongs to the pool."""

    name: str
    origin: Origin
    device: str | None

    def prepare(self, variants: list[Variant], progress: Progress) -> tuple[Tokenizer, int | None]:
        """Refuse what cannot run. Return the tokenizer, and the longest sequence if known."""

    def open(
        self, variant: Variant, needs: Needs, progress: Progress, position: int = 0
    ) -> Session:
        """Make the variant at this position of the experiment ready. Earlier sessions may end."""
