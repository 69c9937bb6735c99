"""The manual's examples run, and its links and names are real."""

import json
import re
import runpy
import shutil

import pytest

import workbench
from tests import doc_examples
from tests.doc_examples import NOT_RUN, SUBSTITUTIONS, Reader, arguments, examples
from tests.stand_ins import RECORDED, save_tiny_model
from tests.support import ROOT
from workbench.cli import build_parser, main
from workbench.core.releases import NEWEST
from workbench.performance import refit

DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [example for doc in DOCS for example in examples(doc)]
REFERENCE = (ROOT / "docs" / "cli-and-api.md").read_text("utf-8")
each_doc = pytest.mark.parametrize("doc", DOCS, ids=lambda path: path.name)


def anchors(doc):
    headings = re.findall(r"(?m)^#+ (.*)", doc.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_doc
def test_links_and_test_files_are_there(doc):
    text = doc.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = doc.parent / path if path else doc
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor
    for path in re.findall(r"[` ](tests/[\w/.-]*\w)", text):
        assert (ROOT / path).exists(), path


def test_every_command_has_an_example_and_a_row_and_every_example_parses():
    parser = build_parser()
    given = [words for language, text in EXAMPLES if (words := arguments(text))]
    for words in given:
        parser.parse_args(words)
    commands = set(parser._subparsers._group_actions[0].choices)
    assert {words[0] for words in given} == commands
    table = REFERENCE.partition("## Commands")[2].partition("\n## ")[0]
    assert commands <= set(re.findall(r"`([\w-]+)[ `]", table))


def test_the_command_reference_is_current_and_has_every_flag():
    generated = runpy.run_path(str(ROOT / "scripts/command_reference.py"))["markdown"]()
    assert (ROOT / "docs/commands.md").read_text("utf-8") == generated + "\n"
    for command in build_parser()._subparsers._group_actions[0].choices.values():
        for action in command._actions[1:]:
            assert action.help, (command.prog, action.dest)
            assert all(re.search(f"`{flag}[ `]", generated) for flag in action.option_strings)


def test_the_readme_quotes_what_its_example_prints(capsys):
    readme = ROOT / "README.md"
    [words] = [words for _, text in examples(readme) if (words := arguments(text))]
    # The README is of a machine without vLLM, where the newest release is the default.
    assert main([*words, f"--vllm-version={NEWEST}"]) == 0
    printed = capsys.readouterr().out.splitlines()
    quoted = re.search(r"(?s)```text\n(.*?)```", readme.read_text("utf-8"))[1].splitlines()
    assert quoted[0] == printed[0]
    assert [line for line in quoted if line not in [*printed, "…"]] == []


def test_examples_are_written_one_way():
    assert {language for language, _ in EXAMPLES} <= {"sh", "python", "sql"}
    assert [text for _, text in EXAMPLES if "kv-workbench" in text and not arguments(text)] == []


def test_every_exception_to_running_as_written_is_still_needed():
    for words in [*NOT_RUN, *SUBSTITUTIONS]:
        assert any(words in text for _, text in EXAMPLES), words


def test_the_public_api_is_documented():
    for name in workbench.__all__:
        assert callable(getattr(workbench, name))
        assert re.search(rf"[`.]{name}`", REFERENCE), name


def test_every_name_in_the_manual_is_public():
    text = "\n".join(doc.read_text("utf-8") for doc in DOCS)
    named = set(re.findall(r"(?<![\w/-])(?<!-m )workbench\.(\w+)", text))
    assert named <= set(workbench.__all__)


@pytest.fixture(scope="module")
def tiny_models(tmp_path_factory):
    from tests.engines.test_torch_fp8_weights import write_fp8

    folder = tmp_path_factory.mktemp("models")
    plain = save_tiny_model(folder / "tiny")
    write_fp8(fp8 := shutil.copytree(plain, folder / "tiny-FP8"), "tensor")
    return plain, fp8


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "60")
    # The whole speed refit takes half a minute, so here each source gives it one run.
    sources = [each._replace(runs=each.runs[:1]) for each in refit.speed_sources()]
    monkeypatch.setattr(refit, "speed_sources", lambda: sources)


@pytest.mark.slow
@pytest.mark.parametrize("doc", [d for d in DOCS if any(examples(d))], ids=lambda path: path.name)
def test_the_examples_run(doc, tiny_models, empty_folder):
    with Reader(*tiny_models) as reader:
        for language, text in examples(doc):
            reader.follow(language, text)


@pytest.mark.slow
def test_every_json_key_is_documented(empty_folder, tmp_path, capsys):
    """Of the commands that start no engine. The others share `Experiment.to_dict`, or are short."""
    (tmp_path / "server.log").write_text(doc_examples.SERVER_LOG)
    shutil.copy(RECORDED / "detailed.json", "result.json")
    shutil.copy(RECORDED / "metrics.txt", "metrics.txt")
    load = "Qwen3-8B --gpu H100 --input-len 400 --output-len 50"
    lines = [
        *("plan Qwen3-8B --gpu H100", f"speed {load}", f"recommend {load}"),
        *(f"cost {load} --gpu-per-hour 2", "inspect metrics.txt", "doctor", "refit memory"),
        f"size {load} --request-rate 1 --ttft-ms 2000 --tpot-ms 50",
        *("import server.log --gpu L4", "import result.json --gpu L4 --variant bf16/bf16"),
        *("startups", "results", "compare demo-1 demo-3", "export demo", "refit speed"),
    ]
    answers = [("run", workbench.experiment("demo").to_dict())]
    for line in lines:
        assert main([*line.split(), "--json"]) == 0
        answers.append((line.split()[0], json.loads(capsys.readouterr().out)))
    table = REFERENCE.partition("## For scripts")[2]
    missing = {}
    for command, answer in answers:
        rows = " ".join(re.findall(rf"(?m)^\|[^|]*`{command}[ `].*", table))
        keys = set(answer[0] if isinstance(answer, list) else answer)
        missing[command] = missing.get(command, set()) | keys - set(re.findall(r"`(\w+)`", rows))
    assert {command: keys for command, keys in missing.items() if keys} == {}
