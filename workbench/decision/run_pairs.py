"""Any two stored runs side by side, or the reason that they cannot be compared."""

import html
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from workbench.core import notes
from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.notes import Note
from workbench.core.rows import RunRow, VerdictName
from workbench.core.scores import Scores, common_prefix_length
from workbench.core.words import listed
from workbench.decision.speed_gate import SpeedGate, read_limit, speed_gate
from workbench.performance.analysis.speed_findings import (
    load_note,
    merge_repeats,
    same_load,
)
from workbench.performance.points import LoadSummary, TimedPoint, figure_of
from workbench.quality.analysis.divergence import token_columns
from workbench.quality.analysis.figures import Figures, measure
from workbench.quality.analysis.intervals import mean_interval
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.plain_verdict import Subject, plain_verdict, standing_of, too_few
from workbench.quality.analysis.results import Assessment, Results
from workbench.quality.analysis.verdict import Verdict, judge

_CONFIDENCE = 0.95
# Random arrivals and the last requests of a run move its throughput by less than this.
_SAME_THROUGHPUT = 0.1
_SETTINGS = {
    "model": "Model",
    "variant": "Variant",
    "origin": "Origin",
    "device": "Device",
    "engine_version": "Engine version",
    "backend": "Attention backend",
    "resolved_kv_dtype": "KV dtype resolved",
    "scale_source": "Scales",
    "prefix_caching": "Prefix caching",
    "speculation": "Speculation",
    "enforce_eager": "Eager mode",
    "workload": "Workload",
}
_SPEED_FIGURES = {
    "output_tokens_per_s": "Output (tokens/s)",
    "ttft_p50_ms": "TTFT p50 (ms)",
    "tpot_p50_ms": "TPOT p50 (ms)",
    "itl_p50_ms": "ITL p50 (ms)",
}


class PairedRun(RunRow, total=False):
    """A run, with these columns of its experiment."""

    kind: str
    model: str
    device: str | None
    workload: str | None


@dataclass(frozen=True, eq=False)
class Side:
    run: PairedRun
    # The rows of `outputs`, with each prompt's prompt_sha256, cluster, task and text as `prompt`.
    outputs: pd.DataFrame
    tokens: pd.DataFrame
    points: list[TimedPoint]


@dataclass(frozen=True)
class Judging:
    """What the second run's outputs are held to."""

    margins: Margins
    # The noise floor of the first run's experiment.
    control: Figures
    # Where the first run is the second's own baseline, its experiment has already judged it.
    verdict: Verdict | None = None
    # What its own experiment showed that rules out a pass.
    obstacles: tuple[Note, ...] = ()

    @classmethod
    def of(
        cls, first: Results, second: Results, run_ids: tuple[str, str], margins: Margins
    ) -> Self:
        """From the experiments of the two runs, which may be one."""
        assessments = second.assess(margins)
        own = next(each for each in assessments if each.run["run_id"] == run_ids[1])
        if assessments[0].run["run_id"] == run_ids[0]:
            return cls(margins, assessments[0].figures, own.verdict)
        obstacles = [*second.obstacles(own.run), *_decoding_differs(own, margins)]
        return cls(margins, first.assess(margins)[0].figures, obstacles=tuple(obstacles))


def _decoding_differs(own: Assessment, margins: Margins) -> list[Note]:
    """Two runs are compared by their replays, which speak only for a run that decodes alike."""
    decoded = own.figures.decoded
    if decoded is None:
        return []
    in_replay = own.figures.kl_nats.value if own.run["position"] else 0
    astray = decoded.astray and not decoded.sampled
    if not astray and decoded.overall.kl_nats.value - in_replay <= margins.kl_nats:
        return []
    text = "its own replies are further from its baseline than its replay shows. See its experiment"
    return [notes.warning("pair.decoding", text)]


