"""A quality experiment from start to finish. Each run is saved as soon as it ends."""

import sys
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any

import pandas as pd

from workbench import store
from workbench.core import notes
from workbench.core.model_id import model_that_ran
from workbench.core.notes import Note
from workbench.core.progress import Progress
from workbench.core.rows import ExperimentRow, RunRow
from workbench.core.variants import Variant
from workbench.engines.base import Engine, JoiningSession, Needs, Resolved, Session
from workbench.engines.records import experiment_row, run_row
from workbench.quality.analysis.divergence import decoded_overlap
from workbench.quality.analysis.results import Results
from workbench.quality.analysis.tasks import TASKS, own_categories
from workbench.quality.measure.chains import later_turns, rewritten_turns
from workbench.quality.measure.expected_time import ExpectedTime, expected_time
from workbench.quality.measure.kept import Kept
from workbench.quality.measure.passes import UNITS_PER_CASE, Outcome, Passes, to_rescore
from workbench.quality.measure.run_tables import run_tables
from workbench.quality.prompts.cases import Case, build_cases, calibration_tokens
from workbench.quality.prompts.rendering import Renderer
from workbench.quality.spec import QualitySpec

# Requests in flight on a server. The torch engine chooses its own batches.
_CONCURRENCY = 8


@dataclass(frozen=True)
class Prepared:
    cases: list[Case]
    needs: Needs
    renderer: Renderer
    variants: int


# What one variant ran as, and its outcome for each case.
Run = tuple[Resolved, list[Outcome]]


def prepare(spec: QualitySpec, engine: Engine, progress: Progress) -> Prepared:
    variants = spec.parsed_variants
    tokenizer, limit_tokens = engine.prepare(variants, progress)
    renderer = Renderer(tokenizer, spec.chat_template, spec.thinking)
    cases = build_cases(spec, renderer, limit_tokens)
    calibration = []
    if spec.kind == "diagnosis" or any(variant.scales == "dataset" for variant in variants):
        calibration = calibration_tokens(spec.calibration, spec.prompts, renderer, limit_tokens)
    needs = Needs(
        max_len_tokens=max(case.length_tokens(spec.max_tokens) for case in cases),
        concurrency=_CONCURRENCY,
        output_tokens=spec.max_tokens,
        top_k=spec.top_k,
        calibration=calibration,
        temperature=spec.temperature,
        shares_prefixes=True,
        has_turns=bool(later_turns(cases)),
        tool_call_parser=spec.tool_call_parser,
    )
    return Prepared(cases, needs, renderer, len(variants))


def run_quality(
    experiment_id: str,
    spec: QualitySpec,
    engine: Engine,
    progress: Progress,
    kept: Kept | None = None,
) -> None:
    workload = prepare(spec, engine, progress)
    progress.expect(len(spec.variants) * len(workload.cases) * UNITS_PER_CASE)
    compare(experiment_id, spec, engine, workload, progress, kept or Kept())


def compare(
    experiment_id: str,
    spec: QualitySpec,
    engine: Engine,
    workload: Prepared,
    progress: Progress,
    kept: Kept,
    findings: Mapping[str, pd.DataFrame] | None = None,
) -> None:
    """Run every variant on the workload. `findings` are more tables to save with the baseline."""
    cases = kept.same_cases(workload.cases)
    workload = replace(workload, cases=cases)
    info = experiment_row(experiment_id, spec, engine, spec.workload or _in_words(cases))
    if spec.kind == "diagnosis":
        info["workload"] = f"{len(cases)} held out from {spec.workload or 'the prompts'}"
    prompts = pd.DataFrame([case.row() for case in cases]).assign(
        experiment_id=experiment_id, prompt_index=range(len(cases))
    )
    baseline: list[Outcome] = []
    baseline_tables: dict[str, pd.DataFrame] = {}
    baseline_backend = None
    # Variants that shared an earlier one's batch, and wait to be saved.
    ahead: list[Run] = []
    for position, variant in enumerate(spec.parsed_variants):
        own_kept = kept.part(str(position))
        ahead = ahead or _run(
            engine, spec.parsed_variants, position, workload, baseline, progress, kept
        )
        resolved, outcomes = ahead.pop(0)
        if position and engine.origin == "measured":
            outcomes = _rescored(spec, engine, workload, baseline, outcomes, progress, own_kept)
            if _replay_missed_cache(variant, resolved, baseline, outcomes):
                resolved, outcomes = _by_decoding(variant, resolved, outcomes)
        baseline = baseline or outcomes
        run = run_row(experiment_id, position, variant, engine, resolved)
        if _estimates_kl(spec, cases, resolved):
            run["kl_method"] = "estimate"
        tokenizer, loose_calls = workload.renderer.tokenizer, spec.tool_arguments == "loose"
        tables = run_tables(run, cases, baseline, outcomes, tokenizer, loose_calls)
        if position == 0:
            info["model"] = model_that_ran(spec.model, resolved.served_model)
            baseline_backend = resolved.backend
            warnings = _workload_warnings(spec, workload, tables["outputs"])
        else:
            warnings = _backend_warnings(variant, resolved.backend, baseline_backend)
        if workload.needs.has_turns and resolved.prefix_caching is False:
            warnings.append(
                notes.warning(
                    "turns_uncached",
                    "Prefix caching was off, so each turn of a transcript was read from its "
                    "start. That only costs time.",
                )
            )
        run["warnings"] += [note.text for note in warnings]
        run |= _summary(info, prompts, baseline_tables, tables | {"runs": pd.DataFrame([run])})
        tables["runs"] = pd.DataFrame([run])
        if position == 0:
            baseline_tables = dict(tables)
            tables |= {"experiments": pd.DataFrame([info]), "prompts": prompts, **(findings or {})}
        store.save(run["run_id"], tables)
    # A store that was damaged meanwhile fails the job, so that what is kept here stays.
    store.check()


