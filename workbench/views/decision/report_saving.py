"""What a report's decision saves, in words."""

from workbench.core.notes import Note
from workbench.core.words import counted
from workbench.decision.cost import Pricing
from workbench.decision.move import Arm, Decision, Need, Production, saves
from workbench.views.sentences.choices import called, cards

_HOURS_IN_A_MONTH = 730


def name_of(arm: Arm, decision: Decision) -> str:
    """Plain words, with whatever else tells it from the other runs."""
    variant = arm.variant
    if variant.label:
        return variant.label
    tags = arm.name.removeprefix(variant.short_name) if " (" in arm.name else ""
    base = decision.baseline.variant
    if {each.variant.weights for each in decision.others} != {base.weights}:
        base = base.changed(weights=base.plain)  # so that no variant's weights go unsaid
    return called(variant.changed(model=None, url=None), base) + tags


def opening(words: str) -> str:
    return f"A{words[1:]}" if words.startswith(("a ", "an ")) else words


def saving(decision: Decision, obstacle: str | None = None) -> str:
    """`obstacle` is why a load that was given could not be weighed."""
    arm, baseline, production = decision.subject, decision.baseline, decision.production
    if arm is None:
        return ""
    if decision.outcome == "degraded":
        return "Nothing, as nothing changes."
    if production is None:
        unknown = obstacle or "Give the production load to see it in GPUs and money."
        before, after = baseline.cache_bytes_per_token, arm.cache_bytes_per_token
        if decision.outcome != "allowed":
            return f"Nothing yet. {unknown}"
        if before and after and after < 0.95 * before:
            return f"Each request takes {1 - after / before:.0%} less cache memory. {unknown}"
        return obstacle or f"Not known yet. {unknown}"
    name = name_of(arm, decision)
    if not isinstance(arm.need, Need):
        return f"Nothing: there is no option with {name}" + (
            f", as {arm.need}." if arm.need else "."
        )
    gain = _gain(arm.need, baseline.need, production, name_of(baseline, decision))
    if decision.outcome == "move":
        return f"{gain[0].upper()}{gain[1:]} (predicted)."
    if saves(arm, baseline, production):
        return f"Nothing yet. With {name}, once proven: {gain} (predicted)."
    if production.targets and isinstance(baseline.need, Need):
        return (
            f"Nothing. This load needs {cards(baseline.need.gpus, arm.need.setup.gpu.name)} with "
            f"{name_of(baseline, decision)}, and {arm.need.gpus:,} with {name} (predicted)."
        )
    return f"Nothing that a prediction can tell apart. With {name}: {gain} (predicted)."


def _gain(own: Need, base: Need | Note | None, production: Production, base_name: str) -> str:
    gpus, price = cards(own.gpus, own.setup.gpu.name), production.gpu_per_hour
    if not isinstance(base, Need):
        return f"this load runs on {gpus}, and with {base_name} it cannot be served"
    if production.targets:
        text = f"{gpus} in place of {base.gpus:,}"
        if hourly := (price or 0) * (base.gpus - own.gpus):
            monthly = hourly * _HOURS_IN_A_MONTH
            text += f", which saves {hourly:,.2f} dollars an hour, or {monthly:,.0f} a month"
        return text
    after, before = own.speed.output_tokens_per_s, base.speed.output_tokens_per_s
    text = f"{after:,.0f} output tokens a second in place of {before:,.0f}, on {gpus}"
    if price:
        new, old = (Pricing(price).per_million(rate, own.gpus) for rate in (after, before))
        text += f", so a million cost {new:,.3g} dollars in place of {old:,.3g}"
    return text


def load_line(decision: Decision) -> str:
    if not (production := decision.production):
        return ""
    load, targets, price = production.load, production.targets, production.gpu_per_hour
    pace = f"{counted(load.concurrency, 'request')} at once"
    if load.request_rate:
        pace = f"{load.request_rate:,g} requests a second"
    text = f"For {pace}, of {load.input_len:,} tokens in and {load.output_len:,} out"
    if load.prefix_share:
        text += f", with {load.prefix_share:.0%} of each prompt cached"
    if targets:
        text += (
            f"; 95% get a first token within {targets.ttft_ms:,g} ms, and the rest of their "
            f"tokens at {targets.tpot_ms:,g} ms each"
        )
    return text + (f"; {price:,.2f} dollars for a GPU hour." if price else ".")


def need_words(decision: Decision) -> list[str]:
    """How each variant would carry the load, or why it cannot."""
    found, production = [], decision.production
    for arm in (decision.baseline, *decision.others):
        name, need = name_of(arm, decision), arm.need
        if isinstance(need, Note):
            found.append(f"There is no option with {name}: {need}.")
        elif need and production:
            speed, setup = need.speed, need.setup
            found.append(
                f"With {name}, {counted(need.replicas, 'replica')} of "
                f"{cards(setup.flags.gpu_count, setup.gpu.name)} on vLLM {setup.version} would "
                f"give a p95 of {speed.p95_ttft_ms:,.0f} ms to the first token, and "
                f"{speed.p95_tpot_ms:,.1f} ms for each one after (predicted)."
            )
    served = decision.to_serve
    if production and (targets := production.targets) and served and isinstance(served.need, Need):
        ranges = served.need.speed.ranges
        if ranges["p95_ttft_ms"][1] > targets.ttft_ms or ranges["p95_tpot_ms"][1] > targets.tpot_ms:
            found.append("A real run may miss a target. Time one replica before you commit.")
    return found
