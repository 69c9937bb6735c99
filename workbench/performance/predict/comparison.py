"""Predicted speed for several variants of one model, under one load."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.core import notes
from workbench.core.dtypes import is_plain
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.origin import Origin
from workbench.core.variants import Variant, parse_variant
from workbench.core.words import in_words
from workbench.memory.pairs import pairs_of, setup_for, variant_of
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup
from workbench.performance.break_even import BreakEven, Tradeoff
from workbench.performance.predict import speed_advice
from workbench.performance.predict.ranges import thin_evidence
from workbench.performance.predict.refusal import FORCED_FP8, refusal
from workbench.performance.predict.roofline import Roofline, build_roofline
from workbench.performance.predict.server import Serving
from workbench.performance.predict.speed import (
    Speed,
    capacity_requests,
    predict_break_even,
    predict_speed,
)
from workbench.performance.predict.trial import Figures, try_load

_ALL_OVERRULED = notes.warning(
    "every_cache_overruled",
    "On this release {cause}, so every variant here has one.",
    cause=FORCED_FP8,
)


@dataclass(frozen=True)
class Timed:
    """A variant's figures under the stated load."""

    origin: Origin
    ttft_ms: float
    tpot_ms: float
    output_tokens_per_s: float
    caveat_notes: tuple[Note, ...] = ()  # what is assumed in applying a stored timing here

    @property
    def caveats(self) -> tuple[str, ...]:
        return tuple(map(str, self.caveat_notes))


@dataclass(frozen=True)
class SpeedComparison:
    """Everything is keyed by the variant's name, and the first is the baseline."""

    load: Load
    rooflines: dict[str, Roofline]
    variants: dict[str, Variant]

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
        weights = self.variants[self.baseline].weights
        return [name for name in self.others if self.variants[name].weights == weights]

    def as_served(self, stored: Variant) -> Variant:
        """A stored variant as this checkpoint runs it: bf16/fp8 is mxfp4/fp8 on gpt-oss."""
        model = self.setup.model
        variant = stored.on_checkpoint(model.checkpoint_quantization)
        # Without scales of the checkpoint's own, `scales=none` changes nothing.
        unscaled = variant.scales == 1 and not model.checkpoint_kv_fp8
        return variant.changed(scales=None) if unscaled else variant

    def name_of(self, stored: Variant) -> str | None:
        """The variant here that a stored or published result is about, if any."""
        served = self.as_served(stored)
        return next((name for name, each in self.variants.items() if each == served), None)

    def label_of(self, label: str) -> str:
        """What to call a stored or published series beside these predictions."""
        try:
            return self.name_of(parse_variant(label)) or label
        except InputError:
            return label  # a rerun's, say, which is more than a variant

    @property
    def requests_at_once(self) -> int:
        """The load's clients or, at a rate, the requests that the baseline runs on average."""
        if self.load.request_rate is None:
            return self.load.concurrency
        return max(round(self.speeds[self.baseline].running_requests), 1)

    @cached_property
    def speeds(self) -> dict[str, Speed]:
        return {name: predict_speed(each, self.load) for name, each in self.rooflines.items()}

    def fits(self, variant: str) -> bool:
        """Whether the cache holds one request. Unlike `speeds`, it takes no simulation."""
        return capacity_requests(self.rooflines[variant], self.load) >= 1

    def at(self, concurrency: int) -> dict[str, Speed]:
        """Under a closed load of such requests that goes on."""
        load = replace(self.load.with_clients(concurrency), num_prompts=None)
        return {name: predict_speed(roofline, load) for name, roofline in self.rooflines.items()}

    @cached_property
    def refusals(self) -> dict[str, Note]:
        """The variants that vLLM would not serve this load with, and why."""
        found = {name: refusal(each.plan, self.load) for name, each in self.rooflines.items()}
        return {name: why for name, why in found.items() if why}

    def is_overruled(self, variant: str) -> bool:
        """Whether vLLM would give an FP8 cache to a variant that asks for a plain one."""
        given = self.rooflines[variant].plan.settings.kv_dtype
        return not self.variants[variant].kv_quantized and not is_plain(given)

    def break_even(self, variant: str, concurrency: int = 1) -> BreakEven:
        pair = self.rooflines[self.baseline], self.rooflines[variant]
        return predict_break_even(*pair, concurrency, self.limit_tokens)

    def tradeoff(self, variant: str) -> Tradeoff:
        """For a request by itself, so that queueing does not pass for prefill."""
        base, other = (self._alone[name] for name in (self.baseline, variant))
        return Tradeoff(base["ttft_ms"], other["ttft_ms"], base["tpot_ms"], other["tpot_ms"])

    @cached_property
    def _alone(self) -> dict[str, Figures]:
        load = self.load
        one = Load(load.input_len, load.output_len, prefix_share=load.prefix_share)
        one = replace(one, shared_len=load.shared_len, acceptance_rate=load.acceptance_rate)
        return {name: try_load(Serving(each, one)).figures for name, each in self.rooflines.items()}

    def advice_notes(self, variants: Iterable[str] = (), simulate: bool = True) -> list[Note]:
        """A note that holds for only some of the variants names them.

        Without `simulate`, nothing is said of queues or of what the cache finds again.
        """
        chosen = list(variants or self.rooflines)
        holders: dict[Note, list[str]] = {}
        for name in chosen:
            speed = self.speeds[name] if simulate else None
            for note in speed_advice.load_advice(self.rooflines[name], self.load, speed):
                holders.setdefault(note, []).append(name)
        advice = [
            note if names == chosen else _only_for(names, note) for note, names in holders.items()
        ]
        if self.is_overruled(self.baseline):
            return [_ALL_OVERRULED, *advice]
        for name in set(self.cache_only[:1]) - self.refusals.keys() if simulate else ():
            pair = self.speeds[self.baseline], self.speeds[name]
            advice += speed_advice.capacity_advice(*pair, self.load)
        return advice

    @property
    def wide_ranges(self) -> Note | None:
        thin = map(thin_evidence, self.rooflines.values())
        return speed_advice.wide_ranges(part for parts in thin for part in parts)


