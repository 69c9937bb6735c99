"""A comparison's verdicts as sentences and tables."""

import json
import math
import shlex
import textwrap
from typing import TypedDict

import pandas as pd

from workbench.core.flags import VllmFlags, for_variant
from workbench.core.origin import Origin
from workbench.core.rows import VerdictName
from workbench.core.variants import parse_variants
from workbench.core.words import percent, with_code
from workbench.quality.analysis.accumulation import ACCUMULATOR_BITS
from workbench.quality.analysis.decoding import SENT_WORDS
from workbench.quality.analysis.intervals import Interval
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.plain_verdict import Subject
from workbench.quality.analysis.recipe import findings
from workbench.quality.analysis.results import Assessment, Results
from workbench.views.quality.quality_words import title, verdict_words

# By `kl_method`.
KL_TITLES = {
    "exact": "Mean KL (nats)",
    "estimate": "Mean KL, estimated (nats)",
    "lower_bound": "Mean KL, at least (nats)",
}
_TASK_RESULTS = {
    "within margin": "holds up",
    "degraded": "got worse",
    "fell": "fell, perhaps by chance",
    "undecided": "too few prompts",
    "uninformative": "the baseline fails too",
}
_MOST_LOST_ANSWERS = 5
ACCUMULATION_CAPTION = (
    "A model of the kernel, not a measurement. It adds up attention's products in a "
    f"{ACCUMULATOR_BITS}-bit accumulator, which loses more of each as the sum grows. Moving "
    "the sum to float32 every 128 tokens keeps the error flat. vLLM's blog of 2026-04-22 "
    "reports such a fault on Hopper: a 128k needle test fell from 91% to 13%, and the fix "
    "brought it back to 89%."
)


class SummaryRow(TypedDict):
    """A row of `Experiment.summary`. KL is in nats."""

    name: str
    label: str
    control: bool
    origin: Origin
    engine_version: str | None
    served_model: str | None
    verdict: VerdictName
    mean_kl: float
    mean_kl_range: tuple[float, float]
    kl_method: str | None
    p99_kl: float
    top1_agreement: float
    clear_flip_share: float
    near_tie_flip_share: float
    perplexity_ratio: float
    prompts: int
    tokens: int
    broken_tokens: int
    # Of its own replies under the baseline. None where decoding was not checked.
    decoded_kl: float | None
    decoded_clear_flip_share: float | None
    replies_astray: int | None
    # None without reasoning.
    replies_answered: int | None
    more_prompts: int | None
    reason: str
    scope: str


def summary_rows(results: Results, assessments: list[Assessment]) -> list[SummaryRow]:
    """Plain numbers for programs. The baseline's row holds its control."""
    return [
        {
            "name": each.run["variant"],
            "label": each.label,
            "control": each.is_control,
            "origin": each.run["origin"],
            "engine_version": each.run["engine_version"],
            "served_model": each.run["served_model"],
            "verdict": each.verdict.name,
            "mean_kl": each.figures.kl_nats.value,
            "mean_kl_range": each.figures.kl_nats[1:],
            "kl_method": each.run["kl_method"],
            "p99_kl": each.figures.kl_p99_nats,
            "top1_agreement": each.figures.agreement.value,
            "clear_flip_share": each.figures.clear_flips.value,
            "near_tie_flip_share": each.figures.near_tie_flips,
            "perplexity_ratio": each.figures.perplexity_ratio.value,
            "prompts": each.figures.prompts,
            "tokens": each.figures.tokens,
            "broken_tokens": each.figures.broken_tokens,
            "decoded_kl": decoded.overall.kl_nats.value if decoded else None,
            "decoded_clear_flip_share": decoded.overall.clear_flips.value if decoded else None,
            "replies_astray": len(decoded.astray) if decoded else None,
            "replies_answered": each.figures.answered,
            "more_prompts": each.verdict.more_prompts,
            "reason": each.verdict.reason,
            "scope": results.scope(each.run),
        }
        for each in assessments
        for decoded in [each.figures.decoded]
    ]


def verdict_table(assessments: list[Assessment]) -> pd.DataFrame:
    """For people. Intervals are in brackets."""
    methods = {each.run["kl_method"] or "lower_bound" for each in assessments}
    kl_title = KL_TITLES.get(methods.pop() if len(methods) == 1 else "", KL_TITLES["lower_bound"])
    return pd.DataFrame(
        {
            "Variant": title(each),
            "Verdict": verdict_words(each),
            "Origin": each.run["origin"],
            "Same top token": percent(each.figures.agreement.value, 1),
            kl_title: _with_bounds(each.figures.kl_nats, ".2g"),
            "p99 KL (nats)": _with_bounds(Interval(each.figures.kl_p99_nats), ".2g"),
            "Clear flips": _with_bounds(each.figures.clear_flips, ".1%"),
            "Near-tie flips": f"{each.figures.near_tie_flips:.1%}",
            "Perplexity ratio": _with_bounds(each.figures.perplexity_ratio, ".3f"),
        }
        for each in assessments
    )


