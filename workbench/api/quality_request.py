"""From a caller's keywords, or a stored experiment, to the request that a job runs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from workbench import store
from workbench.api.launch import Launchable, engine_fields
from workbench.core.errors import InputError
from workbench.core.fields import options_of
from workbench.core.run_options import (
    ForMargins,
)
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.arguments import check_allowed
from workbench.performance.measure.spec import SpeedSpec
from workbench.quality.analysis.margins import Margins, margins_among, with_changes
from workbench.quality.prompts.workload import OnNote, Prompts, calibration_prompts, prompt_fields
from workbench.quality.spec import QualitySpec

_OWN_FIELDS = QualitySpec.model_fields.keys() - EngineSpec.model_fields.keys() | {"kind"}


def quality_spec(
    model: Launchable,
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
    """The request that `run` would queue. `options` are its others."""
    margins = with_changes(margins, **margins_among(options))
    options = {key: value for key, value in options.items() if key not in options_of(ForMargins)}
    own = {key: options.pop(key, None) for key in _OWN_FIELDS}
    engine = engine_fields(model, variants, on_note=on_note, **options)
    fields = engine | prompt_fields(prompts, field, on_note, encoding)
    return QualitySpec.checked(
        **fields | {key: value for key, value in own.items() if value is not None},
        calibration=calibration_prompts(calibration),
        margins=margins,
    )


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
    check_allowed(spec.all_args, spec.flags)
    return spec