@dataclass(frozen=True, repr=False, eq=False)
class RunPair:
    """Two runs side by side. `differences` has the settings in which they differ."""

    comparable: bool
    # The answer, or why there is none.
    answer: Note
    differences: pd.DataFrame
    doubts: list[Note] = field(default_factory=list)
    figures: pd.DataFrame = field(default_factory=pd.DataFrame)
    # For outputs: a row for each prompt that both ran, the most divergent first.
    prompts: pd.DataFrame = field(default_factory=pd.DataFrame)
    # For outputs: of the second run, with the first as its baseline.
    judged: Verdict | None = None
    # For timings: the points of the first run and of the second.
    timed: tuple[list[TimedPoint], list[TimedPoint]] | None = None

    @property
    def verdict(self) -> VerdictName | None:
        """The second run's, against the first. None for timings and for runs not comparable."""
        return self.judged.name if self.judged else None

    @property
    def verdict_text(self) -> str | None:
        if self.judged is None:
            return None
        if standing_of(why := self.judged.why) == "too_few":
            return too_few([why], "shared prompt")
        return plain_verdict(why, Subject("the second run"), Subject("the first run"), None)

    def passes(
        self, *, fail_on_degraded: bool = True, fail_unless_within_margin: bool = False
    ) -> bool:
        """Whether the second run gets through the gates. Without a verdict it gets through none.

        Args:
            fail_on_degraded: Fail when it is degraded.
            fail_unless_within_margin: Fail unless it is within margin.
        """
        if fail_unless_within_margin:
            return self.verdict == "within_margin"
        return not (fail_on_degraded and self.verdict in (None, "degraded"))

    def speed_gate(self, limit: str | float) -> SpeedGate:
        """Whether the second run is more than `limit` worse in throughput, TTFT or TPOT.

        Args:
            limit: Such as "10%" or 0.1.

        Returns:
            Its `passes` is false for a slowdown beyond noise, and for runs that it refuses: those
            with different loads or with failed requests.
        """
        share = read_limit(limit)
        if self.timed:
            return speed_gate(*self.timed, share)
        reason = self.answer.values.get("reason")
        untimed = notes.stop("gate.untimed", "they compared outputs, and timed nothing")
        return SpeedGate(share, refusal=reason if isinstance(reason, Note) else untimed)

    @property
    def summary(self) -> str:
        return self.answer.text

    @property
    def cautions(self) -> list[str]:
        return [note.text for note in self.doubts]

    def __repr__(self) -> str:
        return " ".join(filter(None, [self.summary, self.verdict_text, *self.cautions]))

    def _repr_html_(self) -> str:
        tables = [t.to_html(index=False) for t in (self.figures, self.differences) if len(t)]
        return f"<p>{html.escape(repr(self))}</p>{''.join(tables)}"


def compare(first: Side, second: Side, same_model: bool, judging: Judging | None = None) -> RunPair:
    differences = pd.DataFrame(
        [
            [label, _setting(first, key), _setting(second, key)]
            for key, label in _SETTINGS.items()
            if first.run.get(key) != second.run.get(key)
        ],
        columns=["Setting", "First", "Second"],
    )
    timed = [side.run["kind"] == "speed" for side in (first, second)]
    if first.run["run_id"] == second.run["run_id"]:
        return _refused(notes.stop("pair.same_run", "they are the same run"), differences)
    if timed[0] != timed[1]:
        return _refused(
            notes.stop("pair.kinds", "one measured speed, and the other compared outputs"),
            differences,
        )
    if not same_model:
        models = first.run["model"], second.run["model"]
        return _refused(
            notes.stop("pair.models", "they ran different models, {models:and}", models=models),
            differences,
        )
    if timed[0]:
        return replace(_speeds(first, second, differences), timed=(first.points, second.points))
    return _outputs(first, second, differences, judging)


def _setting(side: Side, key: str) -> str:
    if key == "scale_source" and side.run["kv_dtype"] in PLAIN_DTYPES:
        return "not used"
    return "unknown" if side.run.get(key) is None else str(side.run.get(key))


def _refused(reason: Note, differences: pd.DataFrame) -> RunPair:
    return RunPair(
        False,
        notes.stop(
            "pair.not_comparable", "These runs are not comparable: {reason}.", reason=reason
        ),
        differences,
    )


def _cautions(first: Side, second: Side) -> list[Note]:
    causes = ("model", "variant", "device", "engine_version", "backend")
    changed = tuple(_SETTINGS[k].lower() for k in causes if first.run.get(k) != second.run.get(k))
    cautions = (
        [
            notes.warning(
                "pair.several_causes",
                "Several things differ ({changed:commas}), so none alone explains a change.",
                changed=changed,
            )
        ]
        if len(changed) > 1
        else []
    )
    origins = first.run["origin"], second.run["origin"]
    if origins[0] != origins[1]:
        cautions.append(
            notes.warning(
                "pair.origins",
                "The first is {origins[0]} and the second {origins[1]}.",
                origins=origins,
            )
        )
    return cautions


