"""The kinds of job: each one's request, and what runs it."""

import os
from typing import Any

from workbench import store
from workbench.core.environment import device_order
from workbench.core.progress import Progress
from workbench.engines.spec import EngineSpec
from workbench.engines.warm.pool import EnginePool
from workbench.jobs.cross_check import run_cross_check
from workbench.jobs.cross_check_spec import CrossCheckSpec
from workbench.jobs.live import run_live
from workbench.performance.measure.runner import run_speed
from workbench.performance.measure.spec import SpeedSpec
from workbench.quality.live.spec import LiveSpec
from workbench.quality.measure.kept import Kept
from workbench.quality.measure.runner import run_quality
from workbench.quality.spec import CalibrationSpec, QualitySpec

_SPECS: dict[str, type[EngineSpec]] = {
    "speed": SpeedSpec,
    "calibration": CalibrationSpec,
    "cross_check": CrossCheckSpec,
    "live": LiveSpec,
}


def spec_from(fields: dict[str, Any]) -> EngineSpec:
    return _SPECS.get(fields["kind"], QualitySpec).checked(**fields)


def run_experiment(
    job_id: str, spec: EngineSpec, pool: EnginePool, progress: Progress, kept: Kept
) -> None:
    # CUDA reads it once, when torch first asks for a device.
    os.environ.update(device_order())
    # A turn is short, and somebody is waiting for its first token.
    if not isinstance(spec, CalibrationSpec | LiveSpec):
        store.check()
    match spec:
        case SpeedSpec():
            run_speed(job_id, spec, pool, progress)
        case LiveSpec():
            run_live(job_id, spec, pool, progress)
        case CrossCheckSpec():
            run_cross_check(spec, pool, progress)
        case CalibrationSpec():
            # llm-compressor is optional.
            from workbench.quality.measure.calibration import run_calibration

            pool.release()
            run_calibration(spec, progress)
        case QualitySpec(kind="diagnosis"):
            # It imports torch, which is slow to load and of no use to attached servers.
            from workbench.quality.measure.diagnosis import run_diagnosis

            run_diagnosis(job_id, spec, pool.torch(spec), progress, kept)
        case QualitySpec():
            run_quality(job_id, spec, pool.engine(spec), progress, kept)
