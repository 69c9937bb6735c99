"""What the prediction says of the very load that was just timed, on that server's own pool."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from workbench import catalog
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import VllmFlags
from workbench.core.load import Load
from workbench.core.releases import version_or_default
from workbench.core.variants import Variant
from workbench.engines.vllm.session import VllmSession
from workbench.memory.pairs import setup_for
from workbench.memory.setup import Setup
from workbench.performance.analysis.matching import release_of
from workbench.performance.points import LoadFigures, SpeedPointRow
from workbench.performance.predict.comparison import plan_for
from workbench.performance.predict.roofline import Correction, build_roofline
from workbench.performance.predict.speed import predict_speed

# Where the device is no known card, this one is slowed to the timed pace, for the hit share alone.
_ANY_GPU = ("H100", 4096)


def predicted_for(
    load: Load,
    timed: LoadFigures,
    session: VllmSession,
    model: str,
    device: str | None,
    variant: Variant,
    declared: VllmFlags,
) -> SpeedPointRow:
    """Empty where it cannot be predicted, which must not cost a timing."""
    card = None
    with suppress(InputError):
        card = catalog.find_gpu(device) if device else None
    with suppress(WorkbenchError):
        flags = session.server.launch.all_flags if session.server else declared
        pool = _pool(session.client.cache_config(), flags)
        release = release_of(session.resolved.engine_version) or version_or_default(None)
        setup = Setup(
            catalog.load_model(model), card or catalog.find_gpu(*_ANY_GPU), flags, release
        )
        if not session.server:
            setup = setup_for(setup, variant.changed(model=None))
        plan = plan_for(setup.with_flags(**pool.given()), load)
        if plan.verdict == "fails" or not (card or pool.num_gpu_blocks_override):
            return {}
        speed = predict_speed(roofline := build_roofline(plan), load)
        if card:
            return {
                "predicted_hit_share": speed.prefix_hit_share,
                "predicted_output_tokens_per_s": speed.output_tokens_per_s,
                "predicted_ttft_p50_ms": speed.ttft_ms,
                "predicted_tpot_p50_ms": speed.tpot_ms,
            }
        if (gap_ms := timed.get("itl_p50_ms")) and (ttft_ms := timed.get("ttft_p50_ms")):
            pace = Correction(gap_ms / speed.itl_ms, ttft_ms / speed.ttft_ms, timings=1)
            speed = predict_speed(replace(roofline, correction=pace), load)
        return {"predicted_hit_share": speed.prefix_hit_share}
    return {}


def _pool(config: Mapping[str, str], flags: VllmFlags) -> VllmFlags:
    """From the labels of `vllm:cache_config_info`, which count the blocks of all engines."""
    blocks, size = (
        int(text) if (text := config.get(key, "")).isdecimal() else 0
        for key in ("num_gpu_blocks", "block_size")
    )
    return VllmFlags(
        num_gpu_blocks_override=blocks // (flags.data_parallel_size or 1) or None,
        block_size=size or None,
        enable_prefix_caching=False if config.get("enable_prefix_caching") == "False" else None,
    )
