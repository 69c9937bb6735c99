"""Deployment files: what is read from each form, and the change that is written back."""

import json
import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.api.deployments import gpu_of, read_deployment, read_deployments
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.core.releases import NEWEST

MODEL = "Qwen/Qwen3-14B"
FORMS = {
    "compose list": """\
x-common: &common
  image: vllm/vllm-openai:v0.26.0
services:
  proxy:
    image: nginx
    command: [nginx, -g, "daemon off;"]
  chat:
    <<: *common
    entrypoint: [sh, -c, 'exec vllm serve "$$@"', vllm]
    command:
      - ${MODEL:-Qwen/Qwen3-14B}
      - --tensor-parallel-size
      - "${TP:-${GPUS:-2}}"  # both cards
      - --max-model-len=8192
    # the end
    ports: ["8000:8000"]
""",
    "compose string": """\
services:
  chat:
    image: mirror.example/vllm/vllm-openai:v0.26.0-cu129
    command: >
      --model Qwen/Qwen3-14B
      --tensor_parallel 2
      --max-model-len 8K
    environment: [HF_TOKEN]
""",
    "compose script": """\
services:
  chat:
    image: vllm/vllm-openai:v0.26.0
    environment:
      LENGTH: 8192
    entrypoint: /bin/bash
    command:
      - -lc
      - |
        pip install something
        vllm serve Qwen/Qwen3-14B \\
          -tp 2 \\
          --max-model-len $${LENGTH}
        echo stopped
""",
    "kubernetes": """\
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {LENGTH: "8192"}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: chat}
spec:
  replicas: 4
  template:
    spec:
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-L40S}
      initContainers:
      - {name: fetch, image: "vllm/vllm-openai:v0.26.0", args: [other/model]}
      containers:
      - name: router
        image: vllm/vllm-router:v0.1.0
        args: [--port, "80"]
      - name: server
        image: vllm/vllm-openai:v0.26.0
        command: [python3, -m, vllm.entrypoints.openai.api_server]
        args: ["--model", "$(NAME)", "-tp", "2", "--max-model-len", "$(LENGTH)"]
        env: [{name: NAME, value: Qwen/Qwen3-14B}]
        envFrom: [{configMapRef: {name: settings}}]
""",
    "kubernetes shell": """\
kind: Pod
spec:
  containers:
  - image: vllm/vllm-openai:v0.26.0
    command: ["/bin/sh", "-c"]
    args: ["vllm serve Qwen/Qwen3-14B --tensor-parallel-size 2 --max-model-len 8192"]
""",
    "kubernetes config": """\
kind: ConfigMap
metadata: {name: files}
data:
  serve.yaml: |
    model: Qwen/Qwen3-14B
    tensor-parallel-size: 4
---
kind: Pod
spec:
  containers:
  - image: vllm/vllm-openai:v0.26.0
    args:
    - --config=/etc/vllm/serve.yaml
    - --tensor-parallel-size=2
    - --max-model-len=8192
""",
    "helm": """\
servingEngineSpec:
  modelSpec:
  - name: chat
    repository: vllm/vllm-openai
    tag: v0.26.0
    modelURL: Qwen/Qwen3-14B
    vllmConfig:
      tensorParallelSize: 2
      maxModelLen: 8192  # enough for chat
    replicaCount: 4
""",
    "config": "# production\nmodel: Qwen/Qwen3-14B\ntensor-parallel-size: 2\nmax-model-len: 8192\n",
    "python": """\
import os
from vllm import LLM

NAME = "Qwen/Qwen3-14B"  # 모델
sizes = dict(tensor_parallel_size=int(os.getenv("TP", "2")))
llm = LLM(
    NAME,
    **sizes,
    max_model_len=8 * 1024,
)
""",
    "python snippet": '    llm = vllm.LLM(model="Qwen/Qwen3-14B", max_model_len=8192, tensor_parallel_size=2)',  # noqa: E501
    "docker": """\
docker run --gpus all -p 8000:8000 vllm/vllm-openai:v0.26.0 \\
    --model Qwen/Qwen3-14B \\
    -tp 2 \\
    --max-model-len 8192 > log.txt
""",
    "script with an array": """\
# was: vllm serve Qwen/Qwen3-4B
SIZE=2
ARGS=(
  --tensor-parallel-size "$SIZE"
)
ARGS+=(--seed 1)
vllm serve Qwen/Qwen3-14B "${ARGS[@]}" --max-model-len 8192
""",
    "script with a string": """\
MORE="--tensor-parallel-size ${TP:-2} --seed 1"
vllm serve Qwen/Qwen3-14B $MORE --max-model-len 8192
""",
    "kserve": """\
kind: ServingRuntime
metadata: {name: ours}
spec:
  containers:
  - image: vllm/vllm-openai:v0.26.0
    args: [--model=/mnt/models, --tensor-parallel-size=2]
---
kind: InferenceService
spec:
  predictor:
    model:
      runtime: ours
      storageUri: hf://Qwen/Qwen3-14B
      args: [--max_model_len=8192]
""",
    "nested shell": 'bash -c "vllm serve Qwen/Qwen3-14B -tp 2 --max-model-len 8192"',
}


