"""The command lines that the launcher writes."""

import json
import subprocess
from dataclasses import replace

import pytest

from workbench import catalog
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.releases import parse_version
from workbench.core.variants import FOUR_PAIRS
from workbench.engines.base import Needs
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm.arguments import ALLOWED, check_allowed, check_not_reserved
from workbench.engines.vllm.host import Host
from workbench.engines.vllm.launches import Launcher
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup

QUALITY = Needs(300, concurrency=8, top_k=20)


def launches(variants, model="Qwen/Qwen3-8B", gpu="H100", release="0.36", load=QUALITY, **fields):
    spec = EngineSpec(model=model, variants=variants, **fields)
    known = catalog.load_model(model), Host((catalog.find_gpu(gpu),))
    launcher = Launcher(spec, ("vllm", "serve"), parse_version(release), *known)
    return [launcher.launch(variant, load) for variant in spec.parsed_variants]


def lines(*arguments, **options):
    return [" ".join(launch.command(8123)) for launch in launches(*arguments, **options)]


def test_spellings_follow_the_release():
    old, new = (lines(FOUR_PAIRS, release=release) for release in ("0.20.1", "0.35.0"))
    assert "--kv-cache-dtype auto" in old[0] and "--kv-cache-dtype bfloat16" in new[0]
    assert "--quantization fp8 " in old[3] and "--quantization fp8_per_tensor" in new[3]
    assert all("--host 127.0.0.1 --port 8123" in line for line in old + new)
    assert "--calculate-kv-scales" in lines(["bf16/fp8,scales=random"], release="0.20")[0]


def test_one_backend_is_pinned_where_the_cache_would_change_it():
    assert all("--attention-backend FLASHINFER" in line for line in lines(FOUR_PAIRS, gpu="L40S"))
    assert not any("--attention-backend" in line for line in lines(FOUR_PAIRS, gpu="H100"))
    timing = lines(FOUR_PAIRS, gpu="L40S", load=Needs(300))
    assert not any("--attention-backend" in line or "memory" in line for line in timing)


@pytest.mark.parametrize("load", [QUALITY, Needs(300)])
def test_a_variants_own_arguments_reach_its_server_alone(load):
    own = "bf16/fp8,args=--attention-backend TRITON_ATTN --max-num-seqs 4 --seed 3"
    first, second = lines(["bf16/fp8", own], load=load, extra_args=["--max-num-seqs", "9"])
    assert "--max-num-seqs 9" in first and "--seed" not in first and "TRITON" not in first
    assert "--max-num-seqs 4" in second and "--max-num-seqs 9" not in second
    assert "--attention-backend TRITON_ATTN" in second and second.endswith("--seed 3")


def test_a_backend_is_pinned_only_if_every_variant_can_use_it():
    hopper = lines(["bf16/bf16", "bf16/fp8_e5m2", "bf16/fp8"])
    assert all("--attention-backend FLASHINFER" in line for line in hopper)
    ampere = lines(["bf16/bf16", "bf16/fp8", "bf16/int8"], gpu="A100 80GB")
    assert not any("--attention-backend" in line for line in ampere)


@pytest.mark.parametrize(
    ("model", "gpu", "variant", "load"),
    [
        ("Qwen/Qwen3.6-27B-FP8", "H100", "fp8/bf16", Needs(256, 64)),
        ("Qwen/Qwen3-8B", "H100", "bf16/bf16", Needs(40_000, 8, top_k=20)),
        ("meta-llama/Llama-3.1-8B-Instruct", "RTX 4090", "bf16/bf16", Needs(44_000, 8, top_k=20)),
    ],
)
def test_the_planner_expects_each_launch_to_start(model, gpu, variant, load):
    (launch,) = launches([variant], model, gpu, load=load)
    flags = replace(launch.sizing, **launch.flags.given())
    assert Plan(Setup(catalog.load_model(model), catalog.find_gpu(gpu), flags)).verdict != "fails"


def test_a_form_cannot_name_a_draft_model():
    with pytest.raises(InputError, match="draft model"):
        check_allowed([], VllmFlags(speculative_config='{"model": "someone/draft"}'))


def test_servers_are_sized_to_stay_warm_together_where_they_can():
    together = launches(FOUR_PAIRS[:2])
    assert sum(launch.share for launch in together) < 0.9
    assert all(launch.share > 0.5 for launch in launches(FOUR_PAIRS[:2], gpu="RTX 4090"))
    model, gpu = catalog.load_model("Qwen/Qwen3-8B"), catalog.find_gpu("H100")
    assert 8 <= Plan(Setup(model, gpu, together[0].sizing)).max_concurrency < 10


def test_a_warm_server_serves_a_like_prompt_but_not_a_much_longer_one():
    warm, alike, longer = (
        launches(["bf16/fp8"], load=Needs(n, 8, top_k=20))[0] for n in (90, 900, 9000)
    )
    assert warm.covers(alike) and longer.covers(warm)
    assert not warm.covers(longer)
    assert not warm.covers(launches(["bf16/bf16"])[0])


