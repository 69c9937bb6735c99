"""The job that writes a checkpoint with cache scales from a calibration set."""

from workbench.core.progress import Progress
from workbench.engines import hub
from workbench.engines.calibration import write_checkpoint
from workbench.quality.prompts.cases import calibration_tokens
from workbench.quality.prompts.rendering import Renderer
from workbench.quality.spec import CalibrationSpec


def run_calibration(spec: CalibrationSpec, progress: Progress) -> None:
    progress.phase("download", spec.model)
    source = hub.fetch(spec.model, weights=True, remote_code=spec.trust_remote_code)
    tokenizer = hub.LocalTokenizer(spec.model, source, spec.trust_remote_code)
    renderer = Renderer(tokenizer, chat_template=True, thinking=None)
    sequences = calibration_tokens(spec.prompts, [], renderer, tokenizer.inner.model_max_length)
    progress.phase("calibrate", f"{len(sequences)} sequences")
    per_head = spec.granularity == "head"
    write_checkpoint(source, spec.folder, tokenizer, sequences, per_head, spec.trust_remote_code)
