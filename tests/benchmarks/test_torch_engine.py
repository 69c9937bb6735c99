"""The torch engine's speed and memory. Each figure is a ratio within one run, or a peak."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.support import SMALL_MODEL
from workbench.api.quality import experiment
from workbench.core.variants import FOUR_PAIRS
from workbench.engines.download import fetch
from workbench.engines.torch.engine import TorchEngine
from workbench.quality.prompts.prompt_sets import prompt_set

pytestmark = pytest.mark.benchmark
PROMPTS = prompt_set("writing")[:16]
OUTPUT_TOKENS = 64
LARGER_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


PLAIN_LOOPS = """
import json, sys, torch, transformers
name, chats, max_tokens = json.load(sys.stdin)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
for chat in chats:
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
"""


def output_and_seconds(command, request=None):
    """Of a whole process, with its imports and its loading."""
    start = time.perf_counter()
    done = subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout, time.perf_counter() - start


def peak_flops_per_s():
    rows, weight = torch.randn(1024, 576), torch.randn(576, 1536)
    return 2 * 1024 * 576 * 1536 / min(seconds(lambda: rows @ weight) for _ in range(30))


def test_four_pairs_against_four_plain_generate_loops(tmp_path):
    # This also downloads the model, before anything is timed.
    engine = TorchEngine(str(fetch(SMALL_MODEL, weights=True)))
    chats, file = [prompt.messages for prompt in PROMPTS], tmp_path / "prompts.jsonl"
    file.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    command = [Path(sys.executable).with_name("kv-workbench"), "run", SMALL_MODEL, "--json"]
    command += ["--engine=torch", f"--prompts={file}", f"--max-tokens={OUTPUT_TOKENS}"]
    command += [f"--variant={name}" for name in FOUR_PAIRS]
    output, before_s = output_and_seconds(command)
    experiment_id = json.loads(output)["experiment_id"]
    result = experiment(experiment_id)
    variants = result.outputs[result.outputs["run_id"] != f"{experiment_id}-0"]
    lengths = variants["token_ids"].map(len)
    decoded = (lengths - 1 - variants["first_divergence"].fillna(lengths - 1)).sum()
    decoded += result.outputs["token_ids"].map(len).sum() - lengths.sum()
    # Every run reads each prompt and replays each token, at two operations a parameter.
    tokens = len(FOUR_PAIRS) * result.prompts["prompt_tokens"].sum() + len(result.tokens) + decoded
    limit_s = 2 * engine.blueprint.parameter_count * tokens / peak_flops_per_s()
    request = json.dumps([SMALL_MODEL, chats * len(FOUR_PAIRS), OUTPUT_TOKENS])
    _, plain_s = output_and_seconds([sys.executable, "-c", PLAIN_LOOPS], request)
    # Once on each side of the loops, since a machine's speed drifts over minutes.
    ours_s = (before_s + output_and_seconds(command)[1]) / 2
    print(
        f"\n{engine.device}: {plain_s:.0f} s plain, {ours_s:.1f} s ours, {plain_s / ours_s:.1f}×; "
        f"matrix-multiply limit {plain_s / limit_s:.1f}×"
    )
    assert plain_s / ours_s >= 5


MEASURE = """
import json, re, sys, time
from workbench.api.quality import quality_spec
from workbench.engines.torch.engine import TorchEngine
from workbench.quality.measure.runner import run_quality
from workbench.core.progress import Progress
model, prompts, name = json.load(sys.stdin)
engine = TorchEngine(model)
warm_up = quality_spec(model, ["Hi"], None, engine="torch", max_tokens=2)
run_quality(f"warm-{name}", warm_up, engine, Progress())
start = time.perf_counter()
run_quality(name, quality_spec(model, prompts, None, engine="torch"), engine, Progress())
# Not getrusage, whose peak starts at the parent's.
peak_kib = int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
print(time.perf_counter() - start, peak_kib * 1024 / 1e9)
"""


def seconds_and_peak_gb(prompts, name):
    request = json.dumps([SMALL_MODEL, prompts, name])
    done = subprocess.run(
        [sys.executable, "-c", MEASURE],
        input=request,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return tuple(map(float, done.stdout.split()))


def test_a_prompt_of_8000_tokens():
    elapsed_s, peak_gb = seconds_and_peak_gb("needles,lengths=8100,depths=0.5", "long")
    tokens = experiment("long").prompts["prompt_tokens"][0]
    print(f"\n{tokens} tokens: {elapsed_s:.0f} s, peak {peak_gb:.2f} GB")
    assert tokens >= 8000
    assert peak_gb < 4


FOUR_VARIANTS = """
import re, sys
from workbench.api.quality import quality_spec
from workbench.core.progress import Progress
from workbench.core.variants import FOUR_PAIRS
from workbench.engines.warm.pool import EnginePool
from workbench.engines.warm.stage import Stage
from workbench.quality.live.runner import TurnRunner
from workbench.quality.live.spec import LiveSpec
from workbench.quality.measure.runner import run_quality
model, kind = sys.argv[1:]
prompts = ["Write a story about a cat.", "Name three rivers."]
settings = {"variants": list(FOUR_PAIRS), "engine": "torch", "max_tokens": 4}
if kind == "chat":
    spec = LiveSpec(model=model, message=prompts[0], **settings)
    stage = Stage(spec, EnginePool().engine(spec), Progress())
    assert TurnRunner(spec, stage, Progress()).run().has_text
else:
    spec = quality_spec(model, prompts, **settings)
    run_quality("four", spec, EnginePool().engine(spec), Progress())
print(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize("kind", ["experiment", "chat"])
def test_four_variants_of_a_larger_model_peak_near_its_checkpoint(kind):
    folder = fetch(LARGER_MODEL, weights=True)
    checkpoint_bytes = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    output, _ = output_and_seconds([sys.executable, "-c", FOUR_VARIANTS, LARGER_MODEL, kind])
    peak_bytes = int(output) * 1024
    print(
        f"\n{kind}: peak {peak_bytes / 1e9:.2f} GB, {peak_bytes / checkpoint_bytes:.2f}× the files"
    )
    assert peak_bytes <= 2.2 * checkpoint_bytes


def test_ten_times_the_prompts():
    texts = [f"Task {n}. {PROMPTS[n % 16].messages[0]['content']}" for n in range(160)]
    few_s, few_gb = seconds_and_peak_gb(texts[:16], "few")
    many_s, many_gb = seconds_and_peak_gb(texts, "many")
    print(
        f"\n10× the prompts: {many_s / few_s:.1f}× the time, {many_gb / few_gb:.2f}× the peak "
        f"({many_gb:.2f} GB against {few_gb:.2f})"
    )
    assert many_s / few_s <= 10
    assert many_gb / few_gb < 1.25
