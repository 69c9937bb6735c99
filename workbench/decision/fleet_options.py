"""The smallest fleet for each GPU and dtype pair, ranked, and what FP8 changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from workbench.core import flags, notes
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.variants import Variant
from workbench.decision.easing import easing_notes, length_note
from workbench.decision.fleet import Fleet, Targets, share_of, smallest_fleet
from workbench.decision.recommendation import degraded_note
from workbench.decision.verdicts import Quality
from workbench.memory.command import serve_command
from workbench.memory.pairs import setup_for
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import SpeedComparison
from workbench.performance.predict.speed import Speed, predict_speed
from workbench.performance.predict.speed_advice import load_advice

# The flags by which a user can set each limit.
CAPS = {
    "max_num_seqs": ("max_num_seqs",),
    "cache": ("kv_cache_memory_bytes", "num_gpu_blocks_override"),
}


@dataclass(frozen=True)
class Option(Fleet):
    variant: Variant
    baseline: Variant
    quality: Quality | None
    quality_gaps: tuple[Note, ...]  # none for the baseline, or for a pass that covers this load
    gpu_per_hour: float | None
    asked: Setup

    @property
    def setup(self) -> Setup:
        return self.roofline.plan.setup

    @property
    def gpu(self) -> str:
        return self.setup.gpu.name

    @property
    def cost_per_hour(self) -> float | None:
        return None if self.gpu_per_hour is None else self.gpu_per_hour * self.gpus

    @property
    def command(self) -> str:
        """Starts one replica."""
        return serve_command(self.setup)

    def speed_with(self, replicas: int, load: Load) -> Speed:
        return predict_speed(self.roofline, share_of(load, replicas))


@dataclass(frozen=True)
class LeftOut:
    gpu: str
    variant: Variant
    baseline: Variant
    why: Note


@dataclass(frozen=True)
class Fleets:
    load: Load
    targets: Targets
    options: list[Option]  # the best first
    left_out: list[LeftOut]
    assumption_notes: tuple[Note, ...] = ()

    @property
    def best(self) -> Option | None:
        return self.options[0] if self.options else None

    @property
    def answer_note(self) -> Note:
        """What FP8 changes, on the best option's kind of GPU."""
        if not (best := self.best):
            return notes.warning(
                "fleet.none",
                "No fleet that was tried carries this load within both targets (predicted).",
            )
        same = [each for each in self.options if each.gpu == best.gpu]
        plain = next((each for each in same if each.variant == each.baseline), None)
        gpu, gpus, variant, baseline = best.gpu, best.gpus, best.variant, best.baseline
        if plain is best:
            return notes.info(
                "fleet.no_change", gpu=gpu, gpus=gpus, baseline=baseline, compared=len(same) > 1
            )
        return notes.info(
            "fleet.fp8_saves",
            gpu=gpu,
            gpus=gpus,
            variant=variant,
            baseline=baseline,
            baseline_gpus=plain.gpus if plain else None,
            saved_per_hour=(best.gpu_per_hour or 0) * (plain.gpus - gpus) if plain else 0,
            verified=not best.quality_gaps,
        )

    @property
    def detail_notes(self) -> list[Note]:
        """About the best option, then why others are missing."""
        found = [*(self._about(self.best) if self.best else []), *self.assumption_notes]
        if len({each.gpu for each in self.options}) > 1:
            unpriced = tuple(dict.fromkeys(e.gpu for e in self.options if e.gpu_per_hour is None))
            if self.options[0].gpu_per_hour is None:
                found.append(
                    notes.info(
                        "fleet_ranked.by_count",
                        "Without prices, options are ranked by their number of GPUs, which "
                        "favours large cards.",
                    )
                )
            elif unpriced:
                found.append(
                    notes.info(
                        "fleet_ranked.unpriced",
                        "Options on {gpus:and} have no price, so they come last.",
                        gpus=unpriced,
                    )
                )
        alike: dict[tuple[str, Variant, Note], list[Variant]] = {}
        for each in self.left_out:
            alike.setdefault((each.gpu, each.baseline, each.why), []).append(each.variant)
        return found + [
            notes.info("fleet_left_out", gpu=gpu, variants=tuple(names), baseline=base, why=why)
            for (gpu, base, why), names in alike.items()
        ]

    def _about(self, best: Option) -> list[Note]:
        speed, plan, rate = best.speed, best.roofline.plan, self.load.request_rate or 0
        ttft, tpot = speed.ranges["p95_ttft_ms"], speed.ranges["p95_tpot_ms"]
        found = [
            notes.info(
                "fleet_layout",
                replicas=best.replicas,
                gpus=best.setup.flags.gpu_count,
                request_rate=rate / best.replicas,
                max_request_rate=speed.max_request_rate,
                limit=best.limit,
            )
        ]
        found += [
            notes.warning(
                "fleet_capped",
                "Your {flag} {value} holds each replica back. Raise it, or leave it out to have "
                "it chosen, and fewer GPUs may do.",
                flag=flags.option(name),
                value=value,
            )
            for name in CAPS.get(best.limit, ())
            if (value := getattr(best.asked.flags, name))
        ]
        if ttft[1] > self.targets.ttft_ms or tpot[1] > self.targets.tpot_ms:
            found.append(
                notes.warning(
                    "fleet_may_miss",
                    "A real run may miss a target: its p95 is likely to be {ttft_ms[0]:,.0f} to "
                    "{ttft_ms[1]:,.0f} ms for the first token, and {tpot_ms[0]:,.1f} to "
                    "{tpot_ms[1]:,.1f} ms for each one after. Time one replica before you commit "
                    "to the fleet.",
                    ttft_ms=ttft,
                    tpot_ms=tpot,
                )
            )
        if best.quality_gaps:
            found.append(notes.warning("fleet_unverified", gaps=best.quality_gaps))
        elif best.quality and best.variant != best.baseline:
            found.append(notes.info("choice_quality", quality=best.quality))
        advice = load_advice(best.roofline, share_of(self.load, best.replicas), speed)
        found += [note for note in advice if note.code != "load_waits"]
        eased = easing_notes(best.asked, best.setup)
        return [*found, *eased, length_note(plan, self.load), *plan.traps]