def test_an_fp8_checkpoint_is_not_quantized_again():
    (line,) = lines(["fp8/bf16"], model="Qwen/Qwen3-30B-A3B-FP8")
    assert "--quantization" not in line
    with pytest.raises(InputError, match="its baseline is fp8/bf16"):
        launches(["bf16/bf16"], model="Qwen/Qwen3-30B-A3B-FP8")


@pytest.mark.parametrize(
    ("variant", "options", "words"),
    [
        ("bf16/fp8,scales=dataset", {}, "kv-workbench calibrate"),
        ("bf16/fp8,scales=random", {}, "kv-workbench calibrate"),
        ("bf16/fp8,scales=random", {"release": "0.20", "model": "Qwen/Qwen3.5-27B"}, "recurrent"),
        ("bf16/fp8,scales=0.5", {}, "torch engine"),
        ("bf16/fp8,query=fp8", {}, "torch engine"),
        ("bf16/fp16", {}, "model's own dtype"),
        ("bf16/fp8,skip=sliding_window", {}, "no sliding-window"),
    ],
)
def test_what_vllm_cannot_do_is_refused_with_the_way_forward(variant, options, words):
    with pytest.raises(InputError, match=words) as refusal:
        launches([variant], **options)
    assert variant in str(refusal.value)


@pytest.mark.parametrize(
    "words",
    [
        ["--trust-remote-code"],
        ["--middleware", "a.b"],
        ["-tp", "2", "other"],
        ["-tp", "--config"],
        ["--distributed-executor-backend", "my.Executor"],
        ["--enforce-eager=x"],
        ["-tp"],
    ],
)
def test_the_allow_list(words):
    check_allowed(["--tensor_parallel_size=2", "-pp", "2", "--distributed-executor-backend", "ray"])
    with pytest.raises(InputError):
        check_allowed(words)


@pytest.mark.parametrize("word", ["--host=x", "--hos", "--kv_cache_dtype", "--api-key", "-q"])
def test_reserved_arguments(word):
    check_not_reserved(["--kv-cache-memory-bytes", "1", "--max-model-len", "9", "--headless"])
    with pytest.raises(InputError):
        check_not_reserved([word])


PARSE = """
import json, sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser, serve = FlexibleArgumentParser(), ServeSubcommand()
serve.subparser_init(parser.add_subparsers(dest="subparser"))
accepted = []
for words in json.load(sys.stdin):
    try:
        serve.validate(parser.parse_args(words))
        accepted.append(True)
    except SystemExit:
        accepted.append(False)
print(json.dumps(accepted))
"""


@pytest.mark.slow
def test_the_official_parser_accepts_every_command_line(official_vllm, monkeypatch):
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    variants = [*FOUR_PAIRS, "fp16/fp16", "fp32/fp32", "bf16/fp8_e5m2", "bf16/int8"]
    variants.append("bf16/fp8,skip=0+1+sliding_window")
    made = [
        launch
        for gpu in ("H100", "RTX 3090", "B200", "RTX 5090")
        for load in (QUALITY, Needs(9000, 8, top_k=50), Needs(256, 64))
        for launch in launches(
            variants, "google/gemma-2-9b", gpu, load=load, trust_remote_code=True
        )
    ]
    values = {"--distributed-executor-backend": "ray", "--gpu-memory-utilization": "0.5"}
    values |= {"--attention-backend": "FLASHINFER", "--mamba-ssm-cache-dtype": "float32"}
    for name, pattern in ALLOWED.items():
        extra_args = [name, values.get(name, "16")] if pattern else [name]
        check_allowed(extra_args)
        made += launches(["bf16/fp8"], extra_args=extra_args)
    commands = [launch.command(8123)[1:] for launch in made]
    commands.append([*commands[0], "--calculate-kv-scales"])
    answer = subprocess.run(
        [official_vllm, "-c", PARSE], input=json.dumps(commands), capture_output=True, text=True
    )
    assert answer.returncode == 0, answer.stderr
    accepted = json.loads(answer.stdout.splitlines()[-1])
    assert [words for words, ok in zip(commands, accepted, strict=True) if not ok] == commands[-1:]


def test_a_checkpoints_own_weights_may_be_named_or_not():
    named, plain = (lines([name], "openai/gpt-oss-20b") for name in ("mxfp4/fp8", "bf16/fp8"))
    assert named == plain
    assert "--kv-cache-dtype fp8" in named[0] and "--quantization" not in named[0]


def test_any_known_cache_is_launched_as_itself():
    assert "--kv-cache-dtype nvfp4" in lines(["bf16/nvfp4"], gpu="B200")[0]


def test_fp8_computes_in_the_16_bits_of_its_baseline():
    assert all("--dtype float16" in line for line in lines(["fp16/fp16", "fp8/fp8"]))
    assert all("--dtype bfloat16" in line for line in lines(["bf16/bf16", "fp8/fp8"]))