def decoded_table(assessments: list[Assessment]) -> pd.DataFrame:
    """Each run's own replies under the baseline. Empty where decoding was not checked."""
    return pd.DataFrame(
        {
            "Variant": title(each),
            "Own replies": SENT_WORDS[sent],
            "Tokens": drift.tokens,
            KL_TITLES["lower_bound"]: _with_bounds(drift.kl_nats, ".2g"),
            "Clear flips": _with_bounds(drift.clear_flips, ".1%"),
        }
        for each in assessments
        if each.figures.decoded
        for sent, drift in each.figures.decoded.by_sent.items()
    )


def astray_table(assessments: list[Assessment]) -> pd.DataFrame:
    """The replies that turned into text which the baseline finds implausible."""
    return pd.DataFrame(
        {
            "Variant": title(each),
            "Prompt": reply.prompt_index + 1,
            "Reply": SENT_WORDS[reply.sent],
            "From token": reply.position + 1,
            "It wrote": reply.text,
        }
        for each in assessments
        if each.figures.decoded
        for reply in each.figures.decoded.astray
    )


def statistics_key(margins: Margins) -> str:
    """How to read `verdict_table`."""
    return (
        "KL is how far the odds for the next token drift from the baseline's; 0 is identical, and "
        "one token in a hundred drifts past p99. A flip is another first choice, and a clear one "
        "where the baseline's best two were not almost level. A perplexity ratio over 1 means that "
        "the baseline's text surprises the variant more. The control is the baseline against "
        f"itself. Brackets hold {margins.confidence * 100:g}% intervals."
    )


def reasons(assessments: list[Assessment]) -> list[str]:
    """The statistics behind each verdict, as they are stored."""
    return [f"{title(each)}: {each.verdict.reason}" for each in assessments[1:]]


def plain_task_table(assessments: list[Assessment]) -> pd.DataFrame:
    """`task_table` for people."""
    titles = {each.label: title(each) for each in assessments}
    return task_table(assessments).replace({"Variant": titles, "Result": _TASK_RESULTS})


def task_table(assessments: list[Assessment]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Variant": each.label,
            "Task": task.task,
            "Prompts": task.prompts,
            "Baseline right": task.baseline_right,
            "Variant right": task.right,
            "Right to wrong": task.right_to_wrong,
            "Wrong to right": task.wrong_to_right,
            "Drop": _with_bounds(task.drop, ".0%"),
            "Result": task.status.replace("_", " "),
        }
        for each in assessments[1:] or assessments
        for task in each.figures.tasks
    )


def changed_answers(results: Results) -> pd.DataFrame:
    """Each output that changed between right and wrong, or that collapsed."""
    rows = _answers(results).dropna(subset="Change")
    return rows[["Variant", "Prompt", "Change", "Expected", "Output"]]


def checked_answers(results: Results) -> pd.DataFrame:
    """Each output that has a right answer, beside that answer."""
    rows = _answers(results).dropna(subset="correct").sort_values(["prompt_index", "position"])
    rows["Result"] = rows["correct"].map({True: "right", False: "wrong"})
    return rows[["Prompt", "Expected", "Variant", "Result", "Output"]]


def lost_answers(results: Results) -> list[str]:
    """The first few answers that went from right to wrong. Tool calls have a view of their own."""
    rows = _answers(results)
    lost = rows[(rows["Change"].fillna("") == "right to wrong") & (rows["task"] != "tool_call")]
    baseline = Subject.named(results.name_of(results.run_rows[0]))
    return [
        f"{Subject.named(row['name']).opening} got prompt {row['prompt_index'] + 1} wrong, and "
        f"{baseline} did not.\n"
        f"  Expected: {textwrap.shorten(row['Expected'], 200)}\n"
        f"  Written:  {' '.join(row['Output'].split())[-200:]}"
        for row in lost.head(_MOST_LOST_ANSWERS).to_dict("records")
    ]


def expected_text(expected_json: object) -> str:
    """A prompt's expected answer as people would write it. Empty where it has none."""
    if not isinstance(expected_json, str):
        return ""
    try:
        value = json.loads(expected_json)
    except ValueError:
        return expected_json
    parts = value if isinstance(value, list) else [value]
    return ", ".join(parts) if all(isinstance(part, str) for part in parts) else expected_json


