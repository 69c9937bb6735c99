"""One run's outcomes as rows of `outputs`, `tokens`, `decoded_tokens` and `vocabulary`."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from workbench.core.rows import RunRow
from workbench.core.scores import Scores
from workbench.engines.tokenizer import Tokenizer
from workbench.quality.analysis.collapse import NOT_A_NUMBER, collapse_of
from workbench.quality.analysis.decoding import decoded_columns
from workbench.quality.analysis.divergence import first_divergence, token_columns
from workbench.quality.analysis.reasoning import opened_by, reached_answer
from workbench.quality.analysis.tasks import expects_calls, is_correct, tool_fault
from workbench.quality.measure.passes import Outcome
from workbench.quality.prompts.cases import Case

# Enough of a prompt's end to hold a mark that opens reasoning, even at a byte to a token.
_PROMPT_END_TOKENS = 24


class OutputRow(TypedDict):
    """One output's columns of the `outputs` table."""

    text: str
    token_ids: list[int]
    pieces: list[str]
    finish_reason: str | None
    first_divergence: int | None
    correct: bool | None
    collapse: str | None
    answered: bool | None
    same_logprobs: bool | None
    kl_estimated: bool
    call_fault: str | None
    call_tool: str | None
    call_argument: str | None
    call_expected: str | None
    call_written: str | None


def run_tables(
    run: RunRow,
    cases: list[Case],
    baseline: list[Outcome],
    outcomes: list[Outcome],
    tokenizer: Tokenizer,
    loose_calls: bool = False,
) -> dict[str, pd.DataFrame]:
    mentioned = [
        np.append(scores.top_ids, scores.token_ids)
        for outcome in outcomes
        for scores in (outcome.replayed, outcome.reference)
    ]
    texts = tokenizer.token_texts(np.unique(np.concatenate(mentioned)).tolist())
    tokenizer.learn(s.token_ids for o in outcomes for s in (o.reference, *o.written.values()))
    tokenizer.learn(case.token_ids[-_PROMPT_END_TOKENS:] for case in cases)
    outputs, tokens = [], []
    for index, (case, before, outcome) in enumerate(zip(cases, baseline, outcomes, strict=True)):
        output = _output(run, case, before, outcome, tokenizer, loose_calls)
        outputs.append({"prompt_index": index, **output})
        columns = token_columns(outcome.reference, outcome.replayed)
        reference = outcome.reference.first(len(outcome.replayed.token_ids))
        columns["prompt_index"] = index
        columns["context_tokens"] = columns["position"] + len(case.token_ids)
        columns["text"] = tokenizer.pieces(outcome.reference.token_ids)[: len(reference.token_ids)]
        if run["position"] == 0:
            columns["baseline_top_ids"] = list(reference.top_ids)
            columns["baseline_top_logprobs_nats"] = list(reference.top_logprobs)
        tokens.append(pd.DataFrame(columns))
    tables = {
        "outputs": pd.DataFrame(outputs).astype(
            {"first_divergence": "Int32"}
            | dict.fromkeys(["correct", "answered", "same_logprobs"], "boolean")
        ),
        "tokens": pd.concat(tokens, ignore_index=True),
        "vocabulary": pd.DataFrame(texts.items(), columns=["token_id", "text"]),
    }
    if run["origin"] == "measured":
        replies = [
            reply | {"prompt_index": np.full(len(reply["position"]), index)}
            for index, each in enumerate(zip(cases, baseline, outcomes, strict=True))
            for reply in _decoded(*each, tokenizer)
        ]
        tables["decoded_tokens"] = pd.DataFrame(
            {name: np.concatenate([reply[name] for reply in replies]) for name in replies[0]}
        )
    ids = {"experiment_id": run["experiment_id"], "run_id": run["run_id"]}
    return {name: table.assign(**ids) for name, table in tables.items()}


def _decoded(
    case: Case, baseline: Outcome, outcome: Outcome, tokenizer: Tokenizer
) -> Iterator[dict[str, Any]]:
    """The columns of `decoded_tokens` for each reply to one prompt."""
    for sent, text in outcome.written.items():
        under = baseline.own
        if outcome is baseline and case.recorded_ids is None:
            # Its control: the same text, scored by another path.
            under = outcome.replayed
        columns = decoded_columns(text, under, outcome.rescored.get(sent))
        count = len(columns["position"])
        pieces = tokenizer.pieces(text.token_ids)[:count] or [""]
        yield columns | {"sent": [sent] * count, "text": np.array(pieces, object)}


def _output(
    run: RunRow,
    case: Case,
    baseline: Outcome,
    outcome: Outcome,
    tokenizer: Tokenizer,
    loose_calls: bool,
) -> OutputRow:
    own = outcome.own
    pieces = tokenizer.pieces(own.token_ids)
    text = "".join(pieces[:-1] if own.finish_reason == "stop" else pieces)
    divergence = first_divergence(baseline.own.token_ids, own.token_ids)
    if outcome is baseline and case.recorded_ids is None:
        # The baseline's figures are its control's: where its other path would have left this text.
        preferred = outcome.replayed.top_ids[:, 0].tolist()
        divergence = first_divergence(own.top_ids[: len(preferred), 0].tolist(), preferred)
    calls = expects_calls(case.prompt)
    whole = opened_by("".join(tokenizer.pieces(case.token_ids[-_PROMPT_END_TOKENS:]))) + text
    fault = tool_fault(case.prompt, outcome.reply or whole, loose_calls) if calls else None
    same = own.equals(baseline.own) and (
        run["scored_by"] == "decode" or outcome.replayed.equals(baseline.replayed)
    )
    return {
        "text": text,
        "token_ids": own.token_ids,
        "pieces": pieces,
        "finish_reason": own.finish_reason,
        "first_divergence": divergence,
        "correct": fault is None if calls else is_correct(case.prompt, whole),
        "collapse": _collapse(text, own, baseline.own),
        "answered": reached_answer(whole),
        "same_logprobs": same if run["position"] and run["origin"] == "measured" else None,
        "kl_estimated": run.get("kl_method") == "estimate",
        "call_fault": fault.kind if fault else None,
        "call_tool": _storable(fault.tool) if fault else None,
        "call_argument": _storable(fault.argument) if fault else None,
        "call_expected": _storable(fault.expected) if fault else None,
        "call_written": _storable(fault.written) if fault else None,
    }


def _collapse(text: str, own: Scores, baseline: Scores) -> str | None:
    if own.broken.any():
        return NOT_A_NUMBER
    # A sound server writes an end token, which the baseline's reply does not have at that place.
    cut = first_divergence(baseline.token_ids, own.token_ids) == len(own.token_ids)
    return collapse_of(text, own.token_ids) or ("cut short" if cut else None)


def _storable(text: str | None) -> str | None:
    """Half of a surrogate pair is valid in JSON, but is not text."""
    return text and text.encode(errors="backslashreplace").decode()
