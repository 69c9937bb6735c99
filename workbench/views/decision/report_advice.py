"""What a report advises, in words."""

from collections.abc import Sequence

from workbench.core.load import Load
from workbench.decision.recommendation import Choice
from workbench.memory.setup import Setup
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.results import Assessment
from workbench.views.decision.report import Advice


def without_a_card(experiment_id: str, device: str) -> Advice:
    return Advice(
        f"Fit and speed are not weighed, as this ran on {device}. For a card of your choice, "
        f"run: kv-workbench report {experiment_id} --gpu NAME"
    )


def not_weighed(gpu: str, problem: Exception) -> Advice:
    return Advice(f"Fit and speed on {gpu} are not weighed. {problem}")


def for_a_card(
    model: str, setup: Setup, load: Load, chosen: Choice, unweighed: Sequence[str]
) -> Advice:
    """`unweighed` are the arguments that vLLM got and the planner does not know."""
    gpus = setup.flags.gpu_count
    scope = (
        f"For {model} on {f'{gpus} × ' * (gpus > 1)}{setup.gpu.name}, with {load.input_len:,} "
        f"tokens in, {load.output_len:,} out and concurrency {load.concurrency}, from all stored "
        "results"
    )
    reasons = [*chosen.reasons, f"This is for vLLM {setup.version}."]
    if chosen.command and (setup.flags.max_model_len or -1) < 0:
        reasons.append("The length limit is fitted to this load. Raise it for longer requests.")
    if unweighed:
        reasons.append(f"Passed to vLLM, but left out here: {', '.join(unweighed)}.")
    reasons += [f"Not measured: {text}" for text in chosen.unmeasured]
    return Advice(f"{scope}: {chosen.sentence}", reasons, [*filter(None, [chosen.command])])


def margin_words(margins: Margins, at_launch: Margins) -> str:
    def shown(name: str, form: str) -> str:
        now, before = getattr(margins, name), getattr(at_launch, name)
        return f"{now:{form}}" + (f" ({before:{form}} at launch)" if now != before else "")

    return (
        f"The margins: mean KL {shown('kl_nats', 'g')} nats, a share of {shown('flip_share', 'g')} "
        f"for clear flips and {shown('task_drop', 'g')} for a task's drop, near ties within "
        f"{shown('near_tie_nats', 'g')} nats, intervals at {shown('confidence', 'g')}, and at "
        f"least {shown('min_prompts', ',')} prompts to approve."
    )


def verdict_advice(assessments: list[Assessment]) -> Advice:
    baseline = assessments[0].run["variant"]

    def named(verdict: str) -> str:
        tried = (each for each in assessments if not each.is_control)
        return " or ".join(each.label for each in tried if each.verdict.name == verdict)

    steps = [
        f"On quality, {baseline} can give way to {named('within_margin')}."
        if named("within_margin")
        else f"Stay on {baseline}: no other variant here is within the margins."
    ]
    if named("degraded"):
        steps.append(f"Do not move to {named('degraded')}.")
    if named("inconclusive"):
        steps.append(f"The evidence does not settle {named('inconclusive')}.")
    if assessments[0].run["origin"] == "emulated":
        steps.append("This rests on emulated FP8, so confirm it on vLLM.")
    return Advice(" ".join(steps))
