"""From a caller's keywords, or a stored experiment, to the request that a job runs."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from workbench import store
from workbench.api.launch import engine_fields
from workbench.api.prompts import open_prompt_file
from workbench.core.errors import InputError
from workbench.core.options import OptionError
from workbench.core.prompt import Prompt
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.arguments import check_allowed
from workbench.performance.measure.spec import SpeedSpec
from workbench.quality.analysis.margins import Margins
from workbench.quality.prompts.prompt_sets import PROMPT_SETS, is_prompt_set, prompt_set
from workbench.quality.spec import AGENT_OUTPUT_TOKENS, AgentGrid, NeedleGrid, QualitySpec

# A set's name or a file's path; or a list of the prompts themselves.
Prompts = str | Path | Sequence[str | Prompt]
OnNote = Callable[[str], object]
_QUALITY_OPTIONS = (
    *("kind", "workload", "max_tokens", "top_k", "chat_template", "thinking"),
    *("temperature", "seed", "samples", "tool_arguments", "chat_completions", "tool_call_parser"),
)


class PromptFields(TypedDict):
    prompts: list[Prompt]
    needles: NotRequired[list[NeedleGrid]]
    agents: NotRequired[list[AgentGrid]]
    max_tokens: NotRequired[int]
    workload: NotRequired[str]


def quality_spec(
    model: str | Path,
    prompts: Prompts,
    variants: Sequence[str] | str | None,
    *,
    field: str | None = None,
    encoding: str | None = None,
    calibration: Prompts = (),
    margins: Margins | Mapping[str, float] | None = None,
    on_note: OnNote | None = None,
    **options: Any,
) -> QualitySpec:
    """The request that `run` would queue. `options` are its others, but for `margin_*`."""
    own = {key: options.pop(key, None) for key in _QUALITY_OPTIONS}
    engine = engine_fields(model, variants, **options)
    fields = engine | prompt_fields(prompts, field, on_note, encoding)
    return QualitySpec.checked(
        **fields | {key: value for key, value in own.items() if value is not None},
        calibration=_calibration(calibration),
        margins=margins or Margins(),
    )


def _calibration(prompts: Prompts) -> list[Prompt]:
    try:
        return prompt_fields(prompts)["prompts"]
    except OptionError as problem:
        # `field` and `encoding` are for the other file, so they must not be offered here.
        raise InputError(str(problem)) from None


def rerun_spec(experiment_id: str) -> EngineSpec:
    """A stored experiment's request, to submit again.

    It may have come from someone's file, so it is held to what a web form may ask for.
    """
    stored = store.read("experiments", ["spec_json"], experiment_id=experiment_id).dropna()
    try:
        fields = dict(json.loads(stored["spec_json"].iloc[0]))
    except (IndexError, TypeError, ValueError):
        raise InputError(f"Experiment {experiment_id!r} has no request to run again.") from None
    spec = (SpeedSpec if fields.get("kind") == "speed" else QualitySpec).checked(**fields)
    if spec.urls or spec.trust_remote_code:
        raise InputError(
            "This experiment used running servers or a model's own code. A stored request is not "
            "trusted with those, so launch it afresh."
        )
    check_allowed(spec.extra_args, spec.flags)
    return spec


def prompt_fields(
    prompts: Prompts,
    field: str | None = None,
    on_note: OnNote | None = None,
    encoding: str | None = None,
) -> PromptFields:
    if not isinstance(prompts, str | Path):
        listed = [Prompt.from_text(each) if isinstance(each, str) else each for each in prompts]
        return {"prompts": listed}
    if Path(prompts).is_file():
        file = open_prompt_file(prompts, field, encoding)
        if on_note:
            for note in file.notes:
                on_note(note)
        return {"prompts": file.prompts, "workload": Path(prompts).name}
    if not is_prompt_set(str(prompts)):
        raise InputError(f"{prompts} is neither a file nor a set ({', '.join(PROMPT_SETS)}).")
    chosen = prompt_set(str(prompts))
    if isinstance(chosen, NeedleGrid):
        return {"prompts": [], "needles": [chosen], "workload": str(prompts)}
    if isinstance(chosen, AgentGrid):
        return {
            "prompts": [],
            "agents": [chosen],
            "workload": str(prompts),
            "max_tokens": AGENT_OUTPUT_TOKENS,
        }
    return {"prompts": chosen, "workload": f"the {prompts} set"}
