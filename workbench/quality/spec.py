"""Requests to compare outputs, and to calibrate a checkpoint."""

import importlib.util
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from workbench.core.checked import Checked
from workbench.core.prompt import Prompt
from workbench.engines.spec import EngineSpec
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.tasks import expectation_problem

MAX_OUTPUT_TOKENS = 32_768


class NeedleGrid(Checked):
    """Retrieval prompts, one for each length and depth. They are written to fit the tokenizer."""

    # Prompt and output together, in tokens. "max" is the model's limit.
    lengths: list[Annotated[int, Field(ge=128, le=2**22)] | Literal["max"]] = Field(
        default=[512, 1024, 2048], min_length=1, max_length=32
    )
    depths: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        default=[0.0, 0.33, 0.67, 1.0], min_length=1, max_length=32
    )
    count: int = Field(default=1, ge=1, le=8)
    language: Literal["en", "ko"] = "en"


class QualitySpec(EngineSpec):
    # A diagnosis chooses its own variants; see `diagnosis`.
    kind: Literal["quality", "diagnosis"] = "quality"
    prompts: list[Prompt] = []
    needles: list[NeedleGrid] = []
    workload: str | None = None
    # For `scales=dataset`. Empty takes the shipped calibration set.
    calibration: list[Prompt] = []
    max_tokens: int = Field(default=64, ge=1, le=MAX_OUTPUT_TOKENS)
    top_k: int = Field(default=20, ge=2, le=200)
    chat_template: bool = True
    # The template's `enable_thinking`. None leaves it to the template.
    thinking: bool | None = None
    margins: Margins = Margins()

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not self.prompts and not self.needles:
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