def _answers(results: Results) -> pd.DataFrame:
    baseline = results.outputs_of(results.run_rows[0])[["prompt_index", "correct"]]
    prompts = results.prompts[["prompt_index", "text", "task", "expected_json"]]
    rows = (
        results.outputs.merge(baseline, on="prompt_index", suffixes=("", "_before"))
        .merge(results.runs[["run_id", "position"]], on="run_id")
        .merge(prompts.rename(columns={"text": "Prompt"}), on="prompt_index")
    )
    before, after = (rows[name].astype("boolean") for name in ("correct_before", "correct"))
    change = "collapse: " + rows["collapse"].astype("string")
    change[(before & ~after).fillna(False)] = "right to wrong"
    change[(after & ~before).fillna(False)] = "wrong to right"
    names = rows["run_id"].map({run["run_id"]: results.name_of(run) for run in results.run_rows})
    return rows.assign(
        name=names,
        Variant=names.map({name: with_code(name) for name in set(names)}),
        Change=change,
        Expected=rows["expected_json"].map(expected_text),
        Output=rows["text"],
    )


def engine_table(results: Results) -> pd.DataFrame:
    """What each run asked for and what it got, a column for each."""
    labels = {
        "weights_dtype": "Weights",
        "kv_dtype": "KV dtype asked for",
        "resolved_kv_dtype": "KV dtype resolved",
        "scale_source": "Scales",
        "backend": "Backend",
        "engine_version": "Version",
        "served_model": "Model served",
        "kv_pool_tokens": "Cache pool (tokens)",
        "max_model_len_tokens": "Longest sequence (tokens)",
        "scored_by": "Scored by",
        "settings_verified": "Settings verified",
    }
    table = pd.DataFrame({"Setting": labels.values()})
    for run in results.run_rows:
        shown = {key: "unknown" if run.get(key) is None else str(run.get(key)) for key in labels}
        if not results.variant_of(run).kv_quantized:
            shown["scale_source"] = "not used"
        if results.info["engine"] != "vllm":
            shown["served_model"] = "no server"
        table[f"{run['position'] + 1}. {with_code(results.name_of(run))}"] = list(shown.values())
    return table


def diagnosis_lines(results: Results, assessments: list[Assessment]) -> list[str]:
    """The findings, and last the recommendation. Empty for a plain comparison."""
    trials, ranges = results.cache_trials, results.cache_ranges
    if trials is None or ranges is None:
        return []
    found = [note.text for note in findings(trials, ranges)]
    recipe = trials.loc[trials["chosen"], "variant"].iloc[0]
    tried = next((each for each in assessments if each.run["variant"] == recipe), None)
    if tried is None:
        advice = f"The recipe is {recipe}, but its confirmation did not finish."
        return [*found, advice]
    best = best_held_out(assessments[1:])
    name = best.run["variant"]
    lead = {
        "within_margin": f"Use {name}.",
        "degraded": f"Keep a 16-bit cache: even the best setting, {name}, is degraded.",
        "inconclusive": f"The best setting so far is {name}, but it is not confirmed.",
    }[best.verdict.name]
    if best is not tried and best.figures.kl_nats.value <= tried.figures.kl_nats.value:
        lead += (
            f" The recipe that the trials chose, {recipe}, did no better on other prompts: mean KL "
            f"{tried.figures.kl_nats.value:.2g} against {best.figures.kl_nats.value:.2g}."
        )
    held_out = f"On {best.figures.prompts} prompts that did not choose it"
    return [*found, f"{lead} {held_out}: {best.verdict.reason}"]


def best_held_out(candidates: list[Assessment]) -> Assessment:
    """The plainest one that passes. If none does, the nearest to passing."""
    passing = [each for each in candidates if each.verdict.name == "within_margin"]
    if passing:
        return passing[0]
    return min(candidates, key=lambda a: (a.verdict.name == "degraded", a.figures.kl_nats.value))


def recipe_commands(results: Results, assessments: list[Assessment]) -> list[str]:
    """How to serve a diagnosis's best setting, or its baseline when that one is degraded."""
    if results.cache_trials is None:
        return []
    name = results.cache_trials.loc[results.cache_trials["chosen"], "variant"].iloc[0]
    if any(each.run["variant"] == name for each in assessments):
        best = best_held_out(assessments[1:])
        name = (assessments[0] if best.verdict.name == "degraded" else best).run["variant"]
    variant = parse_variants([assessments[0].run["variant"], name])[1]
    model, commands = results.info["model"], []
    if variant.scales == "dataset":
        calibrate = ["kv-workbench", "calibrate", model, "calibrated"]
        commands.append([*calibrate, "--granularity", variant.granularity])
        model = "./calibrated"
    commands.append(["vllm", "serve", model, *for_variant(VllmFlags(), variant).to_args()])
    return [shlex.join(command) for command in commands]


def _with_bounds(interval: Interval, style: str) -> str:
    if math.isnan(interval.value):
        return "unknown"
    value, low, high = (format(number, style) for number in interval)
    return f"{value} ({low} to {high})" if interval.bounded else value