def _only_for(names: list[str], note: Note) -> Note:
    named = notes.info(
        "only_for_variants",
        "{variants}: {note}",
        variants="; ".join(map(in_words, names)),
        note=note,
    )
    return replace(named, severity=note.severity)


def compare_pairs(setup: Setup, load: Load, skip_windows: bool = False) -> SpeedComparison:
    """The weights × cache pairs that this checkpoint allows: four, or two if it is quantized.

    `skip_windows` adds an FP8 cache that leaves sliding-window layers alone, where there are any.
    """
    pairs = pairs_of(setup, skip_windows)
    return _compare({pair: setup_for(setup, pair) for pair in pairs}, load)


def compare_caches(setup: Setup, load: Load) -> tuple[Variant, SpeedComparison]:
    """The set-up as given, with its variant, beside the same with the other kind of cache."""
    own = variant_of(setup)
    if not own.kv_quantized:
        fp8 = setup.with_flags(kv_cache_dtype="fp8")
        return own, _compare({own: setup, variant_of(fp8): fp8}, load)
    plain = own.changed(kv=own.plain, skip=frozenset())
    twin = setup.with_flags(kv_cache_dtype=plain.kv_dtype.name, kv_cache_dtype_skip_layers=None)
    return own, _compare({plain: twin, own: setup}, load)


def plan_for(setup: Setup, load: Load) -> Plan:
    """The length and batch limits that the user left open are fitted to the load."""
    if (setup.flags.max_model_len or -1) < 0:
        # The model's own limit may not fit where this load does.
        rounded_up = -(-load.longest_len // 1024) * 1024
        setup = setup.with_flags(max_model_len=min(rounded_up, setup.model.max_model_len))
    plan = Plan(setup)
    too_few_states = any(problem.code == "state_blocks" for problem in plan.problems)
    if too_few_states and not setup.flags.max_num_seqs and plan.blocks_low:
        # vLLM's default would not start, and no more requests than this could run anyway.
        return Plan(setup.with_flags(max_num_seqs=plan.blocks_low))
    return plan


def _compare(setups: dict[Variant, Setup], load: Load) -> SpeedComparison:
    rooflines = {
        variant.name: build_roofline(plan_for(setup, load)) for variant, setup in setups.items()
    }
    return SpeedComparison(load, rooflines, {variant.name: variant for variant in setups})
