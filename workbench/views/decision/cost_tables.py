"""The Cost page's table and quotations."""

from workbench.decision.cost import ServingCost
from workbench.decision.prefix import PrefixBreak
from workbench.views.sentences.cost import price

_NO_FIT = "does not fit"


def serving_row(cost: ServingCost) -> dict[str, str]:
    """The headings are Markdown."""
    rate, output, total = cost.output_tokens_per_s, cost.per_million_output, cost.per_million_total
    return {
        "Weights/cache": cost.variant,
        "Output tokens/s": _NO_FIT if rate is None else f"{rate:,.0f}",
        "Origin": cost.origin,
        "Million output tokens (\\$)": _NO_FIT if output is None else price(output),
        "Million tokens in and out (\\$)": _NO_FIT if total is None else price(total),
        "Users per server (predicted)": f"{cost.users_per_server:,}",
    }


def break_lines(found: PrefixBreak) -> str:
    """The two prompts, a line for each, with the text that differs in brackets."""
    lines = [f"{found.before}⟦{text}⟧" for text in (found.text, found.other_text)]
    return "\n".join(line.replace("\n", "↵") for line in lines)
