"""An edit parses, reads back as the set-up that was meant, and changes nothing else."""

import json
import random
import re
import shlex
import shutil
import subprocess
from dataclasses import replace

import pytest
import yaml

from tests.memory.test_deployments import FORMS, only
from tests.memory.wrapped import WRAPPED
from workbench.api.deployments import as_one, read_deployments
from workbench.cli import main
from workbench.memory.logs.serve_command import read_words

IMAGE = "vllm/vllm-openai:v0.26.0"
DRAFT = '{"method": "ngram", "num_speculative_tokens": 2}'
CHANGES = {
    "kv_cache_dtype": ["fp8"],
    "max_model_len": [4096, None],
    "tensor_parallel_size": [4, None],
    "enforce_eager": [True, None],
    "speculative_config": [DRAFT, None],
}


def some_changes(chance):
    names = chance.sample(sorted(CHANGES), chance.randint(1, 3))
    return {name: chance.choice(CHANGES[name]) for name in names}


def some_options(chance):
    options = [["--max-model-len", "8192"], ["-tp", "2"], ["--enforce-eager"], ["--seed", "7"]]
    options += [["--api-key", "it is $ecret"], ["--speculative-config", DRAFT.replace("2", "3")]]
    chosen = chance.sample(options, chance.randint(1, len(options)))
    joined = chance.random() < 0.4
    return [["=".join(each)] if joined and each[0][:2] == "--" else each for each in chosen]


def shell_line(chance, options, indent):
    def quoted(word):
        return chance.choice([shlex.quote(word), f"'{word}'", json.dumps(word).replace("$", "\\$")])

    gaps = [" ", f" \\\n{indent}  "]
    gaps = chance.choice([gaps, gaps[:1], gaps[1:]])
    return "vllm serve a/b" + "".join(
        chance.choice(gaps) + " ".join(map(quoted, o)) for o in options
    )


def script(chance, options):
    line = shell_line(chance, options, "") + chance.choice(["", " &", " 2>&1 | tee x", "  # ours"])

    def words(text):
        text = re.sub(r"( &| 2>&1 .*)?\n.*\Z", "", text.replace("\\\n", "").split("\n", 1)[1])
        return [word.replace("\\$", "$") for word in shlex.split(text, comments=True)[2:]]

    return f"echo 'vllm serve'\n{line}\necho done", words


def pod(chance, options):
    words = ["a/b", *(word for each in options for word in each)]
    style = chance.choice(["flow", "block", "quoted"])
    args = json.dumps(words) if style == "flow" else ""
    for word in words if style != "flow" else ():
        plain = style == "block" and re.fullmatch(r"[a-z-][\w/=-]*", word)
        args += f"\n  - {word if plain else json.dumps(word)}" + chance.choice(["", "  # ours"])
    text = f"containers:\n- image: {IMAGE}\n  args: {args}\n  name: chat"
    return text, lambda text: yaml.safe_load(text)["containers"][0]["args"]


def pod_with_shell(chance, options):
    line = shell_line(chance, options, "    ")
    flat = line.replace("\\\n", "")
    value = chance.choice([f"|\n    {line}", json.dumps(flat)])

    def words(text):
        line = yaml.safe_load(text)["containers"][0]["args"][0].replace("\\\n", "")
        return [word.replace("\\$", "$") for word in shlex.split(line)[2:]]

    return f"containers:\n- command: [sh, -c]\n  args:\n  - {value}\n  name: chat", words


def compose(chance, options):
    lines = ["a/b", *(shlex.join(each).replace("$", "$$") for each in options)]
    value = chance.choice([json.dumps(" ".join(lines)), "\n      ".join([">-", *lines])])

    def words(text):
        return shlex.split(yaml.safe_load(text)["services"]["chat"]["command"].replace("$$", "$"))

    return f"services:\n  chat:\n    image: {IMAGE}\n    command: {value}\n    ipc: host", words


@pytest.mark.parametrize("layout", [script, pod, pod_with_shell, compose])
def test_an_edit_over_quoting_layout_and_line_ends(layout):
    """`words` reads the edited file without the product's own readers."""
    for seed in range(50):
        chance = random.Random(seed)
        text, words = layout(chance, some_options(chance))
        line_end = chance.choice(["\n", "\r\n"])
        found = only(text.replace("\n", line_end))
        flags = replace(found.flags, **some_changes(chance))
        edited = found.edited(flags)
        assert edited, (text, flags.given())
        assert "\n" not in edited.replace(line_end, "")
        edited = edited.replace(line_end, "\n")
        before, after = words(text), words(edited)
        assert all(isinstance(word, str) for word in after), edited
        assert read_words(after) == replace(read_words(before), flags=flags), edited
        assert any("it is $ecret" in word for word in after) == ("ecret" in text)
        names = [word.partition("=")[0] for word in after if word.startswith("-")]
        assert len(set(names)) == len(names), edited
        assert edited.split("\n")[-1] == text.split("\n")[-1]


