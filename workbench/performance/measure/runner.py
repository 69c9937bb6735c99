"""Runs a speed experiment: every load against every variant, repeated, and stored as it goes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench import store
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.model_id import model_that_ran
from workbench.core.progress import Cancelled, Progress
from workbench.engines import records
from workbench.engines.base import Engine, Needs
from workbench.engines.pool import EnginePool
from workbench.engines.vllm.engine import VllmEngine
from workbench.engines.vllm.session import VllmSession, scoring_of
from workbench.performance.analysis.latency import Point
from workbench.performance.measure import load_generator, vllm_bench
from workbench.performance.measure.load_monitor import watching
from workbench.performance.measure.spec import SLACK_TOKENS, SpeedLoad, SpeedSpec

_WARM_UP_OUTPUT_TOKENS = 8


def run_speed(experiment_id: str, spec: SpeedSpec, pool: EnginePool, progress: Progress) -> None:
    engine, variants = pool.vllm(spec), spec.parsed_variants
    _, limit_tokens = engine.prepare(variants, progress)
    loads, sweep_notes = _loads(spec, engine, limit_tokens)
    room = _room_for(loads, limit_tokens)
    meter = _Meter(spec, progress)
    progress.expect(spec.starts * len(variants) * spec.repeats * len(loads))

    experiment = records.experiment_row(experiment_id, spec, engine, spec.workload(loads))
    experiment["device"] = engine.device or spec.gpu
    unsaved = {"experiments": [experiment]}
    run_ids: list[str] = []
    for turn, (start, repeats) in enumerate(_turns(spec)):
        for position, variant in enumerate(variants):
            if spec.starts > 1:
                pool.servers.release()
            session = engine.open(variant, room, progress, position)
            if turn == 0:
                run = records.run_row(experiment_id, position, variant, engine, session.resolved)
                # How tokens would be scored concerns quality alone.
                notes = [
                    text for text in run["warnings"] if text not in scoring_of(engine.model)[1]
                ] + sweep_notes
                unsaved["runs"] = [run | {"kl_method": None, "scored_by": None, "warnings": notes}]
                run_ids.append(run["run_id"])
                if position == 0:
                    experiment["model"] = model_that_ran(spec.model, run["served_model"])
            ids = {
                "experiment_id": experiment_id,
                "run_id": run_ids[position],
                "start_index": start,
                "gpu_count": spec.gpu_count,
            }
            points: list[dict[str, Any]] = []
            try:
                for point in meter.measure(session, variant.name, loads, repeats):
                    points.append(ids | point)
            finally:
                if points:
                    store.save(f"{run_ids[position]}-{turn}", unsaved | {"speed_points": points})
            unsaved = {}


def _loads(
    spec: SpeedSpec, engine: Engine, limit_tokens: int | None
) -> tuple[list[SpeedLoad], list[str]]:
    """The loads, with the default contexts cut to what the GPU holds, and a note if they were."""
    loads = spec.loads(limit_tokens)
    if not isinstance(engine, VllmEngine):
        return loads, []
    held_tokens = engine.launcher.longest_tokens(max(load.concurrency for load in loads))
    if not held_tokens or (limit_tokens and held_tokens >= limit_tokens):
        return loads, []
    capped = spec.loads(held_tokens)
    note = (
        f"The context sweep was shortened: the planner trusts this GPU to hold {held_tokens:,} "
        "tokens under every variant."
    )
    return capped, [note] * (capped != loads)


def _turns(spec: SpeedSpec) -> list[tuple[int, range]]:
    """The start and the repeats of each turn.

    Variants take turns, so that a machine that drifts favours none of them. Attached servers are
    all up and can do so at every repeat; launched ones each need the whole device.
    """
    if spec.urls:
        return [(0, range(repeat, repeat + 1)) for repeat in range(spec.repeats)]
    return [(start, range(spec.repeats)) for start in range(spec.starts)]


def _room_for(loads: list[SpeedLoad], limit_tokens: int | None) -> Needs:
    longest = max(load.input_tokens + load.output_tokens for load in loads)
    if limit_tokens and longest > limit_tokens:
        raise InputError(
            f"The longest request has {longest:,} tokens with its output, and the model takes "
            f"{limit_tokens:,}. Choose shorter lengths."
        )
    max_len_tokens = min(longest + SLACK_TOKENS, limit_tokens or 2**31)
    return Needs(max_len_tokens, max(load.concurrency for load in loads))


class _Meter:
    """Holds the choice of load generator, which must be the same for every variant."""

    def __init__(self, spec: SpeedSpec, progress: Progress) -> None:
        self.spec, self.progress = spec, progress
        self.bench = None if spec.load_generator == "built-in" else vllm_bench.bench_command()
        self.may_fall_back = spec.load_generator == "auto"
        if spec.load_generator == "vllm" and not self.bench:
            raise InputError(
                "`vllm bench serve` is not installed. Use the built-in load generator."
            )

    def measure(
        self, session: VllmSession, name: str, loads: list[SpeedLoad], repeats: range
    ) -> Iterator[Point]:
        for repeat in repeats:
            for seed, load in enumerate(loads):
                what = f"{name}, {load.input_tokens:,} tokens in, concurrency {load.concurrency}"
                if repeat == 0:
                    self.progress.phase("measure", f"warming up {what}")
                    self._warm_up(session, load)
                self.progress.phase("measure", what)
                point = self._time(session, load, seed)
                if point["failed_requests"] and session.server:
                    session.server.raise_if_crashed()
                asked = {"input_tokens": load.input_tokens, "output_tokens": load.output_tokens}
                place = {
                    "sweep": load.sweep,
                    "concurrency": load.concurrency,
                    "repeat_index": repeat,
                }
                yield asked | point | place
                self.progress.advance(1)

    def _warm_up(self, session: VllmSession, load: SpeedLoad) -> None:
        """The first batch of a new shape compiles kernels and fills caches."""
        output_tokens = min(load.output_tokens, _WARM_UP_OUTPUT_TOKENS)
        short = replace(load, output_tokens=output_tokens, requests=load.concurrency)
        bodies = load_generator.request_bodies(session.client.served["id"], short, seed=0)
        point = load_generator.send(session.client, bodies, load.concurrency, self.progress.advance)
        if not point["completed_requests"]:
            if session.server:
                session.server.raise_if_crashed()
            raise WorkbenchError(
                f"{session.client.url} failed every request: {point['first_error']}"
            )

    def _time(self, session: VllmSession, load: SpeedLoad, seed: int) -> Point:
        client, tick = session.client, self.progress.advance
        server_pid = session.server.process.group_id if session.server else None
        # vLLM's benchmark cannot send one prompt twice, which a prefix experiment needs.
        if self.bench and not load.sweep.startswith("prefix"):
            try:
                with watching(client, server_pid) as observed:
                    point = vllm_bench.run_bench(self.bench, self.spec, client, load, seed, tick)
            except WorkbenchError as problem:
                # It needs the model's tokenizer, which an attached server's name may not give.
                if isinstance(problem, Cancelled) or not self.may_fall_back:
                    raise
                self.bench = None
            else:
                self.may_fall_back = False
                return point | observed
        bodies = load_generator.request_bodies(client.served["id"], load, seed)
        if load.sweep == "prefix_hit":
            load_generator.send(client, [bodies[0] | {"max_tokens": 1}], 1, tick)
        with watching(client, server_pid) as observed:
            point = load_generator.send(client, bodies, load.concurrency, tick)
        return point | observed
