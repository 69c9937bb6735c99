"""A report's decision and its risk, in words. Every sentence follows from one `Decision`."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags, for_variant
from workbench.core.words import counted
from workbench.decision import explain
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation
from workbench.memory.command import serve_command
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.plain_verdict import standing_of
from workbench.quality.analysis.results import Assessment
from workbench.views.decision.report import Advice
from workbench.views.decision.saving import name_of, need_words, opening

# This experiment's own assessments, by the name of their run.
Assessed = Mapping[str, Assessment]


def advice(decision: Decision, assessed: Assessed, model: str, unfinished: bool) -> Advice:
    reasons = [
        f"{opening(name_of(arm, decision))} ({arm.variant.short_name}) "
        f"{_standing(arm, decision, assessed)}"
        for arm in decision.rivals[1:]
        if arm is not decision.subject
    ]
    reasons += need_words(decision)
    if (chosen := decision.chosen) and chosen.fleet:
        found = explain.about_option(decision, chosen)
        reasons += [note.text for note in found if note.severity != "info"]
    if decision.subject and not decision.question.load:
        reasons.append("The decision rests on quality alone: speed and fit are not weighed.")
    return Advice(_sentence(decision, unfinished), reasons, _commands(decision, model))


def _sentence(decision: Decision, unfinished: bool) -> str:
    base = name_of(decision.baseline, decision)
    if not (subject := decision.subject):
        ran = "finished" if unfinished else "ran"
        return f"No decision: only {base} {ran}, so nothing was compared."
    name = name_of(subject, decision)
    emulated = bool(subject.quality and subject.quality.origin == "emulated")
    checks = ["on vLLM"] * emulated + [str(gap.values["where"]) for gap in subject.quality_gaps]
    after = f", after a check of quality {' '.join(checks)}" if checks else ""
    changed = "every other choice changes the output"
    if len(decision.rivals[1:]) == 1:
        changed = f"with {name}, the output changes"
    degraded = f"{changed} too much"
    if subject.fault and not subject.degraded:
        degraded = f"a known fault rules out {name}"
    return {
        "move": f"Move from {base} to {name}{after}.",
        "allowed": f"You can move from {base} to {name}{after}.",
        "no_gain": f"Stay on {base}: at this load, a move to {name} saves nothing.",
        "unproven": f"Stay on {base} for now: the quality of {name} is not proven.",
        "degraded": f"Stay on {base}: {degraded}.",
        "nothing_serves": "No decision: no choice of proven quality can carry this load.",
    }[decision.outcome]


def risk(decision: Decision, assessed: Assessed) -> str:
    """Of the variant that the decision names."""
    if not (arm := decision.subject):
        return ""
    parts = [f"{opening(name_of(arm, decision))} {_standing(arm, decision, assessed)}"]
    if (own := assessed.get(arm.name)) and own.figures.tasks:
        tasks = own.figures.tasks
        right, lost = sum(t.baseline_right for t in tasks), sum(t.right_to_wrong for t in tasks)
        calls = sum(t.right_to_wrong for t in tasks if t.task == "tool_call")
        if right:
            among = f", including {counted(calls, 'tool call')}" if calls else ""
            parts.append(
                f"Of {counted(right, 'checked answer')} that {name_of(decision.baseline, decision)}"
                f" got right, {lost or 'none'} went wrong{among}."
            )
    if arm.passed and arm.quality:
        if arm.quality.origin == "emulated":
            parts.append("This was emulated, and a real kernel can do worse.")
        parts += (
            f"Not tested {gap.values['where']}: {gap.values['tested']}." for gap in arm.quality_gaps
        )
    parts += (each.note.text for each in arm.known_faults if each.warns)
    return " ".join(parts)


def _standing(arm: Evaluation, decision: Decision, assessed: Assessed) -> str:
    """What follows the variant's name. The verbs suit "a cache" and "weights" alike."""
    if not (quality := arm.quality):
        return "had no test of quality. Compare its outputs before you move."
    result = {"within_margin": "passed", "degraded": "did not pass"}.get(
        quality.verdict, "got no verdict in"
    )
    own = assessed.get(arm.name)
    if not own or own.run["experiment_id"] != quality.experiment_id:
        outweighs = " That outweighs this test, as it found prompts that break." * bool(own)
        return f"{result} the quality test of experiment {quality.experiment_id}.{outweighs}"
    if arm.doubted and quality.verdict == "within_margin":
        return "passed, but a cross-check suggests that the server did not run these settings."
    told = {"drifts": "drifted past your margin in", "fails": "failed"}
    result = told.get(standing_of(own.verdict.why), result)
    figures, more = own.figures, own.verdict.more_prompts
    if figures.broken_tokens or figures.baseline_broken_tokens or not figures.tokens:
        return f"{result} the quality test. {own.verdict.reason}"
    share = figures.agreement.value
    text = (
        f"{result} the quality test, and picked the same next token as "
        f"{name_of(decision.baseline, decision)} {share:.{1 if 0.99 < share < 1 else 0}%} of the "
        f"time on {counted(figures.prompts, 'prompt')}."
    )
    if collapses := len(figures.new_collapses):
        text += f" {collapses:,} of {counted(figures.outputs, 'output')} broke down."
    if quality.verdict == "inconclusive":
        text += f" Add about {counted(more, 'prompt')}." if more else f" {own.verdict.reason}"
    return text


def _commands(decision: Decision, model: str) -> list[str]:
    """Without a load, only a move has a command: the change of flags."""
    arm = decision.chosen
    if arm is None or not (arm.fleet or arm is decision.subject):
        return []
    variant, commands = arm.variant, []
    model = variant.model or model
    if calibrated := variant.scales == "dataset":
        calibrate = ["kv-workbench", "calibrate", model, "calibrated"]
        commands.append(shlex.join([*calibrate, "--granularity", variant.granularity]))
        model = "./calibrated"
    if arm.fleet:
        setup = arm.setup
        if calibrated:
            setup = replace(setup, model=replace(setup.model, hf_id=model))
        return [*commands, serve_command(setup)]
    try:
        flags = for_variant(VllmFlags(), variant)
    except InputError:
        return []  # it can only be emulated
    return [*commands, shlex.join(["vllm", "serve", model, *flags.to_args()])]


def not_measured(items: list[str]) -> str:
    return f"Not measured: {'; '.join(items)}." if items else ""


def margin_words(margins: Margins, at_launch: Margins) -> str:
    def shown(name: str, form: str) -> str:
        now, before = (
            f"{100 * value:g}%" if form == "%" else format(value, form)
            for value in (getattr(margins, name), getattr(at_launch, name))
        )
        return now + (f" ({before} at launch)" if now != before else "")

    return (
        f"The margins: mean KL {shown('kl_nats', 'g')} nats, {shown('flip_share', '%')} "
        f"for clear flips and {shown('task_drop', '%')} for a task's drop, near ties within "
        f"{shown('near_tie_nats', 'g')} nats, intervals at {shown('confidence', '%')}, and at "
        f"least {shown('min_prompts', ',')} prompts to approve."
    )
