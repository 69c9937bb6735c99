"""A decision in one sentence: what to serve, or why nothing will do."""

from workbench.core.goal import PRIORITY_WORDS
from workbench.core.options import worded_for
from workbench.core.words import called, cards, per_second, roughly
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation
from workbench.performance.predict import speed_advice


def headline(decision: Decision) -> str:
    if not (chosen := decision.chosen):
        return _no_fleet(decision) if decision.question.goal.is_fleet else _no_server(decision)
    if decision.question.goal.is_fleet:
        return _fleet(decision, chosen)
    advice, ttft_ms = _server(decision, chosen), chosen.timed.ttft_ms
    if not speed_advice.is_overloaded(chosen.served.roofline, chosen.served.load, ttft_ms):
        return advice
    return (
        f"{advice} Even so, requests queue, and the first token takes {ttft_ms / 1e3:,.0f} s. "
        "If people wait for it, add GPUs."
    )


def _server(decision: Decision, chosen: Evaluation) -> str:
    pair = f"{name_of(chosen)} on {cards(chosen.gpus, chosen.gpu)}"
    if chosen.is_baseline:
        return f"Stay with {pair}: {_why_stay(decision, chosen)}."
    why = _why_move(decision, chosen)
    if chosen.proven:
        return f"Use {pair}: {why}."
    where = " and ".join(str(gap.values["where"]) for gap in chosen.quality_gaps if chosen.passed)
    return f"Use {pair}, once a quality run {where or 'on your prompts'} has passed it: {why}."


def name_of(each: Evaluation) -> str:
    return called(each.variant, each.baseline)


def _no_server(decision: Decision) -> str:
    rivals = decision.rivals
    assert rivals[0].asked
    gpus = cards(rivals[0].asked.flags.gpu_count, rivals[0].gpu)
    if behind := [each for each in rivals if each.runs and not each.fault]:
        best = max(behind, key=lambda each: each.served.ceiling.request_rate)
        most = roughly(best.served.ceiling.request_rate)
        how = worded_for(
            shell="with kv-workbench size",
            python="with workbench.size",
            page="by asking for a fleet",
        )
        return (
            f"No pair keeps up with {per_second(best.served.load.request_rate or 0)}. "
            f"The nearest is {name_of(best)} on {gpus}, at {most} "
            f"(predicted). Count the GPUs that you need {how}."
        )
    if len(whys := {each.ruled_out for each in rivals}) == 1:
        return f"No pair can be recommended on {gpus}: {whys.pop()}."
    how = worded_for(shell="kv-workbench plan", python="workbench.plan", page="The Memory page")
    return (
        f"No pair can be recommended on {gpus}. Try a shorter context, or more or larger GPUs. "
        f"{how} shows where the memory goes."
    )


def _why_stay(decision: Decision, chosen: Evaluation) -> str:
    priority, rate = decision.question.goal.priority, chosen.served.load.request_rate
    if rate and priority == "throughput":
        most = roughly(chosen.served.ceiling.request_rate)
        return f"it keeps up with {per_second(rate)}, and falls behind only at {most} (predicted)"
    return f"no pair that fits and keeps its quality clearly improves {PRIORITY_WORDS[priority]}"


def _why_move(decision: Decision, chosen: Evaluation) -> str:
    baseline, priority = decision.baseline, decision.question.goal.priority
    plain, figure = name_of(baseline), PRIORITY_WORDS[priority]
    if baseline.obstacle and baseline.runs:
        return (
            f"it keeps up with {per_second(chosen.served.load.request_rate or 0)}, where {plain} "
            f"falls behind at {roughly(baseline.served.ceiling.request_rate)} (predicted)"
        )
    if baseline.fault or not (gain := decision.gain(chosen)):
        return f"{plain} is out, and no other pair gives clearly better {figure}"
    if gain.low <= 1:
        return f"it holds all the requests at once, where {plain} makes some wait"
    higher = priority == "throughput"
    mid, low, high = (each - 1 if higher else 1 - 1 / each for each in gain)
    return (
        f"its {figure} is {mid:.0%} {'higher' if higher else 'lower'} than with {plain} "
        f"({chosen.timed.origin}; likely {low:.0%} to {high:.0%})"
    )


def nearest_miss(decision: Decision) -> Evaluation | None:
    """Where no fleet meets the targets, the variant that needs them loosened least."""
    goal = decision.question.goal

    def loosening(each: Evaluation) -> float:
        near = each.nearest_goal
        assert near and near.ttft_ms and near.tpot_ms and goal.ttft_ms and goal.tpot_ms
        return max(near.ttft_ms / goal.ttft_ms, near.tpot_ms / goal.tpot_ms)

    missing = [each for each in decision.evaluations if each.nearest_goal and not decision.chosen]
    return min(missing, key=loosening, default=None)


def _no_fleet(decision: Decision) -> str:
    if (best := nearest_miss(decision)) and (near := best.nearest_goal):
        return (
            "No fleet meets both targets, since even a nearly idle server is too slow. The nearest "
            f"that can be met are {near.ttft_ms:,.0f} ms for the first token and "
            f"{near.tpot_ms:,g} ms for each after it, with {name_of(best)} on the {best.gpu} "
            "(predicted)."
        )
    if len(whys := {each.ruled_out for each in decision.evaluations}) == 1:
        return f"No fleet carries this load: {whys.pop()}."
    return "No fleet that was tried carries this load within both targets (predicted)."


def _fleet(decision: Decision, chosen: Evaluation) -> str:
    baseline, owned = decision.baseline, decision.question.goal.fleet_gpus
    plain, gpus = name_of(baseline), cards(owned or chosen.gpus, chosen.gpu)
    rate = per_second(chosen.served.load.request_rate or 0)
    does = f"{gpus} can carry {rate}" if owned else f"this load needs {gpus}"
    if chosen.is_baseline:
        if all(each.ruled_out for each in decision.rivals[1:]):
            return f"FP8 is ruled out here, and {does} with {plain} (predicted)."
        lead = "FP8 carries no more here" if owned else "FP8 saves no GPUs here"
        return f"{lead}: {does} with {plain}, and FP8 does not clearly do better (predicted)."
    against = f", and none of the fleets tried with {plain} will do"
    if baseline.fleet and owned:
        against = f", against {baseline.fleet.load.request_rate:,g} with {plain}"
    elif baseline.fleet:
        against = f" in place of {baseline.gpus:,} with {plain}"
        if saved := (chosen.gpu_per_hour or 0) * (baseline.gpus - chosen.gpus):
            against += f", which saves ${saved:,.2f} an hour"
    check = "" if chosen.proven else " Check its quality first."
    return f"With {name_of(chosen)}, {does}{against} (predicted).{check}"
