"""Formats that wrap a command or replace it, and what they do not say outright."""

from dataclasses import replace

import pytest

import workbench
from tests.memory.test_deployments import MODEL, only
from tests.memory.wrapped import WRAPPED
from workbench.api.deployments import change_to, given_files, read_deployments

IMAGE = "vllm/vllm-openai:v0.26.0"
LONG = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


def codes(found):
    return {note.code: note.text for note in found.notes}


@pytest.mark.parametrize("form", WRAPPED)
def test_every_wrapper_gives_the_same_server(form):
    found = only(WRAPPED[form])
    assert (found.model, found.unset) == (MODEL, {})
    assert found.flags.given() == {"max_model_len": 8192, "tensor_parallel_size": 2}
    assert found.vllm_version == ("0.26.0" if "0.26.0" in WRAPPED[form] else None)
    assert found.replicas == (4 if "replicas: 4" in WRAPPED[form] else None)
    assert not [
        note for note in found.notes if note.severity == "warning" and "image" not in note.text
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"export {LONG}=1\nvllm serve a/b",
        f"sudo env {LONG}=1 vllm serve a/b",
        f"export {LONG}=1\ndocker run -e {LONG} {IMAGE} a/b",
        f"services:\n a:\n  image: {IMAGE}\n  command: a/b\n  environment: {{{LONG}: 1}}",
        f"services:\n a:\n  image: {IMAGE}\n  command: a/b\n  env_file: [{{path: x.env}}]",
        f"containers:\n- image: {IMAGE}\n  args: [a/b]\n  env: [{{name: {LONG}, value: '1'}}]",
        f"servingEngineSpec:\n modelSpec:\n - env: [{{name: {LONG}, value: '1'}}]",
        f"model_loading_config: {{model_id: a/b}}\nruntime_env: {{env_vars: {{{LONG}: '1'}}}}",
        "[Service]\nEnvironmentFile=/etc/x.env\nExecStart=vllm serve a/b",
        f"import os\nos.environ['{LONG}'] = '1'\nLLM('a/b')",
    ],
)
def test_the_environment_is_read_in_every_form(text):
    [found] = read_deployments(text, beside=given_files({"x.env": f"{LONG}=1".encode()}))
    assert found.flags.allow_long_max_model_len


@pytest.mark.parametrize(
    "text", [f"{LONG}=1\nvllm serve a/b", f"export {LONG}=1\ndocker run {IMAGE} a/b"]
)
def test_a_variable_that_does_not_reach_the_server_is_not_read(text):
    assert only(text).flags.allow_long_max_model_len is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "services:\n a:\n  env_file: site.env\n  command: sh -c 'vllm serve a/b -tp $${T:-1}'",
            "site.env",
        ),
        (
            "containers:\n- command: [sh, -c, 'vllm serve a/b -tp ${T:-1}']\n"
            "  env: [{name: T, valueFrom: {secretKeyRef: {name: a, key: b}}}]",
            "T",
        ),
        (
            "containers:\n- command: [sh, -c, 'vllm serve a/b -tp ${T:-1}']\n"
            "  envFrom: [{configMapRef: {name: elsewhere}}]",
            "envFrom on line 3",
        ),
        (f"containers:\n- image: {IMAGE}\n  args: [a/b, -tp, $(T)]", "T"),
        ("[Service]\nEnvironment=T=1\nEnvironmentFile=/x\nExecStart=vllm serve a/b -tp ${T}", "x"),
        ("k = {}\nif large:\n    k['tensor_parallel_size'] = 4\nLLM('a/b', **k)", "large"),
        ("t = 1\nfor t in (2, 4):\n    LLM('a/b', tensor_parallel_size=t)", "t"),
        ("t = 1\ndef f(t):\n    return LLM('a/b', tensor_parallel_size=t)", "t"),
        ("LLM('a/b', tensor_parallel_size=args.cards)", "cards"),
        ("import os\nLLM('a/b', tensor_parallel_size=int(os.environ['T']))", "T"),
    ],
)
def test_no_default_stands_in_for_what_is_set_elsewhere(text, cause):
    found = only(text)
    assert cause in found.unset["tensor_parallel_size"] and not found.flags.given()


@pytest.mark.parametrize("change", ["tune(k)", "k.update(load())", "k[name] = 1"])
def test_a_dictionary_that_may_have_changed_is_named_and_not_edited(change):
    found = only(f"k = dict(model='a/b')\n{change}\nLLM(**k)")
    assert "line 2" in codes(found)["deployment_unread"]
    assert found.edited(replace(found.flags, kv_cache_dtype="fp8")) is None


def test_python_that_starts_the_command():
    found = only(
        "import subprocess\nc = ['vllm', 'serve', 'a/b']\nc += ['-tp', str(2)]\nsubprocess.run(c)"
    )
    assert (found.model, found.flags.gpu_count) == ("a/b", 2)


def test_the_chart_turns_prefix_caching_off_and_an_edit_does_not():
    values = f"servingEngineSpec:\n  modelSpec:\n  - modelURL: {MODEL}\n    tag: v0.26.0\n"
    configured = only(values + "    vllmConfig: {maxModelLen: 8192}\n")
    assert configured.flags.enable_prefix_caching is False
    found = only(values)
    assert found.flags.enable_prefix_caching is None
    setup = workbench.plan(found, "H100", kv_cache_dtype="fp8").setup
    assert only(change_to(found, setup).content).flags.given() == {
        "kv_cache_dtype": "fp8",
        "enable_prefix_caching": True,
    }


def test_an_item_with_a_flag_and_its_value_is_read_and_warned_of():
    text = f"services:\n a:\n  image: {IMAGE}\n  command:\n  - a/b\n  - --max-model-len 6000\n"
    found = only(text)
    assert found.flags.max_model_len == 6000 and "line 6" in codes(found)["deployment_joined_item"]
    edited = found.edited(replace(found.flags, max_model_len=500, enforce_eager=True))
    assert edited == text.replace("6000", "500") + "  - --enforce-eager\n"


@pytest.mark.parametrize("comment", ["# --enforce-eager", "#-pp 2", "# don't raise"])
@pytest.mark.parametrize("start", ["a/b", 'sh -c "vllm serve a/b'])
def test_a_comment_in_a_folded_command_is_no_flag_and_is_warned_of(start, comment):
    lines = [start, comment, "--max-model-len 6000" + '"' * ('"' in start)]
    found = only(f"services:\n a:\n  image: {IMAGE}\n  command: >\n   " + "\n   ".join(lines))
    assert found.flags.given() == {"max_model_len": 6000}
    assert "line 6" in codes(found)["deployment_no_comment"]