def _run(
    engine: Engine,
    variants: list[Variant],
    position: int,
    workload: Prepared,
    baseline: list[Outcome],
    progress: Progress,
    all_kept: Kept,
) -> list[Run]:
    """The run at this position, and those after it that share its batch.

    An earlier try at this job may have left some or all of its outcomes.
    """
    variant, kept = variants[position], all_kept.part(str(position))
    cases, resolved, outcomes = workload.cases, kept.resolved(), kept.outcomes()
    needs_handles = resolved and resolved.kl_method == "exact" and not baseline
    if resolved and len(outcomes) == len(cases) and not needs_handles:
        progress.expect(-len(cases) * UNITS_PER_CASE)
        return [(resolved, _in_order(outcomes))]
    session = engine.open(variant, workload.needs, progress, position)
    if len(outcomes) < len(cases) or resolved is None:
        resolved = session.resolved
        kept.start(resolved)
        outcomes = kept.outcomes()
    progress.expect(-len(outcomes) * UNITS_PER_CASE)
    passes = Passes(session, variant.name, cases, workload.needs.output_tokens, progress)
    if not baseline:
        if not outcomes:
            passes.name += _announce_time(session, workload, progress, kept)
        if needs_handles:
            outcomes = passes.with_handles(outcomes)
        for batch in passes.baseline(set(outcomes)):
            kept.add(batch)
            outcomes |= batch
            passes.name = variant.name
        return [(resolved, _in_order(outcomes))]
    runs = [(resolved, kept, outcomes)]
    if isinstance(session, JoiningSession) and not outcomes:
        others: list[Any] = []
        for at in _batched_with(variants, position, session, workload):
            others.append(engine.open(variants[at], workload.needs, progress, at))
            runs.append((others[-1].resolved, all_kept.part(str(at)), {}))
            all_kept.part(str(at)).start(others[-1].resolved)
        names = " and ".join(each.name for each in variants[position : position + len(runs)])
        passes = replace(passes, session=session.joined(others), name=names, variants=len(runs))
    for batches in passes.against(baseline, set(outcomes)):
        for (_, own_kept, own), batch in zip(runs, batches, strict=True):
            own_kept.add(batch)
            own |= batch
    return [(own_resolved, _in_order(own)) for own_resolved, _, own in runs]


def _batched_with(
    variants: list[Variant], position: int, session: Session, workload: Prepared
) -> list[int]:
    """The next variants on the same weights, as many as the cases leave room for in one batch."""

    def weights(at: int) -> tuple[str | None, str, str]:
        return variants[at].model, variants[at].weights, variants[at].model_dtype

    room = session.batch_size(workload.needs.max_len_tokens) // len(workload.cases)
    following = range(position + 1, min(position + room, len(variants)))
    return list(takewhile(lambda at: weights(at) == weights(position), following))


def _in_order(outcomes: dict[int, Outcome]) -> list[Outcome]:
    return [outcomes[index] for index in sorted(outcomes)]


def _rescored(
    spec: QualitySpec,
    engine: Engine,
    workload: Prepared,
    baseline: list[Outcome],
    outcomes: list[Outcome],
    progress: Progress,
    kept: Kept,
) -> list[Outcome]:
    """With the baseline's scores of what a variant wrote. Its server may have to start again."""
    scored, first = dict(enumerate(outcomes)), spec.parsed_variants[0]
    if waiting := to_rescore(workload.cases, scored, baseline):
        session = engine.open(first, workload.needs, progress, 0)
        name = f"{first.name}, on the variant's own replies"
        passes = Passes(session, name, workload.cases, workload.needs.output_tokens, progress)
        for batch in passes.rescore(scored, waiting, baseline):
            kept.add(batch)
            scored |= batch
    return list(scored.values())


def _replay_missed_cache(
    variant: Variant, resolved: Resolved, baseline: list[Outcome], outcomes: list[Outcome]
) -> bool:
    """A running server does not name its backend, but a replay that skips the cache shows."""
    missed = sum(
        ours.replayed.equals(theirs.replayed) and not ours.own.equals(theirs.own)
        for ours, theirs in zip(outcomes, baseline, strict=True)
    )
    return variant.kv_quantized and resolved.scored_by == "replay" and missed * 2 > len(outcomes)


