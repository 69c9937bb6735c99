"""Runs a speed experiment: every load against every variant, repeated, and stored as it goes."""

from collections.abc import Iterator, Mapping, Sequence

from workbench import store
from workbench.core import notes
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.load import Load
from workbench.core.model_id import model_that_ran
from workbench.core.notes import Note
from workbench.core.progress import Cancelled, Progress
from workbench.engines import records
from workbench.engines.base import Engine, Needs
from workbench.engines.vllm.engine import VllmEngine
from workbench.engines.vllm.session import VllmSession
from workbench.engines.vllm.variant_flags import with_extra_flags
from workbench.engines.warm.pool import EnginePool
from workbench.performance.measure import load_generator, vllm_bench
from workbench.performance.measure.expected import predicted_for
from workbench.performance.measure.load_monitor import watching
from workbench.performance.measure.replay import Replay, conversations_of
from workbench.performance.measure.spec import SLACK_TOKENS, SpeedLoad, SpeedSpec
from workbench.performance.points import LoadFigures, SpeedPointRow, row_of
from workbench.performance.traffic_shape import shape_of

_WARM_UP_OUTPUT_TOKENS = 8
# Conversations are seldom all under way at once, and their prompts may be very long.
_WARM_UP_CONVERSATIONS = 8
# What a server must be able to run at once, where a rate has no cap.
_UNCAPPED_REQUESTS = 256


def run_speed(experiment_id: str, spec: SpeedSpec, pool: EnginePool, progress: Progress) -> None:
    engine, variants = pool.vllm(spec), spec.parsed_variants
    _, limit_tokens = engine.prepare(variants, progress)
    loads, sweep_notes = _loads(spec, engine, limit_tokens)
    room = _room_for(loads, limit_tokens)
    meter = _Meter(spec, progress)
    progress.expect(spec.starts * len(variants) * spec.repeats * len(loads))

    experiment = records.experiment_row(experiment_id, spec, engine, spec.workload(loads))
    experiment["device"] = engine.device or spec.gpu
    unsaved: dict[str, Sequence[Mapping[str, object]]] = {"experiments": [experiment]}
    run_ids: list[str] = []
    predicted: dict[tuple[int, Load], SpeedPointRow] = {}
    for turn, (start, repeats) in enumerate(_turns(spec)):
        for position, variant in enumerate(variants):
            if spec.starts > 1:
                pool.servers.release()
            session = engine.open(variant, room, progress, position)
            if turn == 0:
                run = records.run_row(experiment_id, position, variant, engine, session.resolved)
                run["warnings"] += [note.text for note in sweep_notes]
                # How tokens would be scored concerns quality alone.
                unsaved["runs"] = [run | {"kl_method": None, "scored_by": None}]
                run_ids.append(run["run_id"])
                if position == 0:
                    experiment["model"] = model_that_ran(spec.model, run["served_model"])
            ids: SpeedPointRow = {
                "experiment_id": experiment_id,
                "run_id": run_ids[position],
                "start_index": start,
                "gpu_count": spec.gpu_count(variant),
            }
            points: list[SpeedPointRow] = []
            try:
                for step, point in meter.measure(session, variant.name, loads, repeats):
                    points.append(ids | point)
                    if step.sweep == "traffic":
                        key = position, step.load
                        if key not in predicted:
                            model, device = variant.model or spec.model, experiment["device"]
                            flags = with_extra_flags(spec.for_arm(variant)).flags
                            predicted[key] = predicted_for(
                                step.load, point, session, model, device, variant, flags
                            )
                        points[-1] |= predicted[key]
            finally:
                if points:
                    store.save(f"{run_ids[position]}-{turn}", unsaved | {"speed_points": points})
            unsaved = {}


