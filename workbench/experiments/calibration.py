"""The job that writes a checkpoint with cache scales from a calibration set."""

import importlib.util
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from workbench.engines.spec import EngineSpec
from workbench.experiments.rendering import Renderer
from workbench.experiments.workload import calibration_tokens
from workbench.progress import Progress
from workbench.prompt import Prompt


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


def run_calibration(spec: CalibrationSpec, progress: Progress) -> None:
    from workbench.engines import hub
    from workbench.engines.calibration import write_checkpoint

    progress.phase("download", spec.model)
    source = hub.fetch(spec.model, weights=True, remote_code=spec.trust_remote_code)
    tokenizer = hub.LocalTokenizer(spec.model, source, spec.trust_remote_code)
    renderer = Renderer(tokenizer, chat_template=True, thinking=None)
    sequences = calibration_tokens(spec.prompts, [], renderer, tokenizer.inner.model_max_length)
    progress.phase("calibrate", f"{len(sequences)} sequences")
    per_head = spec.granularity == "head"
    write_checkpoint(source, spec.folder, tokenizer, sequences, per_head, spec.trust_remote_code)