@pytest.mark.parametrize("form", WRAPPED)
def test_a_wrapper_takes_an_edit_in_its_own_form(form):
    found = only(WRAPPED[form])
    flags = replace(found.flags, kv_cache_dtype="fp8", max_model_len=4096, tensor_parallel_size=4)
    assert only(found.edited(flags)).flags == flags
    assert found.edited(flags).count("max") == WRAPPED[form].count("max")


@pytest.mark.parametrize("ending", [str, str.rstrip, lambda text: text.replace("\n", "\r\n")])
@pytest.mark.parametrize("form", ["compose string", "config"])
def test_git_applies_the_diff(form, ending, tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    (file := tmp_path / "my file.yml").write_bytes(content := ending(FORMS[form]).encode())
    [found] = read_deployments(content, file.name)
    change = found.change(replace(found.flags, kv_cache_dtype="fp8", tensor_parallel_size=4))
    subprocess.run(["git", "apply"], input=change.diff.encode(), cwd=tmp_path, check=True)
    assert file.read_bytes() == change.content != content


def test_a_pasted_file_gets_a_usual_name():
    found = only(FORMS["compose string"])
    assert found.diff(replace(found.flags, max_num_seqs=4)).startswith("--- a/compose.yaml\n")


DEVICES = f"""\
services:
  chat:
    image: {IMAGE}
    command: a/b
    deploy: {{resources: {{reservations: {{devices: [{{§}}]}}}}}}
"""


@pytest.mark.parametrize(
    "text",
    [
        DEVICES.replace("§", "count: §"),
        f"containers:\n- image: {IMAGE}\n  args: [a/b]\n  resources:\n"
        "    limits: {nvidia.com/gpu: §}\n    requests: {nvidia.com/gpu: '§'}\n",
        f"docker run --gpus § {IMAGE} a/b",
        "#!/bin/bash\n#SBATCH --gres=gpu:§\nvllm serve a/b",
    ],
)
def test_the_reserved_gpus_follow_the_flags(text):
    found = only(text.replace("§", "1"))
    change = found.change(replace(found.flags, tensor_parallel_size=2))
    edited = change.content.decode()
    assert re.sub(r',? "?--tensor-parallel-size"?,? "?2"?', "", edited) == text.replace("§", "2")
    assert not [note for note in change.notes if note.severity == "warning"]


def test_gpus_that_cannot_be_added_are_asked_for():
    found = only(DEVICES.replace("§", "device_ids: ['3']"))
    assert "takes 2 GPUs in place of 1" in found.diff(replace(found.flags, tensor_parallel_size=2))


def test_an_edit_leaves_another_server_as_it_is():
    text = 'BOTH="--max-model-len 8192"\nvllm serve a/b $BOTH &\nvllm serve c/d $BOTH'
    first, _ = read_deployments(text)
    edited = read_deployments(first.edited(replace(first.flags, max_model_len=4096)))
    assert [each.flags.max_model_len for each in edited] == [4096, 8192]
    assert first.edited(replace(first.flags, max_model_len=None)) is None


@pytest.mark.parametrize(
    "text",
    [
        "vllm serve a/b --port 1 &\nvllm serve a/b --port 2",
        "for p in 1 2; do vllm serve a/b & done",
    ],
)
def test_copies_change_together(text):
    found = as_one(read_deployments(text))
    edited = read_deployments(found.edited(replace(found.flags, kv_cache_dtype="fp8")))
    assert [each.flags.kv_cache_dtype for each in edited] == ["fp8", "fp8"]


def test_a_file_that_cannot_be_edited_gets_the_flags_and_the_place(tmp_path, capsys):
    (tmp_path / "inner.sh").write_text("vllm serve Qwen/Qwen3-8B")
    (file := tmp_path / "outer.sh").write_text("#!/bin/sh\n./inner.sh")
    plan = ["plan", "--from", str(file), "--gpu", "H100", "--kv-cache-dtype", "fp8"]
    assert main(plan) == 0
    assert "server of inner.sh, set --kv-cache-dtype fp8" in capsys.readouterr().out
    assert main([*plan, "--write", str(tmp_path / "new.sh")]) == 2
    assert not (tmp_path / "new.sh").exists()