def _speeds(first: Side, second: Side, differences: pd.DataFrame) -> RunPair:
    # A prefix hit skips prefill, so it is no repeat of the same load without one.
    ones, others = (
        merge_repeats(point for point in side.points if point["sweep"] != "prefix_hit")
        for side in (first, second)
    )
    pairs = [(one, other) for one in ones for other in others if same_load(one, other)]
    rows = [
        [f"{load_note(one)}, {one['output_tokens']:,} out", label, *values]
        for one, other in pairs
        for key, label in _SPEED_FIGURES.items()
        if all(values := (figure_of(one, key), figure_of(other, key)))
    ]
    if not rows:
        ran = ("; ".join(load_note(point).text for point in each[:3]) for each in (ones, others))
        reason = notes.stop(
            "pair.no_shared_load",
            "they share no load, in known lengths, concurrency and rate. The first ran "
            "{loads[0]}, and the second {loads[1]}",
            loads=tuple(each or "no finished load" for each in ran),
        )
        return _refused(reason, differences)
    figures = pd.DataFrame(rows, columns=["Load", "Figure", "First", "Second"])
    figures["Second / first"] = figures["Second"] / figures["First"]
    summary = _speed_summary(pairs)
    cautions = _cautions(first, second)
    if any(point["failed_requests"] for point in first.points + second.points):
        cautions.append(
            notes.warning(
                "pair.failed_requests", "Some requests failed, and are left out of these figures."
            )
        )
    return RunPair(True, summary, differences, cautions, figures)


def _speed_summary(pairs: list[tuple[LoadSummary, LoadSummary]]) -> Note:
    """A request rate dictates the throughput, so loads at a rate are told by their latency."""
    closed = [pair for pair in pairs if not pair[0]["request_rate_per_s"]]
    for key, label in _SPEED_FIGURES.items():
        if ratios := [ratio for pair in closed if (ratio := _ratio(pair, key))]:
            ends = dict.fromkeys(f"{ratio:.2f}×" for ratio in (min(ratios), max(ratios)))
            return notes.info(
                "pair.speeds",
                "{figure} of the second run is {span} that of the first, on the "
                "{loads:count load} they share.",
                figure=label,
                span=" to ".join(ends),
                loads=len(ratios),
            )
    busiest = max(pairs, key=lambda pair: pair[0]["request_rate_per_s"] or 0)
    return notes.info(
        "pair.paced",
        _paced,
        load=load_note(busiest[0]),
        gap=_ratio(busiest, "itl_p50_ms") or _ratio(busiest, "tpot_p50_ms"),
        ttft=_ratio(busiest, "ttft_p50_ms"),
        throughput=_ratio(busiest, "output_tokens_per_s"),
    )


def _paced(load: Note, gap: float | None, ttft: float | None, throughput: float | None) -> str:
    def change(ratio: float) -> str:
        size = f"{abs(ratio - 1):.0%}"
        return "the same" if size == "0%" else f"{size} {'shorter' if ratio < 1 else 'longer'}"

    times = {"the gap between tokens": gap, "the wait for the first token": ttft}
    changes = listed(f"{name} is {change(ratio)}" for name, ratio in times.items() if ratio)
    text = f"At {load}, {changes or 'no latency was recorded'} in the second run."
    if throughput and abs(throughput - 1) > _SAME_THROUGHPUT:
        slower = "second" if throughput < 1 else "first"
        return (
            f"{text} Its throughput is {throughput:.2f}× that of the first, which suggests that "
            f"the {slower} fell behind the rate."
        )
    return f"{text} The rate sets the throughput of both."


def _ratio(pair: tuple[LoadSummary, LoadSummary], key: str) -> float | None:
    one, other = (figure_of(each, key) for each in pair)
    return other / one if one and other else None


def _outputs(
    first: Side, second: Side, differences: pd.DataFrame, judging: Judging | None
) -> RunPair:
    ones, others = (side.outputs.drop_duplicates("prompt_sha256") for side in (first, second))
    shared = ones.merge(others, on="prompt_sha256", suffixes=("", "_2"))
    if shared.empty:
        if set(ones["prompt"]) & set(others["prompt"]):
            return _refused(
                notes.stop(
                    "pair.other_tokens",
                    "their prompts read the same but became different tokens, through another "
                    "tokenizer, chat template, system prompt or date in the template",
                ),
                differences,
            )
        return _refused(
            notes.stop("pair.no_shared_prompt", "they have no prompt in common"), differences
        )
    for order, side in (("first", first), ("second", second)):
        if broken := int(side.tokens["kl_nats"].isna().sum()):
            return _refused(
                notes.stop(
                    "pair.broken",
                    "the {order} has no finite logprobs for {tokens:,} of its tokens",
                    order=order,
                    tokens=broken,
                ),
                differences,
            )
    replays = [dict(iter(side.tokens.groupby("prompt_index"))) for side in (first, second)]
    rows = shared.to_dict("records")
    tokens = [
        _one_text(replays[0][row["prompt_index"]], replays[1][row["prompt_index_2"]])
        for row in rows
    ]
    prompts = pd.DataFrame(map(_one_prompt, rows, tokens))
    prompts = prompts.sort_values("mean_kl_nats", ascending=False, ignore_index=True)
    counts = prompts["compared_tokens"]
    kl = mean_interval(prompts["mean_kl_nats"] * counts, counts, _CONFIDENCE)
    summary = notes.info(
        "pair.outputs",
        "The two runs wrote the same text for {same} of {prompts} shared prompts. On {tokens:,} "
        "tokens with the same context, their top tokens agree {agreement:.1%} of the time, and "
        "mean KL from the first to the second is at least {kl_nats:.2g}{bounds} nats.",
        same=int(prompts["first_divergence"].isna().sum()),
        prompts=len(prompts),
        tokens=int(counts.sum()),
        agreement=float(1 - prompts["flips"].sum() / counts.sum()),
        kl_nats=kl.value,
        bounds=f" ({max(kl.low, 0):.2g} to {kl.high:.2g})" if kl.bounded else "",
    )
    cautions = _cautions(first, second)
    if len(shared) < max(len(ones), len(others)):
        cautions.append(
            notes.warning(
                "pair.other_prompts",
                "The runs have {counts:and} prompts; only shared ones count.",
                counts=(len(ones), len(others)),
            )
        )
    if first.run["kl_method"] != second.run["kl_method"]:
        cautions.append(
            notes.warning(
                "pair.kl_methods",
                "The two runs found KL from their own baselines by different methods.",
            )
        )
    figures = _own_figures(shared, replays)
    verdicts = (_setting(side, "verdict").replace("_", " ") for side in (first, second))
    figures.loc[len(figures)] = ["Verdict on all its prompts", *verdicts]
    judged = (judging.verdict or _judged(shared, pd.concat(tokens), judging)) if judging else None
    return RunPair(True, summary, differences, cautions, figures, prompts, judged)


