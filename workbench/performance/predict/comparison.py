"""Predicted speed for several variants of one model, under one load."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.load import Load
from workbench.core.origin import Origin
from workbench.memory.pairs import pairs_of, setup_for, variant_of
from workbench.memory.plan import make_plan
from workbench.memory.settings import DTYPE_BYTES
from workbench.memory.setup import Setup
from workbench.performance.break_even import BreakEven, Tradeoff
from workbench.performance.predict import speed_advice
from workbench.performance.predict.roofline import Roofline, build_roofline
from workbench.performance.predict.speed import Speed, predict_break_even, predict_speed

OVERRULED = "the checkpoint forces an FP8 cache"


@dataclass(frozen=True)
class Timed:
    """A variant's figures under the stated load."""

    origin: Origin
    ttft_ms: float
    tpot_ms: float
    output_tokens_per_s: float
    caveats: tuple[str, ...] = ()  # what is assumed in applying a stored timing here


@dataclass(frozen=True)
class SpeedComparison:
    load: Load
    rooflines: dict[str, Roofline]  # by variant; the first is the baseline

    @property
    def baseline(self) -> str:
        return next(iter(self.rooflines))

    @property
    def others(self) -> list[str]:
        return list(self.rooflines)[1:]

    @property
    def setup(self) -> Setup:
        return self.rooflines[self.baseline].plan.setup

    @property
    def limit_tokens(self) -> int:
        return max(self.setup.model.max_model_len, self.load.total_len)

    @cached_property
    def cache_only(self) -> list[str]:
        """The variants that keep the baseline's weights and narrow its cache."""
        weights = self.baseline.partition("/")[0]
        return [name for name in self.others if name.startswith(f"{weights}/")]

    @cached_property
    def speeds(self) -> dict[str, Speed]:
        return self.at(self.load.concurrency)

    def at(self, concurrency: int) -> dict[str, Speed]:
        load = replace(self.load, concurrency=concurrency)
        return {name: predict_speed(roofline, load) for name, roofline in self.rooflines.items()}

    def is_overruled(self, variant: str) -> bool:
        """Whether vLLM would give an FP8 cache to a variant that asks for a plain one."""
        asks_plain = variant.partition("/")[2] in PLAIN_DTYPES
        return asks_plain and self.rooflines[variant].plan.settings.kv_dtype not in DTYPE_BYTES

    def timed_pair(self, variant: str, measured: dict[str, Timed]) -> tuple[Timed, Timed]:
        """The baseline's figures and a variant's: measured where both are, else predicted.

        A ratio of a measured figure to a predicted one would show the model's error as FP8's gain.
        """
        pair = (self.baseline, variant)
        if measured.keys() >= set(pair):
            return measured[self.baseline], measured[variant]
        base, other = (
            Timed("predicted", speed.ttft_ms, speed.tpot_ms, speed.output_tokens_per_s)
            for speed in map(self.speeds.__getitem__, pair)
        )
        return base, other

    def break_even(self, variant: str, concurrency: int = 1) -> BreakEven:
        pair = self.rooflines[self.baseline], self.rooflines[variant]
        return predict_break_even(*pair, concurrency, self.limit_tokens)

    def tradeoff(self, variant: str) -> Tradeoff:
        """For a request by itself, so that queueing does not pass for prefill."""
        base, other = (self._alone[name] for name in (self.baseline, variant))
        return Tradeoff(base.ttft_ms, other.ttft_ms, base.tpot_ms, other.tpot_ms)

    @cached_property
    def _alone(self) -> dict[str, Speed]:
        return self.at(1)

    def advice(self, variants: Iterable[str] = ()) -> list[str]:
        """A sentence that holds for only some of the variants names them."""
        chosen = list(variants or self.rooflines)
        holders: dict[str, list[str]] = {}
        for name in chosen:
            for text in speed_advice.load_advice(
                self.rooflines[name], self.load, self.speeds[name]
            ):
                holders.setdefault(text, []).append(name)
        advice = [
            text if names == chosen else f"{', '.join(names)}: {text}"
            for text, names in holders.items()
        ]
        if self.is_overruled(self.baseline):
            return [f"On this release {OVERRULED}, so every variant here has one.", *advice]
        for name in self.cache_only[:1]:
            advice += speed_advice.capacity_advice(self.speeds[self.baseline], self.speeds[name])
        return advice

    @property
    def unvalidated(self) -> list[str]:
        parts = (
            part for each in self.rooflines.values() for part in speed_advice.unvalidated(each)
        )
        return list(dict.fromkeys(parts))


def compare_pairs(setup: Setup, load: Load, skip_windows: bool = False) -> SpeedComparison:
    """The weights × cache pairs that this checkpoint allows: four, or two if it is quantized.

    `skip_windows` adds an FP8 cache that leaves sliding-window layers alone, where there are any.
    """
    pairs = pairs_of(setup, skip_windows)
    return _compare({pair.name: setup_for(setup, pair) for pair in pairs}, load)


def compare_caches(setup: Setup, load: Load) -> tuple[str, SpeedComparison]:
    """The set-up exactly as given, by name, beside the same with the other kind of cache."""
    own = variant_of(setup)
    if not own.kv_quantized:
        fp8 = setup.with_flags(kv_cache_dtype="fp8")
        return own.name, _compare({own.name: setup, variant_of(fp8).name: fp8}, load)
    plain = own.changed(kv=own.plain, skip=frozenset())
    twin = setup.with_flags(kv_cache_dtype=plain.kv_dtype.name, kv_cache_dtype_skip_layers=None)
    return own.name, _compare({plain.name: twin, own.name: setup}, load)


def _compare(setups: dict[str, Setup], load: Load) -> SpeedComparison:
    """The length and batch limits that the user left open are fitted to the load."""
    rooflines = {}
    for name, setup in setups.items():
        if (setup.flags.max_model_len or -1) < 0:
            # The model's own limit may not fit where this load does.
            rounded_up = -(-load.total_len // 1024) * 1024
            setup = setup.with_flags(max_model_len=min(rounded_up, setup.model.max_model_len))
        plan = make_plan(setup)
        too_few_states = any(problem.code == "state_blocks" for problem in plan.problems)
        if too_few_states and not setup.flags.max_num_seqs and plan.blocks_low:
            # vLLM's default would not start, and no more requests than this could run anyway.
            plan = make_plan(setup.with_flags(max_num_seqs=plan.blocks_low))
        rooflines[name] = build_roofline(plan)
    return SpeedComparison(load, rooflines)
