"""Requests to compare outputs, and to calibrate a checkpoint."""

import importlib.util
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from workbench.core.checked import Checked, declared
from workbench.core.prompt import Prompt
from workbench.core.run_options import (
    MAX_SEED,
    OUTPUT_TOKENS,
    ForOutputs,
)
from workbench.engines.spec import EngineSpec
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.tasks import expectation_problem

# Prompt and output together, in tokens. "max" is the model's limit.
Length = Annotated[int, Field(ge=128, le=2**22)] | Literal["max"]
Depth = Annotated[float, Field(ge=0, le=1)]


class NeedleGrid(Checked):
    """Retrieval prompts, one for each length and depth. They are written to fit the tokenizer."""

    lengths: list[Length] = Field(default=[512, 1024, 2048], min_length=1, max_length=32)
    depths: list[Depth] = Field(default=[0.0, 0.33, 0.67, 1.0], min_length=1, max_length=32)
    count: int = Field(default=1, ge=1, le=8)
    language: Literal["en", "ko"] = "en"


class AgentGrid(Checked):
    """Agents' transcripts, `count` for each length. Each ends with an edit for every depth."""

    lengths: list[Length] = Field(default=[2048, 4096], min_length=1, max_length=32)
    depths: list[Depth] = Field(default=[0.0, 0.33, 0.67, 1.0], min_length=1, max_length=32)
    count: int = Field(default=1, ge=1, le=64)
    seed: int = Field(default=0, ge=0, le=MAX_SEED)


class QualitySpec(EngineSpec):
    # A diagnosis chooses its own variants; see `diagnosis`.
    kind: Literal["quality", "diagnosis"] = "quality"
    prompts: list[Prompt] = []
    needles: list[NeedleGrid] = []
    agents: list[AgentGrid] = []
    workload: str | None = None
    # For `scales=dataset`. Empty takes the shipped calibration set.
    calibration: list[Prompt] = []
    max_tokens: int = declared(ForOutputs, "max_tokens", default=OUTPUT_TOKENS)
    top_k: int = declared(ForOutputs, "top_k")
    chat_template: bool = True
    # The template's `enable_thinking`. None leaves it to the template.
    thinking: bool | None = None
    margins: Margins = Margins()
    temperature: float = declared(ForOutputs, "temperature")
    seed: int = declared(ForOutputs, "seed")
    samples: int = declared(ForOutputs, "samples")
    tool_arguments: Literal["exact", "loose"] = "exact"
    # Tool calls are asked of /v1/chat/completions, and read by the server's own parser.
    chat_completions: bool = False
    # vLLM's name for that parser, for the servers that are launched. It implies the above.
    tool_call_parser: str | None = Field(default=None, pattern=r"^[A-Za-z][\w-]{0,40}$")

    @property
    def parses_on_server(self) -> bool:
        return self.chat_completions or self.tool_call_parser is not None

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.samples > 1 and not self.temperature:
            raise ValueError("greedy samples would all be the same, so set a temperature above 0")
        if not self.parses_on_server:
            return self
        if self.engine != "vllm" or not self.chat_template:
            raise ValueError("vLLM's tool parser needs the vllm engine and the chat template")
        if not self.agents and not any(prompt.tools for prompt in self.prompts):
            raise ValueError("no prompt has tools, so vLLM's tool parser has nothing to read")
        if not (self.tool_call_parser or (self.urls and all(self.urls))):
            raise ValueError("name the model's tool parser, such as --tool-call-parser hermes")
        return self

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.prompts or self.needles or self.agents):
            raise ValueError("there are no prompts")
        for index, prompt in enumerate(self.prompts):
            if problem := expectation_problem(prompt):
                raise ValueError(f"{prompt.label or f'prompt {index + 1}'}: {problem}")
        if self.kind == "diagnosis" and self.engine != "torch":
            raise ValueError("a diagnosis looks inside the cache, which needs the torch engine")
        return self


class CalibrationSpec(EngineSpec):
    kind: Literal["calibration"] = "calibration"
    folder: Path
    # Empty takes the shipped calibration set.
    prompts: list[Prompt] = []
    granularity: Literal["tensor", "head"] = "tensor"

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if importlib.util.find_spec("llmcompressor") is None:
            raise ValueError("calibration needs llm-compressor: run `uv sync --extra calibrate`")
        if self.folder.exists() and (self.folder.is_file() or any(self.folder.iterdir())):
            raise ValueError(f"{self.folder} is in use. Name a new or empty folder.")
        return self
