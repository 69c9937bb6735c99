"""No secret of a deployment file is shown, and none is lost from the edited file."""

import json
import re
import shlex
from dataclasses import replace

import pytest

import workbench
from tests.memory.test_deployments import FORMS
from tests.secrets.planted import FILES, MODEL, leaked, planted
from workbench.api.deployments import read_deployments
from workbench.cli import main
from workbench.core import allow_list
from workbench.core.errors import InputError
from workbench.core.flags import FLAGS
from workbench.engines.vllm.arguments import ALLOWED
from workbench.memory.deployments.shown_text import shown_lines

LOAD = ["--input-len", "100", "--output-len", "10", "--concurrency", "2"]


def outputs_of(text):
    try:
        found = read_deployments(text)
    except InputError as problem:
        return [problem]
    changed = [(each, replace(each.flags, kv_cache_dtype="fp8")) for each in found]
    notes = [note.text for each in found for note in each.notes]
    return [found, notes, [(each.diff(flags), each.change(flags)) for each, flags in changed]]


@pytest.mark.parametrize("name", FILES)
def test_no_line_of_a_file_shows_a_planted_secret(name):
    for seed in range(15):
        text, marks = planted(FILES[name], seed)
        [found] = read_deployments(text)
        assert (found.model, found.flags.max_model_len) == (MODEL, 16384)
        assert not leaked(marks, *outputs_of(text), *shown_lines(text, ()))
        assert leaked(marks, found.edited(replace(found.flags, kv_cache_dtype="fp8"))) == marks


@pytest.mark.parametrize("form", FORMS)
def test_a_marker_before_any_word_is_shown_only_as_a_listed_value(form):
    text = FORMS[form]
    for seed, word in enumerate(re.finditer(r"""(?<![^\s"'\[({])[^\s"'\[({]|\Z""", text)):
        before, after = text[: word.start()], text[word.start() :]
        last_name = re.findall(r"[\w.-]*\w", f"none {before}")[-1]
        if allow_list.kind_of(last_name) in ("word", "path") or last_name in ("name", "serve"):
            continue
        secret, marks = planted(["§ ", "§, ", "# §\n", "*§ ", "!§ "][seed % 5], seed)
        outputs = outputs_of(before + secret + after)
        servers = outputs[0] if len(outputs) > 1 else []
        named = [(each.model, each.name, each.gpu, each.unset) for each in servers]
        assert leaked(marks, *outputs) == leaked(marks, named), before + secret + after


@pytest.mark.parametrize("name", FILES)
def test_a_plan_prints_no_secret_and_writes_them_all(name, tmp_path, capsys):
    text, marks = planted(FILES[name], 0)
    (file := tmp_path / name).write_text(text)
    plan = ["plan", "--from", str(file), "--gpu", "H100", "--kv-cache-dtype", "fp8"]
    assert main([*plan, "--json"]) == 0
    assert main([*plan, "--write", str(out := tmp_path / f"new-{name}")]) == 0
    printed = capsys.readouterr()
    made = workbench.plan(workbench.read_deployment(file), "H100")
    assert not leaked(marks, *printed, made.setup, made.to_dict(), made._repr_html_())
    assert "# [hidden] stands for" in printed.out
    assert leaked(marks, out.read_text()) == marks
    assert workbench.read_deployment(out).flags.kv_cache_dtype == "fp8"


def test_a_recommended_command_keeps_the_other_flags(tmp_path, capsys):
    text, marks = planted(FILES["serve.sh"].replace("--speculative", "--other"), 1)
    (file := tmp_path / "serve.sh").write_text(text)
    out = tmp_path / "new.sh"
    main(["recommend", "--from", str(file), "--gpu", "H100", *LOAD, "--json", "--write", str(out)])
    printed = capsys.readouterr()
    answer = json.loads(printed.out)
    assert answer["command"].endswith("--enable-auto-tool-choice --tool-call-parser hermes")
    assert "--api-key '[hidden]'" in answer["command"] and "notify" not in answer["command"]
    assert not leaked(marks, *printed)
    assert answer["written"] == str(out) and leaked(marks, out.read_text()) == marks


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp949"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_written_file_differs_only_by_the_change(encoding, line_end, tmp_path):
    lines = [
        "# 운영 서버의 설정입니다. 함부로 바꾸지 마세요.",
        f"model: {MODEL}",
        "api-key: k1",
        "",
    ]
    (file := tmp_path / "serve.yaml").write_bytes(line_end.join(lines).encode(encoding))
    file.chmod(0o700)
    main(["plan", "--from", str(file), "--gpu", "H100", "-tp", "2", "--write", str(file)])
    lines.insert(3, "tensor-parallel-size: 2")
    assert file.read_bytes() == line_end.join(lines).encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o700


def test_write_names_what_stops_it(tmp_path, capsys):
    (file := tmp_path / "serve.sh").write_text(f"vllm serve {MODEL}")
    given = ["--from", str(file)]
    for source, out, cause in [
        ([MODEL], "new.sh", "--from"),
        (given, ".", "not a plain file"),
        (given, "missing/new.sh", "Cannot write"),
    ]:
        assert main(["plan", *source, "--gpu", "H100", "--write", str(tmp_path / out)]) != 0
        assert cause in capsys.readouterr().err


def test_a_placeholder_is_never_written_over_a_value():
    settings = '{"method": "ngram", "num_speculative_tokens": 2, "token": "k1"}'
    [found] = read_deployments(shlex.join(["vllm", "serve", MODEL, "-sc", settings]))
    more = found.flags.speculative_config.replace("2", "3")
    assert found.edited(replace(found.flags, speculative_config=more)) is None


def test_a_diff_without_secrets_is_exact_and_keeps_its_comments():
    text = f"model: {MODEL}\nmax-model-len: 16384  # 16k token context\n"
    [found] = read_deployments(text, "serve.yaml")
    assert found.diff(replace(found.flags, max_model_len=8192)).splitlines() == [
        *("--- a/serve.yaml", "+++ b/serve.yaml", "@@ -1,2 +1,2 @@", f" model: {MODEL}"),
        *(
            "-max-model-len: 16384  # 16k token context",
            "+max-model-len: 8192  # 16k token context",
        ),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "vllm serve --api-key §/§",
        "vllm serve a/b --api-key 4815162342 --max-model-len §",
        """vllm serve a/b --hf-overrides '{"a": "§"'""",
        "vllm serve a/b --hf-overrides.rope_parameters.factor §",
        "vllm serve a/b --api-key x '$§' -§",
        "vllm serve https://me:§@models.example/a.gguf?signature=§",
        "model: a/b\napi-key: !!int §",
        "LLM('a/b', max_num_seqs=vault('§'), **more('§'))",
        "vllm serve a/b -tp $(curl -H 'key: §' localhost) $(cat §)",
        "if [ $KEY = § ]; then A=2; fi; vllm serve a/b -tp $A",
        "[Service]\nEnvironment=KEY=§\nExecStart=vllm serve a/b --api-key ${KEY}",
    ],
)
def test_a_misplaced_secret_is_not_quoted(text):
    marks = ["qmadeupsecret", "4815162342"]
    assert not leaked(marks, *outputs_of(text.replace("§", marks[0])))


def test_every_flag_that_is_planned_or_may_be_launched_is_listed():
    names = [*(FLAGS.keys() - {"unplanned_args"}), *ALLOWED]
    assert not [name for name in names if not allow_list.kind_of(name)]
