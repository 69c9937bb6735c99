"""Files and logs with a place, §, wherever people put a secret. Every secret here is made up."""

import random
import string

MODEL = "Qwen/Qwen3-8B"
TRANSFER = (
    '{"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both", "engine_id": "§", '
    '"kv_connector_extra_config": {"url": "redis://user:§@cache:6379", "§": 1}}'
)
FILES = {
    "serve.sh": f"""\
#!/bin/bash
export HF_TOKEN=§ OTHER="§"
curl -H "Authorization: Basic §" https://hooks.example/§?key=§
# the old one was §
KEY='§'
HTTPS_PROXY=http://user:§@proxy:3128 vllm serve {MODEL} --api-key § § "$KEY" \\
  --kv-transfer-config '{TRANSFER}' \\
  --hf-overrides '{{"licence": "§"}}' --additional-config.pin § --hf-token=§ \\
  --speculative-config '{{"method": "ngram", "num_speculative_tokens": 2, "token": "§"}}' \\
  --otlp-traces-endpoint https://§@traces.example --a-plugins-flag § \\
  --enable-auto-tool-choice --tool-call-parser hermes --max-model-len 16384 # §
notify §
""",
    "docker.sh": f"""\
docker login -u me -p §
docker run --gpus all -e HF_TOKEN=§ --env "ANY=§" --label § vllm/vllm-openai:v0.26.0 \\
  --model {MODEL} --max-model-len 16384 --api-key=§
curl -u me:§ --header § localhost:8000
""",
    "compose.yml": f"""\
services:
  chat:
    image: vllm/vllm-openai:v0.26.0
    environment: [HF_TOKEN=§, "ANY=${{ANY:-§}}"]
    command: --model {MODEL} --api-key § --max-model-len 16384 --hf-token ${{TOKEN:-§}}
    labels: {{§: §}}  # §
    healthcheck:
      test: [CMD, curl, -H, "X-Key: §"]
""",
    "pod.yaml": f"""\
kind: Secret
stringData:
  key.pem: |
    §
    §==
---
kind: Pod
metadata: {{name: chat, annotations: {{note: "§"}}}}
spec:
  containers:
  - image: vllm/vllm-openai:v0.26.0
    env:
    - name: ANY
      value: §
    args:
    - --model={MODEL}
    - --api-key
    - §
    - $(ANY)
    - --max-model-len=16384
    - --kv-transfer-config
    - '{TRANSFER}'
    workingDir: §
""",
    "values.yaml": f"""\
servingEngineSpec:
  vllmApiKey: §
  modelSpec:
  - name: chat
    modelURL: {MODEL}
    vllmConfig:
      extraArgs: ["--api-key", "§"]
      maxModelLen: 16384
      hfToken: §
    hf_token: "§"
""",
    "kserve.yaml": f"""\
kind: InferenceService
spec:
  predictor:
    model:
      storageUri: hf://{MODEL}
      env: [{{name: ANY, value: §}}]
      args: [--max_model_len=16384, --api-key, §]
""",
    "config.yaml": f"""\
model: {MODEL}
api-key: [§, §]
max-model-len: 16384
kv-transfer-config: {TRANSFER}
hf_token: §
""",
    "offline.py": f'''\
"""§"""
import os
os.environ["HF_TOKEN"] = "§"
login("§")  # §
llm = LLM("{MODEL}", hf_token="§", max_model_len=16384, seed=int(vault("§")), **dict(note="§"),
          kv_transfer_config=KVTransferConfig(kv_connector_extra_config={{"url": "§"}}))
client = OpenAI(api_key=f"{{prefix}}§")
''',
}
LOG = f"""\
+ export HF_TOKEN=§
+ docker run -e any=§ vllm/vllm-openai --api-key § §
+ vllm serve {MODEL} --a-plugins-flag § --kv-transfer-config '{TRANSFER}' \\
    --hf-token=§
INFO 01-01 00:00:00 [api_server.py:1] vLLM API server version 0.26.0
INFO 01-01 00:00:00 [utils.py:1] non-default args: {{'model': '{MODEL}', 'api_key': ['§', '§'], \
'max_model_len': 16384, 'a_plugins_flag': '§', 'hf_overrides': {{'licence': '§'}}, \
'kv_transfer_config': {{'kv_role': 'kv_both', 'kv_connector_extra_config': {{'pin': '§'}}}}, \
'ec_transfer_config': ECTransferConfig(engine_id="§"), 'tool_call_parser': 'hermes'}}
INFO 01-01 00:00:00 [api_server.py:1] args: Namespace(port=8000, api_key='§', other=['§'])
INFO 01-01 00:00:01 [core.py:1] Model loading took 15.27 GiB and 3.1 seconds
ERROR 01-01 00:00:02 [core.py:1] ConnectionError: no answer from redis://:§@cache/0?password=§ \
with hf_token='§'
"""
_SHAPES = ("{}", "sk-{}", "hf_{}", "{}/{}+x", "{}.{}", "made-up-{}", "x{}=")


def planted(template, seed):
    """The text with a different secret in each place, and the part to look for of each."""
    chance, marks = random.Random(seed), []
    text, *rest = template.split("§")
    for following in rest:
        letters = chance.choice([string.ascii_lowercase, string.ascii_letters + string.digits])
        marks.append("q" + "".join(chance.choices(letters, k=chance.randint(7, 30))))
        text += chance.choice(_SHAPES).replace("{}", marks[-1]) + following
    return text, marks


def leaked(marks, *outputs):
    text = "\n".join(map(str, outputs)).lower()
    return [mark for mark in marks if mark.lower() in text]