def _judged(shared: pd.DataFrame, tokens: pd.DataFrame, judging: Judging) -> Verdict:
    """By the rules of `run`, on a lower bound of KL."""
    outputs = shared.assign(**{c: shared[f"{c}_2"] for c in ("correct", "collapse", "answered")})
    columns = ["prompt_index", "correct", "collapse", "answered"]
    prompts = shared[["prompt_index", "cluster", "task"]]
    tokens = tokens.reset_index(drop=True)
    figures = measure(tokens, outputs[columns], shared[columns], prompts, judging.margins)
    return judge(figures, judging.margins, False, judging.control, obstacles=judging.obstacles)


def _one_text(one: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Each run scored its own baseline's text, so they compare only while those two agree."""
    agreed = common_prefix_length(one["token_id"].tolist(), other["token_id"].tolist())
    count = min(agreed + 1, len(one), len(other))
    ours, theirs = _scores(one.head(count)), _scores(other.head(count))
    # Where the texts split, the context is still the same but the scored token is not.
    theirs.logprobs[agreed:] = np.nan
    columns = token_columns(ours, replace(theirs, token_ids=ours.token_ids))
    return pd.DataFrame(columns).assign(prompt_index=one["prompt_index"].iloc[0])


def _one_prompt(row: dict[Any, Any], tokens: pd.DataFrame) -> dict[str, Any]:
    own_ids = list(row["token_ids"]), list(row["token_ids_2"])
    split = common_prefix_length(*own_ids)
    # An output that only ran out of its token budget has not diverged.
    endings = zip(own_ids, (row["finish_reason"], row["finish_reason_2"]), strict=True)
    cut = any(len(ids) == split and reason == "length" for ids, reason in endings)
    return {
        "prompt": row["prompt"],
        "mean_kl_nats": float(tokens["kl_nats"].mean()),
        "flips": int(tokens["flipped"].sum()),
        "compared_tokens": len(tokens),
        "first_divergence": None if cut or own_ids[0] == own_ids[1] else split,
        "first_output": row["text"],
        "second_output": row["text_2"],
    }


def _scores(rows: pd.DataFrame) -> Scores:
    return Scores(
        rows["token_id"].tolist(),
        rows["logprob_nats"].to_numpy(np.float32, copy=True),
        np.stack(list(rows["top_ids"])),
        np.stack(list(rows["top_logprobs_nats"])),
    )


def _own_figures(shared: pd.DataFrame, replays: list[dict[Any, pd.DataFrame]]) -> pd.DataFrame:
    """Each run against its own baseline, on the shared prompts."""
    labels = ["Mean KL from its own baseline (nats)", "Its baseline's top token", "Right answers"]
    figures = {"Figure": [*labels, "Collapsed outputs"]}
    for name, suffix, replay in zip(("First", "Second"), ("", "_2"), replays, strict=True):
        tokens = pd.concat([replay[index] for index in shared[f"prompt_index{suffix}"]])
        checked = shared[f"correct{suffix}"].dropna()
        figures[name] = [
            f"{tokens['kl_nats'].mean():.2g}",
            f"{1 - tokens['flipped'].mean():.1%}",
            f"{checked.sum()} of {len(checked)}" if len(checked) else "none checked",
            f"{shared[f'collapse{suffix}'].count()} of {len(shared)}",
        ]
    return pd.DataFrame(figures)