def only(text):
    [deployment] = read_deployments(text)
    return deployment


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_server(form, saved):
    found = only(saved(FORMS[form]))
    assert (found.model, found.flags.tensor_parallel_size) == (MODEL, 2)
    assert found.flags.max_model_len == 8192
    assert found.vllm_version == ("0.26.0" if "0.26.0" in FORMS[form] else None)
    assert found.replicas == (4 if form in ("helm", "kubernetes") else None)
    assert not found.unset


@given(
    st.sampled_from(sorted(FORMS)),
    st.fixed_dictionaries(
        {},
        optional={
            "kv_cache_dtype": st.just("fp8"),
            "max_model_len": st.sampled_from([4096, None]),
            "gpu_memory_utilization": st.just(0.95),
            "language_model_only": st.just(True),
            "enable_prefix_caching": st.just(False),
            "kv_cache_dtype_skip_layers": st.just((0, 1)),
        },
    ),
)
def test_a_change_is_written_in_the_files_own_form(form, changes):
    before = only(FORMS[form])
    flags = replace(before.flags, **changes)
    edited = before.edited(flags)
    assert only(edited).flags == flags
    touched = [line for line in before.change(flags).hunks.splitlines() if line[0] == "-"]
    assert len(touched) <= 3


@pytest.mark.parametrize(
    ("form", "added"),
    [
        ("compose list", ["      - --kv-cache-dtype", "      - fp8"]),
        ("compose string", ["      --kv-cache-dtype fp8"]),
        ("kubernetes config", ["    - --kv-cache-dtype=fp8"]),
        ("helm", ['      extraArgs: ["--kv-cache-dtype", "fp8"]']),
        ("config", ["kv-cache-dtype: fp8"]),
        ("python", ['    kv_cache_dtype="fp8",']),
    ],
)
def test_an_fp8_cache_is_a_line_or_two(form, added):
    found = only(FORMS[form])
    lines = found.change(replace(found.flags, kv_cache_dtype="fp8")).hunks.splitlines()
    assert [line for line in lines if line[0] in "+-"] == [f"+{line}" for line in added]


@pytest.mark.parametrize(
    ("image", "release"),
    [
        ("vllm/vllm-openai", str(NEWEST)),
        ("vllm/vllm-openai:latest", str(NEWEST)),
        ("localhost:5000/vllm-openai:v0.19.1", "0.19.1"),
        ("rocm/vllm:rocm7.0.0_vllm_0.11.1_20251103", "0.11.1"),
        ("lmcache/vllm-openai:v0.3.9", None),
        ("example.com/nvidia/vllm:25.09-py3", None),
        ("vllm/vllm-openai@sha256:0123", None),
    ],
)
def test_only_vllms_own_numbers_are_taken_for_a_release(image, release):
    compose = f"services:\n  a:\n    image: {image}\n    command: --model {MODEL}\n"
    for text in (compose, f"docker run {image} --model {MODEL}"):
        found = only(text)
        assert found.vllm_version == release
        assert ("deployment_release_unknown" in [n.code for n in found.notes]) == (not release)


