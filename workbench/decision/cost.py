"""What a million tokens cost on each variant of a decision, and how many users it serves."""

import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from workbench.core.load import Load
from workbench.core.origin import Origin
from workbench.core.words import called, cards, listed, token_price
from workbench.decision.choose import Decision
from workbench.decision.headline import headline
from workbench.performance.predict.roofline import Roofline
from workbench.performance.predict.speed import predict_speed


class ServingCost(TypedDict):
    """In dollars. The figures are None where the variant cannot serve the load."""

    variant: str
    origin: Origin  # of the throughput; users are always predicted
    output_tokens_per_s: float | None
    per_million_output: float | None  # the whole bill, over the output tokens alone
    per_million_total: float | None  # the same bill, over input and output tokens
    users_per_server: int
    caveats: tuple[str, ...]  # what is assumed in applying a stored timing here
    problem: str | None


def serving_costs(decision: Decision) -> list[ServingCost]:
    """A row of predicted figures for each variant, and another where it was measured."""
    goal, costs = decision.question.goal, []
    for each in decision.evaluations:
        load, roofline = each.served.load, each.served.roofline
        users = users_per_server(roofline, load, goal.min_tokens_per_s) if each.runs else 0
        output_share = load.output_len / (load.mean_prompt + load.output_len)
        for timed in filter(None, [each.predicted, each.measured]):
            serves = timed is each.measured or not each.obstacle
            output = (each.gpu_per_hour or 0) * each.gpu_hours_per_million(timed, goal.busy_share)
            costs.append(
                ServingCost(
                    variant=each.name,
                    origin=timed.origin,
                    output_tokens_per_s=timed.output_tokens_per_s if serves else None,
                    per_million_output=output if serves else None,
                    per_million_total=output * output_share if serves else None,
                    users_per_server=users,
                    caveats=timed.caveats,
                    problem=str(each.obstacle or each.fault) if each.ruled_out else None,
                )
            )
    return costs


def cost_sentence(decision: Decision, costs: Sequence[ServingCost]) -> str:
    """From figures of one origin: stored ones if two variants have them."""
    priced = [cost for cost in costs if cost["per_million_output"] is not None]
    stored = [cost for cost in priced if cost["origin"] != "predicted"]
    predicted = [cost for cost in priced if cost["origin"] == "predicted"]
    if not (priced := stored if len(stored) > 1 else predicted or stored):
        return headline(decision)
    baseline = decision.baseline
    # A name may have an "and" of its own, so commas alone part them.
    dollars = {called(e["variant"], baseline.variant): e["per_million_output"] for e in priced}
    prices = ", ".join(f"{token_price(each or 0)} with {name}" for name, each in dollars.items())
    origins = listed(dict.fromkeys(cost["origin"] for cost in priced))
    same = ""
    if baseline.served.load.request_rate:
        same = " At a fixed rate, all that keep up cost the same: FP8 saves by needing fewer GPUs."
    gpus = cards(baseline.gpus, baseline.gpu)
    return f"On {gpus}, a million output tokens cost {prices} ({origins}).{same}"


def users_per_server(roofline: Roofline, load: Load, min_tokens_per_s: float = 0) -> int:
    """The most requests at once that the cache holds, and that each decode at least this fast."""
    plan = roofline.plan
    slots = plan.settings.max_num_seqs * plan.settings.pp
    most = min(int(plan.concurrency_at(load.total_len)), slots) * plan.settings.dp

    def too_slow(users: int) -> bool:
        if load.unit == "conversation" and not min_tokens_per_s:
            return False
        speed = predict_speed(roofline, replace(load.with_clients(users), num_prompts=None))
        waiting = load.unit == "request" and speed.running_requests < users
        return waiting or 1000 / speed.tpot_ms < min_tokens_per_s

    # The usual answer, and each try is a simulation.
    if most and not too_slow(most):
        return most
    return bisect.bisect_left(range(1, most), True, key=too_slow)