def _loads(
    spec: SpeedSpec, engine: Engine, limit_tokens: int | None
) -> tuple[list[SpeedLoad], list[Note]]:
    """The loads, with the default contexts cut to what the GPU holds, and a note if they were."""
    loads = spec.loads(limit_tokens)
    if not isinstance(engine, VllmEngine):
        return loads, []
    held_tokens = engine.launcher.longest_tokens(_most_at_once(loads))
    if not held_tokens or (limit_tokens and held_tokens >= limit_tokens):
        return loads, []
    capped = spec.loads(held_tokens)
    note = notes.warning(
        "timed_short_sweep",
        "The context sweep was shortened: the planner trusts this GPU to hold "
        "{tokens:,} tokens under every variant.",
        tokens=held_tokens,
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
    longest = max(map(_longest_tokens, loads))
    if limit_tokens and longest > limit_tokens:
        raise InputError(
            f"The longest request has {longest:,} tokens with its output, and the model takes "
            f"{limit_tokens:,}. Choose shorter lengths."
        )
    max_len_tokens = min(longest + SLACK_TOKENS, limit_tokens or 2**31)
    return Needs(max_len_tokens, _most_at_once(loads))


def _longest_tokens(step: SpeedLoad) -> int:
    if step.sweep != "traffic":
        return step.load.total_len
    return max(call.prompt + call.output for each in conversations_of(step.load) for call in each)


def _most_at_once(loads: list[SpeedLoad]) -> int:
    return max(s.load.concurrency if s.load.is_capped else _UNCAPPED_REQUESTS for s in loads)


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
    ) -> Iterator[tuple[SpeedLoad, SpeedPointRow]]:
        for repeat in repeats:
            for seed, step in enumerate(loads):
                load = step.load
                what = f"{name}, {load.input_len:,} tokens in, concurrency {load.concurrency}"
                if step.sweep == "traffic":
                    what = f"{name}, {load.words}"
                if repeat == 0:
                    self.progress.phase("measure", f"warming up {what}")
                    self._warm_up(session, step)
                self.progress.phase("measure", what)
                point = self._time(session, step, seed)
                if point["failed_requests"] and session.server:
                    session.server.raise_if_crashed()
                # The lengths that were asked for stand only where the server counted none.
                point.setdefault("input_tokens", load.input_len)
                point.setdefault("output_tokens", load.output_len)
                point["concurrency"] = load.concurrency if load.is_capped else None
                point["request_rate_per_s"] = load.request_rate
                point["traffic_json"] = shape_of(load)
                yield step, row_of(point, {"sweep": step.sweep, "repeat_index": repeat})
                self.progress.advance(1)

    def _warm_up(self, session: VllmSession, step: SpeedLoad) -> None:
        """The first batch of a new shape compiles kernels and fills caches."""
        most = _WARM_UP_CONVERSATIONS if step.sweep == "traffic" else step.load.concurrency
        output_len = min(step.load.output_len, _WARM_UP_OUTPUT_TOKENS)
        load = Load(
            step.load.input_len, output_len, min(step.load.concurrency, most, step.requests)
        )
        short = SpeedLoad(step.sweep, load, load.concurrency)
        bodies = load_generator.request_bodies(session.client.served["id"], short, seed=0)
        point = load_generator.send(session.client, bodies, load.concurrency, self.progress.advance)
        if not point["completed_requests"]:
            if session.server:
                session.server.raise_if_crashed()
            raise WorkbenchError(
                f"{session.client.url} failed every request: {point['first_error']}"
            )

    def _time(self, session: VllmSession, step: SpeedLoad, seed: int) -> LoadFigures:
        client, tick = session.client, self.progress.advance
        server_pid = session.server.process.group_id if session.server else None
        if self.bench and vllm_bench.can_send(step):
            try:
                with watching(client, server_pid) as observed:
                    point = vllm_bench.run_bench(self.bench, self.spec, client, step, seed, tick)
            except WorkbenchError as problem:
                # It needs the model's tokenizer, which an attached server's name may not give.
                if isinstance(problem, Cancelled) or not self.may_fall_back:
                    raise
                self.bench = None
            else:
                self.may_fall_back = False
                return point | observed
        if step.sweep == "traffic":
            replay = Replay(client.served["id"], step.load)
            if opening := replay.opening():
                load_generator.send(client, [opening], 1, tick)
            with watching(client, server_pid) as observed:
                point = load_generator.play(client, replay.scripts(), step.load.concurrency, tick)
            return point | observed
        bodies = load_generator.request_bodies(client.served["id"], step, seed)
        if step.sweep == "prefix_hit":
            load_generator.send(client, [bodies[0] | {"max_tokens": 1}], 1, tick)
        with watching(client, server_pid) as observed:
            point = load_generator.send(client, bodies, step.load.concurrency, tick)
        return point | observed
