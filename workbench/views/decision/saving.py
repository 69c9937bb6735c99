"""What a report's decision saves, in words."""

from workbench.core.words import called, cards, counted, token_price
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation

_HOURS_IN_A_MONTH = 730


def name_of(each: Evaluation, decision: Decision) -> str:
    """Plain words, with whatever else tells it from the other runs."""
    variant, base = each.variant, each.baseline
    if variant.label:
        return variant.label
    tags = each.name.removeprefix(variant.short_name) if " (" in each.name else ""
    if {other.variant.weights for other in decision.rivals[1:]} != {base.weights}:
        base = base.changed(weights=base.plain)  # so that no variant's weights go unsaid
    return called(variant.changed(model=None, url=None), base) + tags


def opening(words: str) -> str:
    return f"A{words[1:]}" if words.startswith(("a ", "an ")) else words


def saving(decision: Decision, not_sized: str, cache_bytes: dict[str, int | None]) -> str:
    """`not_sized` is why a load could not be weighed. `cache_bytes` are a token's, by run."""
    subject, baseline = decision.subject, decision.baseline
    if subject is None:
        return ""
    if decision.outcome == "degraded":
        return "Nothing, as nothing changes."
    if not decision.question.load:
        unknown = not_sized or "Give the production load to see it in GPUs and money."
        before, after = cache_bytes.get(baseline.name), cache_bytes.get(subject.name)
        if decision.outcome != "allowed":
            return f"Nothing yet. {unknown}"
        if before and after and after < 0.95 * before:
            return f"Each request takes {1 - after / before:.0%} less cache memory. {unknown}"
        return not_sized or f"Not known yet. {unknown}"
    name, gain = name_of(subject, decision), decision.gain(subject)
    if subject.ruled_out:
        return f"Nothing: there is no option with {name}, as {subject.ruled_out}."
    words = f"{_gain(subject, decision)} ({subject.timed.origin})"
    if decision.outcome == "move":
        return f"{words[0].upper()}{words[1:]}."
    if not gain or gain.low > 1:
        return f"Nothing yet. With {name}, once proven: {words}."
    if decision.question.goal.is_fleet:
        return (
            f"Nothing. This load needs {cards(baseline.gpus, baseline.gpu)} with "
            f"{name_of(baseline, decision)}, and {subject.gpus:,} with {name} (predicted)."
        )
    return f"Nothing that such figures can tell apart. With {name}: {words}."


def _gain(own: Evaluation, decision: Decision) -> str:
    base, gpus, price = decision.baseline, cards(own.gpus, own.gpu), own.gpu_per_hour
    if base.obstacle:
        return f"this load runs on {gpus}, and with {name_of(base, decision)} it cannot be served"
    if decision.question.goal.is_fleet:
        text = f"{gpus} in place of {base.gpus:,}"
        if hourly := (price or 0) * (base.gpus - own.gpus):
            monthly = hourly * _HOURS_IN_A_MONTH
            text += f", which saves {hourly:,.2f} dollars an hour, or {monthly:,.0f} a month"
        return text
    after, before = own.timed, base.timed if own.measured else base.predicted
    text = (
        f"{after.output_tokens_per_s:,.0f} output tokens a second in place of "
        f"{before.output_tokens_per_s:,.0f}, on {gpus}"
    )
    if price:
        new, old = (token_price(price * own.gpu_hours_per_million(e, 1)) for e in (after, before))
        text += f", so a million cost {new} in place of {old}"
    return text


def need_words(decision: Decision) -> list[str]:
    """How each variant would carry the load, or why it cannot."""
    found = []
    for each in decision.rivals:
        if each.obstacle:
            found.append(f"There is no option with {name_of(each, decision)}: {each.obstacle}.")
        elif each.fleet and not each.fault:
            speed, setup = each.fleet.speed, each.setup
            found.append(
                f"With {name_of(each, decision)}, {counted(each.replicas, 'replica')} of "
                f"{cards(setup.flags.gpu_count, each.gpu)} on vLLM {setup.version} would "
                f"give a p95 of {speed.p95_ttft_ms:,.0f} ms to the first token, and "
                f"{speed.p95_tpot_ms:,.1f} ms for each one after (predicted)."
            )
    return found
