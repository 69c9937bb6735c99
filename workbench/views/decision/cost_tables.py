"""The Cost page's table and quotations."""

from workbench.core.words import with_code
from workbench.decision.cost import ServingCost
from workbench.decision.prefix import PrefixBreak
from workbench.views.decision.fleet import text_table
from workbench.views.sentences.cost import price


def serving_row(cost: ServingCost) -> dict[str, str]:
    """The headings are Markdown."""
    rate, output, total = cost.output_tokens_per_s, cost.per_million_output, cost.per_million_total
    missing = "does not fit"
    if cost.refusal:
        missing = "will not start" if cost.refusal.stops else "request too long"
    return {
        "Precision": with_code(cost.variant),
        "Output tokens/s": missing if rate is None else f"{rate:,.0f}",
        "Origin": cost.origin,
        "Million output tokens (\\$)": missing if output is None else price(output),
        "Million tokens in and out (\\$)": missing if total is None else price(total),
        "Users per server (predicted)": f"{cost.users_per_server:,}",
    }


def serving_text(sentence: str, costs: list[ServingCost], warnings: list[str]) -> str:
    rows = [{key.replace("\\", ""): cell for key, cell in serving_row(e).items()} for e in costs]
    return "\n".join([sentence, "", *text_table(rows), *(f"- {each}" for each in warnings)])


def break_lines(found: PrefixBreak) -> str:
    """The two prompts, a line for each, with the text that differs in brackets."""
    lines = [f"{found.before}⟦{text}⟧" for text in (found.text, found.other_text)]
    return "\n".join(line.replace("\n", "↵") for line in lines)
