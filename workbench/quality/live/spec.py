"""The request for one turn of a conversation."""

from typing import Literal, Self

from pydantic import Field, model_validator

from workbench.core.chat import Message
from workbench.core.checked import declared
from workbench.core.prompt import Prompt
from workbench.core.run_options import (
    ForOutputs,
)
from workbench.engines.spec import EngineSpec

REPLY_TOKENS = 128
MAX_REPLY_TOKENS = 2048
MAX_MESSAGE_CHARACTERS = 200_000
MAX_COLUMNS = 4


class LiveSpec(EngineSpec):
    """Without a `message`, it only loads the engine."""

    kind: Literal["live"] = "live"
    system: str = Field(default="", max_length=MAX_MESSAGE_CHARACTERS)
    max_tokens: int = Field(default=REPLY_TOKENS, ge=1, le=MAX_REPLY_TOKENS)
    temperature: float = declared(ForOutputs, "temperature")
    seed: int = declared(ForOutputs, "seed")
    thinking: bool | None = None
    blind: bool = False

    conversation_id: str = ""
    # The turn that this one follows.
    parent_turn_id: str | None = None
    # Each earlier message, with the reply that the conversation went on from.
    history: list[tuple[str, str]] = []
    message: str = Field(default="", max_length=MAX_MESSAGE_CHARACTERS)
    # Token ids with which every reply must begin.
    forced: list[int] = []
    # The variants' positions from left to right. A blind turn shuffles them.
    order: list[int] = []

    @model_validator(mode="after")
    def _fits_on_a_screen(self) -> Self:
        if not 2 <= len(self.variants) <= MAX_COLUMNS:
            raise ValueError(
                f"A side-by-side takes 2 to {MAX_COLUMNS} variants, not {len(self.variants)}."
            )
        return self

    @property
    def prompt(self) -> Prompt:
        messages: list[Message] = [{"role": "system", "content": self.system}] * bool(self.system)
        for asked, replied in self.history:
            messages.append({"role": "user", "content": asked})
            messages.append({"role": "assistant", "content": replied})
        return Prompt(messages=[*messages, {"role": "user", "content": self.message}])

    @property
    def settings(self) -> Self:
        """Without what belongs to one turn."""
        of_a_turn = ("conversation_id", "parent_turn_id", "history", "message", "forced", "order")
        return self.checked(**{k: v for k, v in self if k not in (*of_a_turn, "name")})

    def changed(self, **fields: object) -> Self:
        """Unlike `model_copy`, this checks the new values."""
        return self.checked(**dict(self) | fields)
