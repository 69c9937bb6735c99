"""What a turn has produced so far. The worker writes it, a page reads it, the store keeps it."""

from typing import Literal

from pydantic import BaseModel

from workbench.core.scores import common_prefix_length

# In the folder of the turn's job.
RECORD_FILE = "turn.json"
STOP_FILE = "stop"


class Reading(BaseModel):
    """One variant's view of a reply, with a row for each token. None is a broken figure."""

    shares: list[float | None]
    top_ids: list[list[int]]
    top_shares: list[list[float | None]]
    # Both against the baseline's reading of the same text, and empty in that one.
    kl_nats: list[float | None] = []
    flipped: list[bool] = []


class Reply(BaseModel):
    token_ids: list[int] = []
    pieces: list[str] = []
    # `stop` is the model's own end, and `stopped` the user's.
    finish_reason: Literal["stop", "length", "stopped"] | None = None
    # Only from vLLM.
    ttft_ms: float | None = None
    output_tokens_per_s: float | None = None
    # By the position of the variant that read it.
    readings: dict[int, Reading] = {}

    @property
    def text(self) -> str:
        """Without the token that ends a reply."""
        return "".join(self.pieces[:-1] if self.finish_reason == "stop" else self.pieces)

    def split_from(self, other: "Reply") -> int | None:
        """The first position at which both have a token, and not the same one."""
        shared = common_prefix_length(self.token_ids, other.token_ids)
        return shared if shared < min(len(self.token_ids), len(other.token_ids)) else None


class Record(BaseModel):
    # By the variants' positions, so the baseline's is first.
    replies: list[Reply]
    phase: Literal["loading", "writing", "replaying", "done"] = "loading"
    takes_turns: bool = False
    exact_kl: bool = False
    # With latent attention, a replay on vLLM does not read the cache.
    replays: bool = True
    # The text of each candidate in the readings.
    vocabulary: dict[int, str] = {}
    warnings: list[str] = []
    error: str | None = None

    @classmethod
    def empty(cls, variant_count: int) -> "Record":
        return cls(replies=[Reply() for _ in range(variant_count)])

    def close(self, error: str | None = None) -> None:
        self.phase, self.error = "done", self.error or error
        for reply in self.replies:
            reply.finish_reason = reply.finish_reason or "stopped"

    @property
    def has_text(self) -> bool:
        return any(reply.token_ids for reply in self.replies)
