"""One prompt of a workload, whether from a file, a shipped set or a generator."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Prompt(BaseModel):
    """A conversation in OpenAI's format.

    When it ends with an assistant turn it is a transcript: its assistant turns are replayed as
    recorded, and nothing new is asked.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    # Decides how the output is scored; see `analysis.tasks`.
    task: str | None = None
    # The right answer: text, a list of texts that must all appear, or a task's own object.
    expected: Any = None
    language: str | None = None
    # Names the prompt in messages, such as "prompts.csv line 7".
    label: str | None = None

    @classmethod
    def from_text(cls, text: str, **fields: Any) -> "Prompt":
        return cls(messages=[{"role": "user", "content": text}], **fields)
