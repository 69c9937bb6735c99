"""One prompt of a workload, whether from a file, a shipped set or a generator."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema

from workbench.core.chat import Message, Tool

# Chat templates read keys of their own, so nothing in a message or a tool is dropped or refused.
_AS_GIVEN = GetPydanticSchema(lambda _, schema_of: schema_of(dict[str, Any]))


class Prompt(BaseModel):
    """A conversation in OpenAI's format.

    When it ends with an assistant turn it is a transcript: its assistant turns are replayed as
    recorded, and nothing new is asked.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    messages: list[Annotated[Message, _AS_GIVEN]] = Field(min_length=1)
    tools: list[Annotated[Tool, _AS_GIVEN]] | None = None
    # Decides how the output is scored; see `quality.analysis.tasks`.
    task: str | None = None
    # The right answer: text, a list of texts that must all appear, or a task's own object.
    expected: Any = None
    language: str | None = None
    # Names the prompt in messages, such as "prompts.csv line 7".
    label: str | None = None

    @classmethod
    def from_text(cls, text: str, **fields: Any) -> "Prompt":
        return cls(messages=[{"role": "user", "content": text}], **fields)
