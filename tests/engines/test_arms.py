"""Variants with a checkpoint, a server, a backend or a label of their own."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from tests.decision.test_recommendation import LONG, save_verdicts
from tests.engines.machines import QUALITY, host, launcher
from tests.engines.test_torch_models import tiny_model
from tests.engines.toy_server import MODEL, PROMPTS, Toy, serving
from tests.support import open_page
from workbench import catalog, cli
from workbench.api.advice import recommend
from workbench.api.quality import experiment, quality_spec, rerun_spec
from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.core.releases import Version
from workbench.core.variants import parse_variant
from workbench.engines import download
from workbench.engines.spec import EngineSpec
from workbench.engines.vllm import engine
from workbench.engines.vllm.objections import objections
from workbench.engines.vllm.server import WarmServers
from workbench.engines.vllm.variant_flags import precision_flags
from workbench.engines.warm.pool import EnginePool
from workbench.memory.logs.startup_log import Startup
from workbench.memory.variant_bytes import cache_bytes_per_token
from workbench.quality.measure.runner import run_quality

TEXTS = [" ".join(f"w{(7 * n + 3 * k) % 90 + 3}" for k in range(12)) for n in range(12)]


def checkpoint(folder, noise=0.0, words=range(97), offset=0.0):
    model = tiny_model(folder, "llama")
    with torch.no_grad():
        for weight in model.parameters():
            weight += noise * torch.randn_like(weight)
        model.model.embed_tokens.weight += offset
    model.save_pretrained(folder)
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{word}": at for at, word in enumerate(words)}, "w0")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner).save_pretrained(folder)
    return model


def run(name, model, prompts, variants, pool=None, **options):
    spec = quality_spec(model, prompts, variants, **{"max_tokens": 8, "top_k": 3} | options)
    run_quality(name, spec, (pool or EnginePool()).engine(spec), Progress())
    return experiment(name)


def test_own_options_keep_their_case_spaces_and_commas():
    variant = parse_variant(" AUTO/BF16, Model = Qwen/Qwen3-8B-AWQ ,LABEL=AWQ, 4 bit")
    assert variant.name == "auto/bf16,model=Qwen/Qwen3-8B-AWQ,label=AWQ, 4 bit"
    assert (variant.label, variant.short_name) == ("AWQ, 4 bit", "auto/bf16")
    assert parse_variant(variant.name).name == variant.name
    assert parse_variant("bf16/fp8,label=A") == parse_variant("bf16/fp8") != variant


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("label=", "a label must"),
        ("label=" + "x" * 61, "a label must"),
        ("label=a,scale=1", "an option must"),
        ("label=a,scales=1", "quantized cache"),
        ("model=--port", "not a model's name"),
        ("url=ftp://127.0.0.1", "not a URL"),
        ("url=http://me:hunter2@127.0.0.1", "VLLM_API_KEY"),
        ("url=http://me:a,b=hunter2@127.0.0.1", "not a URL"),
        ("url=http://127.0.0.1/?key=hunter2", "VLLM_API_KEY"),
    ],
)
def test_bad_options_are_refused_without_repeating_a_key(options, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        parse_variant(f"bf16/bf16,{options}")
    assert "hunter2" not in str(refusal.value)


def test_a_request_is_parted_by_checkpoint_and_by_server():
    url = "http://127.0.0.1:1"
    names = ["fp16/fp16", "auto/fp8,model=a/b", f"fp16/fp8,url={url}", "fp16/fp8,model=a/a"]
    spec = EngineSpec.checked(model="a/a", variants=names)
    assert EngineSpec.checked(**json.loads(spec.model_dump_json())) == spec
    parts = [(at, part.model, part.urls) for at, part in spec.parts()]
    assert parts == [([0, 3], "a/a", []), ([1], "a/b", []), ([2], "a/a", [url])]
    assert spec.parts()[1][1].parsed_variants[0].model_dtype == "fp16"
    for fields in ({"engine": "torch"}, {"urls": [f"{url}0"] * 4}, {"kind": "speed"}):
        with pytest.raises(InputError):
            EngineSpec.checked(model="a/a", variants=names, **fields)
    pinned = parse_variant("bf16/fp8,backend=triton_attn")
    assert precision_flags(spec, pinned, Version(0, 35), None).attention_backend == "TRITON_ATTN"


@pytest.mark.slow
def test_kl_is_exact_across_two_checkpoints_with_one_loaded_at_a_time(tmp_path, monkeypatch):
    first, second = checkpoint(tmp_path / "A"), checkpoint(tmp_path / "B", noise=0.01)
    monkeypatch.chdir(tmp_path)
    pool = EnginePool()
    variants = ["fp32/fp32", "auto/fp32,model=B,label=<b>Vendor</b> $x$", "fp32/fp8"]
    result = run("two", "A", TEXTS[:2], variants, pool, engine="torch")
    assert pool.warm() == [f"{tmp_path / 'A'} in torch"]
    prompt = [int(word[1:]) for word in TEXTS[0].split()]
    rows = result.tokens_of(result.run_rows[1]).query("prompt_index == 0")
    ids = torch.tensor([prompt + rows["token_id"].tolist()[:-1]])
    p, q = (m(ids).logits[0, len(prompt) - 1 :].log_softmax(-1).detach() for m in (first, second))
    np.testing.assert_allclose(rows["kl_nats"], (p.exp() * (p - q)).sum(-1), rtol=0.01, atol=1e-5)
    assert rows["kl_nats"].mean() > 1e-3

    shutil.rmtree(tmp_path / "B")
    label = "<b>Vendor</b> $x$"
    assert result.summary()["label"][1] == label
    assert result.token_view(label).data["variants"][0]["name"] == label
    *points, _ = result.charts()["Quality against cache size"].data
    # Two layers of two heads, each with 8 values of key and 8 of value.
    assert [point.x[0] * 1024 for point in points] == [256, 256, 64]
    assert points[1].name == "&lt;b&gt;Vendor&lt;/b&gt; &#36;x&#36;"


def test_other_tokenizers_are_refused_before_anything_loads(tmp_path):
    checkpoint(tmp_path / "a")
    checkpoint(tmp_path / "b", words=[*range(95), 96, 95])
    pool, variants = EnginePool(), ["fp32/fp32", f"fp32/fp32,model={tmp_path / 'b'}"]
    with pytest.raises(InputError, match="differ: token 95 is 'w95' only in the first"):
        run("two", tmp_path / "a", TEXTS, variants, pool, engine="torch")
    assert pool.warm() == []


def test_two_checkpoints_and_releases_on_their_own_servers():
    export = f"{MODEL}-FP8"
    with serving(Toy(), Toy([export], version="0.32.0")) as (one, two):
        variants = [f"bf16/bf16,url={one}", f"auto/bf16,model={export},url={two}"]
        result = run("served", MODEL, PROMPTS, variants)
    assert result.summary()["label"][1] == f"auto/bf16 ({export}, vLLM 0.32.0)"
    assert not any("you asked for" in warning for warning in result.warnings)
    with pytest.raises(InputError, match="not trusted"):
        rerun_spec("served")


@pytest.fixture
def card(monkeypatch):
    """A made-up H100 whose servers start at once. Returns the launches that were asked for."""
    launched = []

    def get(self, launch, progress):
        launched.append(launch)
        client = SimpleNamespace(cache_config=dict, version=lambda: "0.35.0", served={})
        fields = {"startup": Startup(), "command": "", "startup_log": ""}
        return SimpleNamespace(launch=launch, client=client, **fields)

    monkeypatch.setattr(engine, "require_launcher", lambda: (["vllm", "serve"], Version(0, 35)))
    monkeypatch.setattr(engine, "read_host", lambda program: host("H100"))
    monkeypatch.setattr(download, "fetch", lambda *args, **options: None)
    monkeypatch.setattr(WarmServers, "get", get)
    return launched


def open_all(*variants):
    spec = EngineSpec.checked(model="Qwen/Qwen3-8B", variants=variants)
    arms = EnginePool().engine(spec)
    return [arms.open(v, QUALITY, Progress(), at) for at, v in enumerate(spec.parsed_variants)]


def test_each_arm_is_launched_with_its_own_checkpoint_and_backend(card):
    export = "Qwen/Qwen3.6-27B-FP8"
    pinned = [f"bf16/fp8,backend={name}" for name in ("TRITON_ATTN", "FLASHINFER")]
    sessions = open_all("bf16/bf16", f"auto/fp8,model={export}", *pinned)
    assert (card[1].model, card[1].flags.quantization) == (export, None)
    assert (sessions[1].resolved.weights_dtype, card[2].model) == ("fp8", "Qwen/Qwen3-8B")
    assert [each.resolved.backend for each in sessions[2:]] == ["TRITON_ATTN", "FLASHINFER"]


def test_an_arm_that_cannot_start_stops_the_baseline_too(card):
    with pytest.raises(
        InputError, match=r"auto/bf16,model=meta-llama/Llama-3\.1-70B.* cannot start"
    ):
        open_all("bf16/bf16", "auto/bf16,model=meta-llama/Llama-3.1-70B-Instruct")
    assert card == []


@pytest.mark.parametrize(
    ("variant", "on", "release"),
    [
        ("bf16/nvfp4_4over6", host("RTX 3090"), "0.35"),
        ("bf16/int8,backend=FLASH_ATTN", host("H100"), "0.35"),
        ("bf16/int4_per_token_head", host("H100", mig=True), "0.20"),
    ],
)
def test_a_dtype_that_cannot_run_here_is_refused_by_name(variant, on, release):
    lines = objections(launcher(on, ["bf16/bf16", variant], release=release), QUALITY)
    assert lines[0].startswith(f"Variant {parse_variant(variant).name} cannot start")
    assert (
        parse_variant(variant).kv in lines[0].partition("cannot start")[2].lower()
        or "NVFP4" in lines[0]
    )


def test_a_later_server_is_tried_before_the_baseline_works():
    def no_completions(path, body, handler):
        return path == "/v1/completions" and handler.reply(400, "{}")

    first, second = Toy(), Toy([f"{MODEL}-FP8"], fault=no_completions)
    with serving(first, second) as urls, pytest.raises(Exception, match="400"):
        run("served", MODEL, PROMPTS, ["bf16/bf16", f"auto/bf16,model={MODEL}-FP8"], urls=urls)
    assert first.count("/v1/completions", max_tokens=8) == 0


@pytest.mark.parametrize(
    ("variant", "size_bytes"),
    [
        ("bf16/bf16", 36 * 8 * 512),
        ("bf16/fp8,skip=0+1", 8 * (2 * 512 + 34 * 256)),
        ("bf16/int4_per_token_head", 36 * 8 * (128 + 8)),
    ],
)
def test_cache_bytes(variant, size_bytes):
    model = catalog.load_model("Qwen3-8B")
    assert cache_bytes_per_token(model, parse_variant(variant)) == size_bytes


def test_a_verdict_counts_for_the_checkpoint_that_earned_it():
    original, export = "Qwen/Qwen3.6-27B", "Qwen/Qwen3.6-27B-FP8"

    def verdicts(model):
        found = recommend(model, "H200", **LONG).candidates
        return {each.name: each.quality.verdict for each in found if each.quality}

    save_verdicts({f"auto/fp8,model={export},label=Vendor": "within_margin"}, model=original)
    save_verdicts({f"auto/fp8,model={export}": "degraded"}, model="Qwen/Qwen3-8B")
    assert verdicts(export) == {"fp8/fp8": "within_margin"}
    assert verdicts("Qwen/Qwen3-8B") == {}


@pytest.mark.slow
def test_compare_has_the_gates_of_run(capsys):
    def bent(position, value):
        return value * 3 if value > -1 else value + 1.5

    prompts = [f"Prompt number {n}." for n in range(40)]
    for name, second in {"same": Toy(), "bent": Toy(logprob=bent)}.items():
        with serving(Toy(), second) as urls:
            run(name, MODEL, prompts, ["bf16/bf16", "bf16/fp8"], urls=urls, max_tokens=16)

    def status(*words):
        return cli.main(["compare", *words, "--json"]), json.loads(capsys.readouterr().out)[
            "verdict"
        ]

    assert status("same-1", "bent-1") == (0, "degraded")
    assert status("same-1", "bent-1", "--fail-on-degraded") == (3, "degraded")
    assert status("bent-0", "bent-1", "--fail-on-degraded") == (3, "degraded")
    assert status("same-1", "bent-1", "--fail-on-degraded", "--margin-kl-nats=1")[0] == 0
    assert status("bent-0", "same-1", "--fail-unless-within-margin") == (0, "within_margin")
    assert status("same-1", "same-1", "--fail-on-degraded") == (3, None)


@pytest.mark.slow
def test_a_link_gives_labels_but_no_server_and_a_visitor_no_folder(tmp_path, monkeypatch):
    def page(variant):
        return open_page("run", engine="torch", variants=f"bf16/bf16 {variant}")

    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "1")
    assert page("bf16/fp8,label=My%20FP8").multiselect[0].value[1] == "bf16/fp8,label=My FP8"
    assert "takes no url" in page("bf16/fp8,URL=http://127.0.0.1:1").error[0].value
    assert "catalogue" in page(f"auto/fp8,model={tmp_path}").error[0].value
