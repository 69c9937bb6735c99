"""Failed tool calls by context depth, with the part that differs marked."""

import html
import json
from dataclasses import dataclass
from typing import Any

import pandas as pd

from workbench.core.rows import records
from workbench.core.scores import common_prefix_length
from workbench.core.words import with_code
from workbench.quality.analysis.call_failures import failures_by_depth, scored_calls
from workbench.quality.analysis.results import Results

# By the `call_fault` of an output.
CALL_FAULTS = {
    "no_call": "It made no call",
    "cut": "A call was cut off",
    "malformed": "A call is not well formed",
    "unparsed": "vLLM's parser missed a call",
    "wrong_tool": "It called another tool",
    "missing_call": "A call is missing",
    "extra_call": "It made a call too many",
    "wrong_argument": "An argument differs",
    "missing_argument": "An argument is missing",
    "extra_argument": "It added an argument",
    "schema": "The arguments break the schema",
}

MARKS = "⟦ ⟧ marks what differs."
_AROUND_CHARACTERS = 60
_LONGEST_CHARACTERS = 200
_MOST_IN_TEXT = 8
_MOST_IN_HTML = 50


@dataclass(frozen=True, repr=False, eq=False)
class ToolFailures:
    """`by_depth` counts the failed calls, and `calls` lists them. Both are pandas frames."""

    by_depth: pd.DataFrame
    # Those that the baseline got right come first.
    calls: pd.DataFrame

    @property
    def headline(self) -> str:
        if self.by_depth.empty:
            return "No prompt here expects a tool call."
        return "No tool call failed." if self.calls.empty else "Failed tool calls, by context"

    def __repr__(self) -> str:
        if self.calls.empty:
            return self.headline
        shown = records(self.calls.head(_MOST_IN_TEXT))
        table = self.by_depth.to_string(index=False)
        parts = [f"{self.headline}:\n{table}", *map(_paragraph, shown), self._foot(len(shown))]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        if self.calls.empty:
            return f"<p>{self.headline}</p>"
        with pd.option_context("display.max_colwidth", None):
            calls = self.calls.head(_MOST_IN_HTML).to_html(index=False)
        # A browser would close up the spaces that are often the whole difference.
        calls = calls.replace("<td>", '<td style="white-space:pre-wrap;text-align:left">')
        foot = html.escape(self._foot(_MOST_IN_HTML))
        counts = self.by_depth.to_html(index=False)
        return f"<p><b>{self.headline}</b></p>{counts}{calls}<p>{foot}</p>"

    def _foot(self, shown: int) -> str:
        more = len(self.calls) - shown
        return MARKS + f" Compare lists {more:,} more, under Tasks." * (more > 0)


def failures_of(results: Results) -> ToolFailures:
    calls = scored_calls(results.outputs, results.prompts)
    names = {run["run_id"]: _unique_name(results, run["position"]) for run in results.run_rows}
    counts: dict[int, dict[str, str]] = {}
    for row in records(failures_by_depth(calls)):
        band = counts.setdefault(row["up_to_tokens"], {})
        band[names[row["run_id"]]] = f"{row['failed']} of {row['calls']}"
    by_depth = pd.DataFrame(
        [{"Context (tokens)": f"up to {tokens:,}", **band} for tokens, band in counts.items()],
        columns=["Context (tokens)", *names.values()],
    )
    baseline = calls[calls["run_id"] == results.run_rows[0]["run_id"]]
    failed = calls[calls["failed"]]
    new = failed["prompt_index"].isin(baseline.loc[~baseline["failed"], "prompt_index"])
    failed = failed.assign(new=new).sort_values("new", ascending=False, kind="stable")
    rows = [_row(row, names[row["run_id"]]) for row in records(failed)]
    return ToolFailures(by_depth, pd.DataFrame(rows))


def marked(expected: str, written: str) -> tuple[str, str]:
    """Both texts, with brackets from the first character that differs to the last."""
    start = common_prefix_length(expected, written)
    alike_at_end = common_prefix_length(expected[start:][::-1], written[start:][::-1])

    def mark(text: str) -> str:
        stop = len(text) - alike_at_end
        before = _clipped(text[:start][::-1], _AROUND_CHARACTERS)[::-1]
        return f"{before}⟦{_clipped(text[start:stop])}⟧{_clipped(text[stop:], _AROUND_CHARACTERS)}"

    return mark(expected), mark(written)


def _unique_name(results: Results, position: int) -> str:
    names = [with_code(results.name_of(run)) for run in results.run_rows]
    name = names[position]
    return f"{name} (run {position + 1})" if name in names[:position] else name


def _row(row: dict[str, Any], variant: str) -> dict[str, Any]:
    expected, written = row.get("call_expected"), row.get("call_written")
    if row.get("call_fault") is None:
        # An earlier release stored no cause.
        written = row["text"]
    if expected is not None and written is not None:
        expected, written = marked(expected, written)
    else:
        expected, written = _clipped(expected or ""), _clipped(written or "")
    place = ".".join(filter(None, [row.get("call_tool"), row.get("call_argument")]))
    return {
        "Variant": variant,
        "Prompt": row["prompt_index"] + 1,
        "Context (tokens)": row["prompt_tokens"],
        "Baseline": "right" if row["new"] else "wrong",
        "Fault": CALL_FAULTS.get(row.get("call_fault") or "", "The cause was not recorded"),
        "In": place,
        "Expected": expected,
        "Written": written,
    }


def _paragraph(row: dict[str, Any]) -> str:
    place = f" ({row['In']})" if row["In"] else ""
    lines = [
        f"{row['Variant']}, prompt {row['Prompt']}, after {row['Context (tokens)']:,} tokens: "
        f"{row['Fault']}{place}.{' The baseline got it right.' * (row['Baseline'] == 'right')}"
    ]
    lines += [
        f"  {key + ':':9} {_one_line(row[key])}" for key in ("Expected", "Written") if row[key]
    ]
    return "\n".join(lines)


def _one_line(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if "\n" in text else text


def _clipped(text: str, characters: int = _LONGEST_CHARACTERS) -> str:
    return text if len(text) <= characters else f"{text[:characters]}…"
