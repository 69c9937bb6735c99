"""One server, Qwen3-14B on two GPUs with 8,192 tokens, in formats beside the usual ones."""

WRAPPED = {
    "systemd": """\
[Unit]
Description=vllm serve for the shop's staff

[Service]
Environment="MORE=-tp 2" LENGTH=8192
ExecStartPre=-/usr/bin/pkill -f "vllm serve"
ExecStart=/opt/env/bin/vllm serve Qwen/Qwen3-14B $MORE \\
# --enforce-eager \\
    --max-model-len ${LENGTH}
""",
    "quadlet": """\
[Container]
Image=docker.io/vllm/vllm-openai:v0.26.0
Exec=--model Qwen/Qwen3-14B -tp 2 --max-model-len 8192
""",
    "supervisord": """\
[program:chat]
environment=A="1",LENGTH="8192"
command=bash -c 'exec vllm serve Qwen/Qwen3-14B -tp 2 --max-model-len $LENGTH'
""",
    "dockerfile": """\
FROM vllm/vllm-openai:v0.26.0
RUN pip install something
CMD ["--model", "Qwen/Qwen3-14B", \\
     "-tp", "2", "--max-model-len", "8192"]
""",
    "dockerfile with a shell": """\
FROM python:3.12
ENV LENGTH=8192
CMD vllm serve Qwen/Qwen3-14B -tp 2 --max-model-len ${LENGTH:-1}
""",
    "llama-swap": """\
macros:
  sizes: -tp 2
models:
  small:
    cmd: llama-server --model a.gguf
  chat:
    cmdStop: pkill -f "vllm serve"
    cmd: |
      vllm serve Qwen/Qwen3-14B --port ${PORT}
      # it's shared
      ${sizes}
      --max-model-len 8192
""",
    "a task": """\
name: chat
description: Runs vllm serve on a spot machine
envs: {LENGTH: 8192}
setup: pip install vllm
run: |
  conda activate chat
  vllm serve Qwen/Qwen3-14B -tp 2 \\
    --max-model-len $LENGTH
""",
    "a list of commands": """\
type: service
env: [MODEL=Qwen/Qwen3-14B]
commands:
  - SIZE=2
  - vllm serve $MODEL -tp $SIZE --max-model-len 8192
""",
    "a playbook": """\
- hosts: cards
  tasks:
    - name: Start vllm serve in a container
      docker_container:
        image: vllm/vllm-openai:v0.26.0
        command: [--model, Qwen/Qwen3-14B, -tp, "2", --max-model-len, "8192"]
""",
    "a chart": """\
image: {repository: vllm/vllm-openai, tag: v0.26.0}
extraArgs:
  - --model=Qwen/Qwen3-14B
  - --tensor-parallel-size=2
  - --max-model-len=8192
""",
    "a script in a ConfigMap": """\
kind: ConfigMap
metadata: {name: scripts}
data:
  start.sh: |
    vllm serve Qwen/Qwen3-14B -tp $CARDS --max-model-len 8192
---
kind: Pod
spec:
  containers:
  - image: vllm/vllm-openai:v0.26.0
    command: [bash, /scripts/start.sh]
    env: [{name: CARDS, value: "2"}]
""",
    "LLMInferenceService": """\
kind: LLMInferenceService
metadata:
  name: chat
spec:
  model:
    uri: hf://Qwen/Qwen3-14B
  replicas: 4
  parallelism:
    tensor: 2
  template:
    containers:
    - name: main
      env:
      - name: VLLM_ADDITIONAL_ARGS
        value: --max-model-len=8192
""",
    "llm-d": """\
modelArtifacts: {uri: "pvc://weights/qwen", name: Qwen/Qwen3-14B}
decode:
  replicas: 4
  parallelism:
    tensor: 2
  containers:
  - modelCommand: vllmServe
    args:
    - --max-model-len
    - "8192"
prefill:
  replicas: 0
  containers: [{modelCommand: vllmServe}]
""",
    "RayService": """\
kind: RayService
spec:
  serveConfigV2: |
    applications:
    - args:
        llm_configs:
        - model_loading_config:
            model_id: chat
            model_source: Qwen/Qwen3-14B
          deployment_config:
            autoscaling_config: {min_replicas: 4}
          engine_kwargs:
            tensor_parallel_size: 2
            max_model_len: 8192
""",
    "a dictionary that grows": """\
from vllm import LLM

def sizes(cards):
    return {"tensor_parallel_size": cards}

def main(length=1):
    settings = {"model": "Qwen/Qwen3-14B", "enforce_eager": True}
    settings |= sizes(2)
    del settings["enforce_eager"]
    print(settings)
    engine = LLM(**settings, max_model_len=length)
    settings["tensor_parallel_size"] = 8

if __name__ == "__main__":
    main(8192)
""",
    "an object that is changed": """\
args = AsyncEngineArgs(model="Qwen/Qwen3-14B", max_model_len=8192)
args.tensor_parallel_size = 2
engine = AsyncLLM.from_engine_args(args)
""",
}
