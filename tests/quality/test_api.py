"""The functions take what their commands take."""

import inspect
from dataclasses import replace
from typing import get_args

import pytest

import workbench
from tests.engines.toy_server import Toy, compare
from tests.support import SMALL_MODEL
from workbench.api import quality
from workbench.cli import build_parser, main
from workbench.core.fields import options_of
from workbench.core.prompt import Prompt
from workbench.core.run_options import (
    ForEngine,
    ForKernels,
    ForMargins,
    ForOutputs,
    ForTimings,
    RunOptions,
    TimingOptions,
)
from workbench.quality.measure.run_tables import OutputRow
from workbench.quality.prompts.cases import PromptRow

MARGINS = list(workbench.Margins.model_fields)
# A flag that is repeated is a list in a function.
KEYWORDS = {"variant": "variants", "url": "urls", "text": "prompts", "job": "job_id"}
# A deployment, with its service chosen, is given as the model.
KEYWORDS |= {"tag": "tags", "from_file": "model", "service": "model"}


def keywords(function):
    parameters = inspect.signature(function).parameters
    typed = get_args(parameters["options"].annotation) if "options" in parameters else ()
    return set(parameters).union(*(each.__annotations__ for each in typed))


@pytest.mark.parametrize("name", ["run", "diagnose", "resume", "calibrate", "doctor"])
def test_every_flag_of_a_command_is_a_keyword(name):
    commands = next(each.choices for each in build_parser()._actions if each.choices)
    flags = {KEYWORDS.get(each.dest, each.dest) for each in commands[name]._actions}
    taken = keywords(getattr(workbench, name))
    taken |= keywords(quality.Experiment.passes)
    assert flags - taken <= {"help", "json"}


def test_every_margin_can_be_judged_afresh():
    assert keywords(quality.Experiment.summary) - {"self", "unknown"} == set(MARGINS)
    with pytest.raises(workbench.InputError, match="kl_nat"):
        workbench.experiment("demo").summary(kl_nat=0.1)


def test_a_type_checker_knows_every_option():
    run = options_of(ForEngine, ForOutputs, ForKernels, ForMargins)
    assert run.keys() <= RunOptions.__annotations__.keys()
    assert options_of(ForEngine, ForTimings).keys() <= TimingOptions.__annotations__.keys()


@pytest.fixture
def queued(monkeypatch):
    requests = []

    def run_announced(spec, keep_warm, on_note):
        requests.append((spec, keep_warm))
        return "demo"

    monkeypatch.setattr(quality, "run_announced", run_announced)
    return requests


@pytest.mark.parametrize("name", ["run", "diagnose"])
def test_a_function_and_its_command_make_the_same_request(name, queued, tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text("ask,other\nHello,x\n")
    options = {f"margin_{margin}": 0.75 for margin in MARGINS} | {"margin_min_prompts": 5}
    options |= {"prompts": file, "field": "ask"}
    if name == "run":
        options |= {"engine": "vllm", "vllm_args": "--seed '1'"}
    words = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    assert main([name, SMALL_MODEL, *words, "--launch-anyway"]) == 0
    getattr(workbench, name)(SMALL_MODEL, **options, launch_anyway=True, keep_warm=False)
    assert queued[0] == queued[1]
    spec, keep_warm = queued[0]
    assert spec.margins.model_dump() == dict.fromkeys(MARGINS, 0.75) | {"min_prompts": 5}
    assert (spec.prompts[0].messages[0]["content"], spec.workload) == ("Hello", "mine.csv")
    assert spec.extra_args == ["--seed", "1"] * (name == "run")
    assert spec.launch_anyway and not keep_warm


def test_a_message_keeps_the_keys_that_only_its_template_knows(queued):
    message = {"role": "user", "content": "Hi", "documents": [1]}
    workbench.run(prompts=[Prompt(messages=[message])])
    assert '"documents":[1]' in queued[0][0].model_dump_json()


def test_latest_is_the_newest_comparison():
    with pytest.raises(workbench.InputError, match="no comparison yet"):
        workbench.experiment("latest")
    made = compare(Toy(), Toy())
    assert workbench.experiment("latest").experiment_id == made.experiment_id


@pytest.mark.parametrize(
    ("verdicts", "lenient", "strict"),
    [
        ([], True, False),
        (["within_margin"], True, True),
        (["within_margin", "inconclusive"], True, False),
        (["within_margin", "degraded"], False, False),
    ],
)
def test_the_gates(verdicts, lenient, strict, monkeypatch):
    result = workbench.experiment("demo")
    pairs = zip(result.assess(), ["inconclusive", *verdicts], strict=False)
    judged = [replace(each, verdict=replace(each.verdict, name=name)) for each, name in pairs]
    monkeypatch.setattr(type(result), "assess", lambda self: judged)
    assert (result.passes(), result.passes(fail_unless_within_margin=True)) == (lenient, strict)
    assert result.passes(fail_on_degraded=False)


@pytest.mark.parametrize(("row", "table"), [(PromptRow, "prompts"), (OutputRow, "outputs")])
def test_rows_have_their_tables_columns(row, table):
    columns = set(getattr(workbench.experiment("demo"), table))
    assert set(row.__annotations__) == columns - {"experiment_id", "run_id", "prompt_index"}