def _by_decoding(
    variant: Variant, resolved: Resolved, outcomes: list[Outcome]
) -> tuple[Resolved, list[Outcome]]:
    warning = (
        f"The replay of {variant.name} equals the baseline's to the last bit, so it does not show "
        "the cache. Its decoded tokens are judged instead."
    )
    return (
        replace(resolved, scored_by="decode", warnings=(*resolved.warnings, warning)),
        [replace(each, replayed=decoded_overlap(each.reference, each.own)) for each in outcomes],
    )


def kept_expected_time(kept: Kept) -> ExpectedTime | None:
    """What the baseline's run of a job has announced so far."""
    fields = kept.part("0").value("expected_time")
    return ExpectedTime(**fields) if fields else None


def _announce_time(session: Session, workload: Prepared, progress: Progress, kept: Kept) -> str:
    """Tell the log and whoever waits. Returns words for the status line of the first batch."""
    output_tokens = workload.needs.output_tokens
    expected = expected_time(session, workload.cases, output_tokens, workload.variants, progress)
    if expected is None:
        return ""
    print(expected.text, file=sys.stderr)
    kept.keep_value("expected_time", asdict(expected))
    return f" (a timed sample suggests {expected.duration} in all)"


def _estimates_kl(spec: QualitySpec, cases: list[Case], resolved: Resolved) -> bool:
    """KL is the expected logprob loss of a token that is drawn from the baseline's distribution."""
    drawn = spec.temperature == 1 and not any(case.recorded_ids for case in cases)
    return drawn and (resolved.kl_method, resolved.scored_by) == ("lower_bound", "replay")


def _in_words(cases: list[Case]) -> str:
    if (prompts := sum(not case.sample for case in cases)) > 1:
        return f"{prompts} prompts"
    return textwrap.shorten(cases[0].row()["text"], 60, placeholder="…")


def _summary(
    info: ExperimentRow,
    prompts: pd.DataFrame,
    baseline: dict[str, pd.DataFrame],
    tables: dict[str, pd.DataFrame],
) -> RunRow:
    both = {name: pd.concat([baseline.get(name), table]) for name, table in tables.items()}
    assessment = Results(info=info, prompts=prompts, **both).assess()[-1]
    return {
        "mean_kl_nats": assessment.figures.kl_nats.value,
        "top1_agreement": assessment.figures.agreement.value,
        "verdict": assessment.verdict.name,
        "verdict_reason": assessment.verdict.reason,
    }


def _workload_warnings(spec: QualitySpec, workload: Prepared, outputs: pd.DataFrame) -> list[Note]:
    found = []
    if spec.chat_template and not workload.renderer.templated:
        found.append(
            notes.warning(
                "no_chat_template",
                "The model has no chat template, so the prompts were sent as plain text.",
            )
        )
    if any(case.tool_format == "system prompt" for case in workload.cases):
        found.append(
            notes.warning(
                "tools_as_text",
                "The chat template does not render tools, so a system prompt listed them.",
            )
        )
    if names := own_categories(case.prompt for case in workload.cases):
        shown = ", ".join(repr(name[:40]) for name in names[:8])
        found.append(
            notes.warning(
                "own_categories",
                "No task is named {names}, so those prompts were scored as text: the output must "
                "contain the expected words. The tasks are {tasks:commas}.",
                names=f"{shown} and {len(names) - 8:,} more" if len(names) > 8 else shown,
                tasks=tuple(TASKS),
            )
        )
    if turns := rewritten_turns(workload.cases):
        found.append(
            notes.warning(
                "turns_rewritten",
                "The chat template rewrites earlier turns, so {turns:count turn} could not be "
                "scored in one pass with the turn before. That costs time, and changes no figure.",
                turns=turns,
            )
        )
    if spec.temperature:
        found.append(
            notes.info(
                "sampled",
                "Text was sampled at temperature {temperature:g} with seed {seed}, "
                "{samples:count sample} for each prompt."
                + " The samples of a prompt count as one prompt."
                * (spec.samples > 1),
                temperature=spec.temperature,
                seed=spec.seed,
                samples=spec.samples,
            )
        )
    if spec.parses_on_server:
        found.append(
            notes.info(
                "parsed_on_server",
                "Tool calls were asked of /v1/chat/completions, and scored as vLLM's own parser "
                "read them.",
            )
        )
    cut_off = ((outputs["finish_reason"] == "length") & ~outputs["correct"].fillna(True)).sum()
    if cut_off:
        found.append(
            notes.warning(
                "answers_cut_off",
                "The limit of {max_tokens} tokens cut off {count} of the baseline's wrong "
                "answers. For a fair score, allow more output tokens or turn thinking off.",
                max_tokens=spec.max_tokens,
                count=cut_off,
            )
        )
    return found


def _backend_warnings(variant: Variant, backend: str | None, baseline: str | None) -> list[Note]:
    if backend == baseline or not (backend and baseline):
        return []
    return [
        notes.warning(
            "kernels_differ",
            "{variant} ran on {backend} and the baseline on {baseline_backend}, so the difference "
            "includes the kernel's. On vLLM, pin one with --attention-backend.",
            variant=variant,
            backend=backend,
            baseline_backend=baseline,
        )
    ]