def rank_fleets(
    questions: Iterable[tuple[Setup, SpeedComparison, dict[str, Quality]]],
    load: Load,
    targets: Targets,
    prices: Mapping[str, float],
) -> Fleets:
    """Each question is one kind of GPU, with its pairs and their stored verdicts."""
    options, left_out = [], []
    for setup, comparison, quality in questions:
        gpu, baseline = setup.gpu.name, comparison.variants[comparison.baseline]
        for name, variant in comparison.variants.items():
            out = degraded_note(name, comparison, quality)
            if comparison.is_overruled(name):
                out = notes.warning("ruled_out.overruled")
            correction = comparison.rooflines[name].correction
            found = out or smallest_fleet(setup_for(setup, variant), load, targets, correction)
            if isinstance(found, Note):
                left_out.append(LeftOut(gpu, variant, baseline, found))
                continue
            gaps = _quality_gaps(name, comparison, quality.get(name))
            options.append(
                Option(
                    **vars(found),
                    variant=variant,
                    baseline=baseline,
                    quality=quality.get(name),
                    quality_gaps=gaps,
                    gpu_per_hour=prices.get(gpu),
                    asked=setup,
                )
            )
    return Fleets(load, targets, sorted(options, key=_rank), left_out)


def _quality_gaps(
    name: str, comparison: SpeedComparison, quality: Quality | None
) -> tuple[Note, ...]:
    if name == comparison.baseline:
        return ()
    if quality and quality.verdict == "within_margin":
        return tuple(quality.untested(comparison))
    return (notes.info("unmeasured.quality", variant=name, baseline=comparison.baseline),)


def _rank(option: Option) -> tuple[float, ...]:
    """By cost, then by count. Of equals, the best proven, the least changed, the smallest card."""
    own, base = option.variant, option.baseline
    return (
        option.cost_per_hour is None,
        option.cost_per_hour or 0,
        option.gpus,
        own != base,
        bool(option.quality_gaps),
        (own.weights != base.weights) + (own.kv != base.kv),
        option.setup.gpu.memory_gib,
        -option.speed.max_request_rate * option.replicas,
    )