@pytest.mark.parametrize(
    "text",
    [
        "services:\n  a:\n    image: vllm/vllm-openai\n    command: $NAME -tp ${TP} --port $PORT",
        "vllm serve $NAME --tensor-parallel-size=$TP --port $PORT",
        "LLM(NAME, tensor_parallel_size=TP)",
    ],
)
def test_a_variable_without_a_value_is_named_and_not_guessed(text):
    found = only(text)
    assert found.unset == {"model": "NAME", "tensor_parallel_size": "TP"}
    assert (found.model, found.flags.tensor_parallel_size) == (None, None)


def test_what_a_printed_command_would_lose_is_said(tmp_path, capsys):
    (file := tmp_path / "serve.sh").write_text(f"vllm serve {MODEL} --api-key secret $EXTRA")
    main(["plan", "--from", str(file), "--gpu", "H100"])
    printed, said = capsys.readouterr()
    assert "$EXTRA" in said and printed.endswith("--api-key '[hidden]'\n")
    (file := tmp_path / "values.yaml").write_text(FORMS["helm"])
    main(["plan", "--from", str(file), "--gpu", "H100", "--max-model-len", "4096", "--json"])
    printed, said = capsys.readouterr()
    plan = json.loads(printed)
    assert (plan["replicas"], plan["gpu_count"], plan["max_model_len"]) == (4, 2, 4096)
    assert "4 replicas" in said


def test_a_dotenv_file_overrides_composes_defaults(tmp_path):
    (tmp_path / "compose.yml").write_text(FORMS["compose list"])
    (tmp_path / ".env").write_text("# four now\nexport GPUS='4'\n")
    assert read_deployment(tmp_path / "compose.yml").flags.tensor_parallel_size == 4


def test_one_of_several_servers_is_chosen_by_name_or_model(tmp_path):
    small = "  small:\n    image: vllm/vllm-openai\n    command: Qwen/Qwen3-4B\n"
    (file := tmp_path / "compose.yml").write_text(FORMS["compose string"] + small)
    with pytest.raises(InputError, match=r"chat \(Qwen/Qwen3-14B\) and small"):
        read_deployment(file)
    assert read_deployment(file, "small").model == "Qwen/Qwen3-4B"
    assert read_deployment(file, MODEL).name == "chat"


def test_a_node_selector_names_the_card():
    assert gpu_of(only(FORMS["kubernetes"])).name == "L40S"


def test_python_is_not_run(tmp_path):
    mark = tmp_path / "ran"
    found = only(f"open({str(mark)!r}, 'w')\nLLM({MODEL!r}, max_num_seqs=open({str(mark)!r}, 'w'))")
    assert list(found.unset) == ["max_num_seqs"]
    assert not mark.exists()


def test_a_key_beside_the_change_is_hidden():
    found = only(shlex.join(["vllm", "serve", MODEL, "--api-key", "sk-0123456789abcdef"]))
    assert "0123456789" not in found.diff(replace(found.flags, kv_cache_dtype="fp8"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("services:\n\ta: 1", "not YAML.*line 2"),
        ("kind: Pod\nspec:\n  {{- if .Values.a }}\n  a: 1", "helm template"),
        ("x = 1\nLLM(model='a',", "not Python.*line 2"),
        ("services:\n  web:\n    image: nginx", "starts no vLLM server"),
        ("services: &a [*a]", "aliases"),
        ("services:\n  a:\n    image: vllm/vllm-openai\n    command: --model 'a", "quotation"),
        ("#" * 600_000, "too long"),
        ("", "starts no vLLM server"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_deployments(text)


def test_a_key_without_a_value_is_left_at_its_default():
    [deployment] = read_deployments("model: Qwen/Qwen3-8B\nmax-num-seqs: 4\nenforce-eager:\n")
    assert deployment.flags.given() == {"max_num_seqs": 4}
