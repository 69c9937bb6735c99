"""Running the experiments that would settle an answer, on this machine."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench import catalog
from workbench.api import finding_out
from workbench.api.answer import Answer, Evaluation, on_more_gpus
from workbench.api.deployed import to_launch
from workbench.api.expected_time import run_announced
from workbench.api.launch import default_engine, run_job
from workbench.api.measurements import speed_spec
from workbench.api.quality_request import quality_spec
from workbench.core.flags import VllmFlags
from workbench.core.words import in_words
from workbench.decision import check_times
from workbench.decision.checks import Check, at_its_length
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.arguments import check_allowed
from workbench.engines.vllm.launcher import require_launcher
from workbench.performance.measure.spec import SpeedSpec
from workbench.quality.spec import QualitySpec

# The first round starts together on a cold cache, and the second is more like a lasting load.
_ROUNDS = 2


@dataclass(frozen=True)
class Step:
    """One experiment. Where this machine cannot run it, its check has the obstacle."""

    check: Check
    spec: EngineSpec | None = None
    expected_s: float = 0
    experiment_id: str | None = None  # once it has run

    @property
    def title(self) -> str:
        baseline, *others = map(in_words, self.check.variants)
        if len(others) > 1:
            others = [f"{len(others)} other precisions"]
        against = " against ".join([*others, baseline])
        if isinstance(self.spec, QualitySpec):
            how = "emulated in torch" if self.spec.engine == "torch" else "measured on vLLM"
            return f"Quality of {against}, on {self.spec.workload}, {how}"
        return f"{self.check.kind.capitalize()} of {against}" + ", measured on vLLM" * bool(
            self.spec
        )

    @property
    def sentence(self) -> str:
        if self.experiment_id:
            return f"{self.title}: experiment {self.experiment_id}."
        if self.spec:
            return f"{self.title}: about {check_times.in_words(self.expected_s)}."
        return f"{self.title}: not tested. {self.check.obstacle}"

    def to_dict(self) -> dict[str, object]:
        return {
            "kind": self.check.kind,
            "variants": self.check.variants,
            "experiment_id": self.experiment_id,
            "expected_s": self.expected_s if self.spec else None,
            "obstacle": self.check.obstacle and self.check.obstacle.text,
            "commands": self.check.commands,
        }


@dataclass(frozen=True)
class Settling:
    steps: tuple[Step, ...]
    cautions: tuple[str, ...] = ()
    has_options: bool = True

    @property
    def specs(self) -> list[EngineSpec]:
        return [step.spec for step in self.steps if step.spec]

    @property
    def headline(self) -> str:
        if not self.has_options:
            return "Nothing is tested, as no precision can serve this load as it stands."
        if not self.steps:
            return "No test is left to run on this machine for this decision."
        if not self.specs:
            return "This machine can run none of the tests, so nothing is measured."
        total = check_times.in_words(sum(step.expected_s for step in self.steps))
        return f"Testing takes about {total}, plus any download. That is a rough estimate."

    def run(self, on_note: Callable[[str], object]) -> "Settling":
        """Says first what it will do and how long that takes."""
        for line in (self.headline, *(f"- {step.sentence}" for step in self.steps), *self.cautions):
            on_note(line)
        return replace(self, steps=tuple(_run(step, on_note) for step in self.steps))


def _run(step: Step, on_note: Callable[[str], object]) -> Step:
    if isinstance(step.spec, QualitySpec):
        return replace(step, experiment_id=run_announced(step.spec, False, on_note))
    return replace(step, experiment_id=run_job(step.spec, False)) if step.spec else step


def settling(
    answer: Answer,
    viewed: Evaluation | None,
    prompts: str | os.PathLike[str] | None = None,
    typed: VllmFlags | None = None,
) -> Settling:
    """`prompts` is the user's own file. `typed` are the flags of a command line or a call.

    Without `typed` the question came from a page, and is held to what a form may launch.
    """
    if not (viewed and viewed.asked):
        return Settling((), has_options=False)
    decision, engine = answer.decision, default_engine()
    checks: list[Check] = []
    if quality := finding_out.quality_check(decision, viewed, on_more_gpus(decision)):
        others = [e for e in decision.on_gpu(viewed.gpu) if e.name in quality.variants]
        # Emulating again would add nothing to an emulated pass.
        if engine == "vllm" or not all(each.proven for each in others):
            checks += [quality] if prompts or quality.obstacle else at_its_length(quality, viewed)
    checks += filter(None, [finding_out.speed_check(decision, viewed)])
    steps, cautions = [], []
    for check in checks:
        if check.obstacle:
            steps.append(Step(check))
            continue
        options: dict[str, Any] = {"engine": engine, "name": f"For the decision on {viewed.gpu}"}
        if engine == "vllm":
            if typed is None:
                check_allowed([], check.flags)
            own_words = () if typed is None else viewed.asked.other_arguments
            taken = to_launch(check.model, check.flags, own_words, typed or VllmFlags())
            options |= {"vllm_args": taken.extra_args, **taken.flags.given()}
            cautions += [*map(str, taken.notes()), *_other_release(viewed)]
        step = _timing if check.load else _comparison
        steps.append(step(check, decision.on_gpu(viewed.gpu), options, prompts))
    return Settling(tuple(steps), tuple(dict.fromkeys(cautions)))


def _comparison(
    check: Check,
    options_on_gpu: Sequence[Evaluation],
    options: dict[str, Any],
    prompts: str | os.PathLike[str] | None,
) -> Step:
    chosen = os.fspath(prompts) if prompts else check.prompts
    spec = quality_spec(
        check.model, chosen, check.variants, max_tokens=check.reply_tokens, **options
    )
    roofline = next(each.served.roofline for each in options_on_gpu if each.fleet)
    return Step(check, spec, check_times.comparison_s(spec, roofline, bool(catalog.detect_gpus())))


def _timing(
    check: Check, options_on_gpu: Sequence[Evaluation], options: dict[str, Any], _: object
) -> Step:
    assert check.load
    sent: dict[str, Any] = {"load": check.load, "requests_per_client": _ROUNDS}
    if not check.is_traffic:
        sent = {"input_len": check.load.input_len, "output_len": check.load.output_len}
        sent |= {"concurrencies": [check.load.concurrency], "contexts": []}
    spec: SpeedSpec = speed_spec(model=check.model, variants=check.variants, **sent, **options)
    [step] = spec.loads(None)
    load = step.load if check.is_traffic else replace(step.load, num_prompts=step.requests)
    rooflines = [each.served.roofline for each in options_on_gpu if each.name in check.variants]
    return Step(check, spec, check_times.timing_s(rooflines, load, spec.repeats))


def _other_release(viewed: Evaluation) -> list[str]:
    here, asked = require_launcher()[1], viewed.setup.version
    text = (
        f"This machine has vLLM {here}, and the question is about {asked}. The results count only "
        f"as a hint, unless you ask about {here}."
    )
    return [text] * (here != asked)
