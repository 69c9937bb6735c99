"""A recommendation, as a terminal, a notebook and a page show it."""

from html import escape

from workbench.decision.recommendation import Candidate, Choice
from workbench.views.html_blocks import html_list, html_table


def recommendation_text(choice: Choice) -> str:
    lines = [choice.sentence, *(f"- {reason}" for reason in choice.reasons), ""]
    for each in choice.candidates:
        timed, quality = each.timed, each.quality
        lines.append(
            f"{each.variant:10} holds {each.capacity_requests:,.1f} (predicted); TTFT "
            f"{timed.ttft_ms:,.0f} ms, TPOT {timed.tpot_ms:,.1f} ms, "
            f"{timed.output_tokens_per_s:,.0f} tokens/s ({timed.origin})"
            + (f"; {quality.verdict} ({quality.origin})" if quality else "")
            + ("; ruled out" if each.ruled_out_note else "")
        )
    if choice.unmeasured:
        lines += ["", "Still unmeasured:", *(f"- {gap}" for gap in choice.unmeasured)]
    return "\n".join(lines + (["", choice.command] if choice.command else []))


def recommendation_html(choice: Choice) -> str:
    parts = [
        f"<p><b>{escape(choice.sentence)}</b></p>",
        html_table(candidate_rows(choice)),
        html_list(choice.reasons),
    ]
    if choice.unmeasured:
        parts += ["<p>Still unmeasured:</p>", html_list(choice.unmeasured)]
    if choice.command:
        parts.append(f"<pre>{escape(choice.command)}</pre>")
    return "".join(parts)


def candidate_rows(choice: Choice) -> list[dict[str, str]]:
    return [
        {
            "Weights/cache": each.variant + (" (ruled out)" if each.ruled_out_note else ""),
            "Requests that fit (predicted)": f"{each.capacity_requests:,.1f}",
            "First token (ms)": f"{each.timed.ttft_ms:,.0f}",
            "Per token (ms)": f"{each.timed.tpot_ms:,.1f}",
            "Tokens/s": f"{each.timed.output_tokens_per_s:,.0f}",
            "Speed is": each.timed.origin,
            "Quality": _quality(each, is_baseline=each is choice.candidates[0]),
        }
        for each in choice.candidates
    ]


def _quality(candidate: Candidate, is_baseline: bool) -> str:
    if quality := candidate.quality:
        return f"{quality.verdict.replace('_', ' ')} ({quality.origin})"
    return "the baseline" if is_baseline else "not measured"
