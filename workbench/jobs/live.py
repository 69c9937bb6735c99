"""A turn of a conversation as a job. Its record so far is a file in the job's folder."""

from workbench.core.files import write_whole
from workbench.core.progress import Progress
from workbench.engines.warm.pool import EnginePool
from workbench.engines.warm.stage import Stage
from workbench.jobs.job import jobs_dir
from workbench.quality.live.record import RECORD_FILE, STOP_FILE
from workbench.quality.live.runner import TurnRunner
from workbench.quality.live.spec import LiveSpec
from workbench.quality.live.stored import save_turn


def run_live(job_id: str, spec: LiveSpec, pool: EnginePool, progress: Progress) -> None:
    folder = jobs_dir() / job_id
    stage = pool.stage
    if stage is None or not stage.serves(spec):
        progress.phase("load", spec.model)
        stage = Stage(spec, pool.engine(spec), progress)
        # The torch engine is ready at once. Servers would be checked again for every turn.
        pool.stage = stage if spec.engine == "vllm" else None
    runner = TurnRunner(
        spec,
        stage,
        progress,
        publish=lambda record: write_whole(folder / RECORD_FILE, record.model_dump_json()),
        # Stop is not a cancel, which would unload the engine.
        stop_requested=(folder / STOP_FILE).exists,
    )
    if not spec.message:
        runner.warm_up()
        return
    try:
        runner.run()
    finally:
        if runner.record.has_text:
            runner.record.close()
            save_turn(job_id, spec, runner.record)
