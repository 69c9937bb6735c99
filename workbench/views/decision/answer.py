"""A decision as a document. The terminal, a notebook, a report and the page show these parts."""

from collections.abc import Sequence

from workbench.core.goal import PRIORITY_WORDS
from workbench.core.words import listed, token_price, with_code
from workbench.decision import explain
from workbench.decision.choose import Decision
from workbench.decision.cost import cost_sentence, serving_costs
from workbench.decision.evaluation import Evaluation
from workbench.decision.evidence import Evidence
from workbench.decision.headline import headline, nearest_miss
from workbench.views.decision.evidence import evidence_blocks, scores_figure
from workbench.views.decision.grid import grid, options_table
from workbench.views.document import blocks as b
from workbench.views.memory.caveats import is_background


def answer_document(decision: Decision, evidence: Evidence) -> list[b.Block]:
    chosen = decision.chosen
    warnings, why = explanation(decision, evidence, chosen)
    return [*figures(decision, chosen), *warnings, *why, *command(chosen)]


def figures(
    decision: Decision, viewed: Evaluation | None, today: str | None = None
) -> list[b.Block]:
    """The answer, and the variants on the GPU of the option in view."""
    gpu = (viewed or nearest_miss(decision) or decision.baseline).gpu
    return [b.Lead(headline(decision)), grid(decision, gpu, today)]


def explanation(
    decision: Decision, evidence: Evidence, viewed: Evaluation | None
) -> tuple[list[b.Block], list[b.Block]]:
    """What the reader must see, and then what they may want to."""
    found = explain.reasons(decision, evidence, viewed)
    warned = [note for note in found if note.severity != "info" and not is_background(note)]
    first: list[b.Block] = [options_table(decision)] * (len(decision.question.setups) > 1)
    first.append(b.Warnings([note.text for note in warned]))
    return first, [
        b.Section("Why", [b.Bullets([note.text for note in found if note not in warned])]),
        b.Section("Still unmeasured", [b.Bullets(explain.unmeasured(viewed) if viewed else [])]),
    ]


def command(viewed: Evaluation | None) -> list[b.Block]:
    if not viewed:
        return []
    title = "Start each replica with" if viewed.replicas > 1 else "Start it with"
    return [b.Section(title, [b.Code(viewed.command)])]


def report_document(decision: Decision, evidence: Evidence) -> tuple[str, list[b.Block]]:
    """Its title and its blocks. Its reader has not seen the question, so it states that too."""
    setup = decision.question.setups[0]
    lead, *rest = answer_document(decision, evidence)
    gpus = listed(each.gpu.name for each in decision.question.setups)
    asked = b.Text(f"On the {gpus}, with vLLM {setup.version}. {load_sentence(decision)}", "soft")
    rest += evidence_blocks(decision.rivals)
    if chart := scores_figure(decision.rivals):
        rest.append(b.Charts([("Published scores against 16 bits", chart)]))
    if decision.question.goal.is_fleet and decision.chosen:
        # Plotly is slow to load, and only this needs it.
        from workbench.views.decision.fleet_chart import fleets_figure

        rest.append(b.Charts([("What further replicas would buy", fleets_figure(decision))]))
    return f"Should {setup.model.name} move to FP8?", [lead, asked, *rest]


def load_sentence(decision: Decision) -> str:
    """The load, the goal and the prices. Empty where there is no load."""
    question, goal = decision.question, decision.question.goal
    if not (load := question.load):
        return ""
    text = f"For {listed(load.request_words) if goal.fleet_gpus else load.words}."
    if goal.is_fleet:
        text += (
            f" 95% of requests must get a first token within {goal.ttft_ms:,g} ms, and the rest "
            f"at {goal.tpot_ms:,g} ms each."
        )
    elif not question.arms:
        text += f" What comes first is {PRIORITY_WORDS[goal.priority]}."
    if prices := [f"${dollars:,.2f} for one {gpu}" for gpu, dollars in question.prices]:
        text += f" An hour costs {listed(prices)}."
    return text


def cost_table(decision: Decision) -> b.Table:
    def dollars(amount: float | None) -> str:
        return "–" if amount is None else token_price(amount)

    rows = []
    for cost in serving_costs(decision):
        rate = cost["output_tokens_per_s"]
        row = {"Precision": with_code(cost["variant"]), "Origin": cost["origin"]}
        row["Output tokens/s"] = "cannot serve it" if rate is None else f"{rate:,.0f}"
        if decision.question.prices:
            row["Million output tokens"] = dollars(cost["per_million_output"])
            row["Million tokens in and out"] = dollars(cost["per_million_total"])
        rows.append(row | {"Users per server (predicted)": f"{cost['users_per_server']:,}"})
    return b.Table(rows)


def cost_document(decision: Decision, reasons: Sequence[str]) -> list[b.Block]:
    sentence, advice = cost_sentence(decision, serving_costs(decision)), headline(decision)
    return [
        b.Lead(sentence),
        cost_table(decision),
        b.Text(advice if advice != sentence else ""),
        b.Bullets(reasons),
        *command(decision.chosen),
    ]
