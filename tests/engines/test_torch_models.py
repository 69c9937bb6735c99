"""The torch engine against transformers' own attention, on tiny random models of each family."""

import json

import numpy as np
import pytest
import torch
import transformers

from workbench.core.dtypes import KV_DTYPES
from workbench.core.errors import InputError
from workbench.core.progress import Progress
from workbench.core.variants import parse_variant
from workbench.engines.base import Needs
from workbench.engines.torch import network, support
from workbench.engines.torch.engine import TorchEngine
from workbench.engines.torch.rounding import ROUNDINGS

TINY = {
    "vocab_size": 97,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
MIXED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
HYBRID = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 16}
VISION = {"hidden_size": 16, "intermediate_size": 16}
QWEN_VISION = VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
OTHER_VISION = VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
MULTIMODAL = {
    "qwen3_5": (HYBRID, QWEN_VISION),
    "qwen3_5_moe": (HYBRID | SHARED, QWEN_VISION),
    "qwen3_vl": ({}, QWEN_VISION | {"deepstack_visual_indexes": [0]}),
    "gemma3": (MIXED, OTHER_VISION),
    "mistral3": ({}, OTHER_VISION),
}
FAMILIES = {
    "qwen3_next": HYBRID | SHARED,
    "qwen3_moe": EXPERTS,
    "mixtral": {"num_local_experts": 4},
    "llama": {},
    "qwen3": {},
    "mistral": {"sliding_window": 5},
    "gemma2": MIXED | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": MIXED,
    "granite": {"logits_scaling": 4.0},
    "gpt_oss": MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt2": None,
}
PROMPTS = [[5, 6, 7, *range(20, 40)], [5, 6, 7, 9], [5, 6, 8, 9, 10, 11, 12]]
LOAD = Needs(64, output_tokens=8, top_k=5)


def tiny_model(folder, family):
    torch.manual_seed(0)
    auto_class = transformers.AutoModelForCausalLM
    if family in MULTIMODAL:
        text, vision = MULTIMODAL[family]
        fields = {"text_config": TINY | text, "vision_config": dict(vision)}
        auto_class = transformers.AutoModelForImageTextToText
    elif family == "gpt2":
        fields = {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 97, "eos_token_id": 2}
    else:
        fields = TINY | FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, **fields)
    model = auto_class.from_config(config, attn_implementation="eager")
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            # Slow decay, so that a wrong recurrent state would show.
            weight.data.fill_(-3)
    model.save_pretrained(folder)
    return model.eval()


def session(engine, name):
    return engine.open(parse_variant(name), LOAD, Progress())


def quantized(**scheme):
    return {"model_type": "llama", "quantization_config": scheme}


def ignore(done):
    pass


@pytest.mark.parametrize("family", [*FAMILIES, *MULTIMODAL])
def test_batched_chunked_decoding_matches_transformers(tmp_path, monkeypatch, family):
    monkeypatch.setitem(network._STEP_TOKENS, "cpu", 7)
    model = tiny_model(tmp_path, family)
    plain = session(TorchEngine(str(tmp_path)), "fp32/fp32")
    texts = plain.generate(PROMPTS, 8, ignore)
    for prompt, text, replayed in zip(
        PROMPTS, texts, plain.replay(PROMPTS, texts, ignore), strict=True
    ):
        with torch.no_grad():
            logits = model(torch.tensor([prompt + text.token_ids[:-1]])).logits[
                0, len(prompt) - 1 :
            ]
        expected = logits.log_softmax(-1).topk(5)
        assert text.token_ids == expected.indices[:, 0].tolist()
        np.testing.assert_allclose(text.top_logprobs, expected.values, atol=2e-3)
        np.testing.assert_allclose(replayed.top_logprobs, expected.values, atol=2e-3)


@pytest.mark.parametrize("arithmetic", ["float32", "model"])
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_each_arithmetic_shows_fp8_above_the_control(tmp_path, monkeypatch, arithmetic, dtype):
    """`model` is the path that a GPU, or a CPU with native BF16, takes."""
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", arithmetic)
    tiny_model(tmp_path, "llama")
    engine = TorchEngine(str(tmp_path))
    texts = session(engine, f"{dtype}/{dtype}").generate(PROMPTS, 8, ignore)
    control, cache, weights = (
        np.concatenate(
            [s.kl_nats for s in session(engine, name).replay(PROMPTS, texts, ignore)]
        ).mean()
        for name in (f"{dtype}/{dtype}", f"{dtype}/fp8", f"fp8/{dtype}")
    )
    assert control * 5 < min(cache, weights)
    assert max(cache, weights) < 1


def test_skipping_sliding_layers_and_every_layer(tmp_path):
    tiny_model(tmp_path, "gemma3_text")
    engine = TorchEngine(str(tmp_path))
    texts = session(engine, "bf16/bf16").generate(PROMPTS, 8, ignore)

    def logprobs(name):
        return session(engine, name).replay(PROMPTS, texts, ignore)[0].top_logprobs.tolist()

    assert logprobs("bf16/fp8,skip=sliding_window") == logprobs("bf16/fp8,skip=0")
    assert logprobs("bf16/fp8,skip=0+1") == logprobs("bf16/bf16")
    options = ["", ",skip=0", ",skip=1", ",query=fp8", ",scales=0.3", ",scales=random"]
    options += [",scales=random,granularity=head", ",only=keys", ",only=values"]
    assert len({str(logprobs(f"bf16/fp8{option}")) for option in options}) == len(options)


def test_kl_is_over_the_whole_vocabulary(tmp_path):
    tiny_model(tmp_path, "llama")
    engine = TorchEngine(str(tmp_path))
    everything = Needs(64, output_tokens=8, top_k=97)
    (p,) = engine.open(parse_variant("bf16/bf16"), everything, Progress()).generate(
        PROMPTS[:1], 8, ignore
    )
    (q,) = engine.open(parse_variant("bf16/fp8"), everything, Progress()).replay(
        PROMPTS[:1], [p], ignore
    )
    log_p, log_q = (np.take_along_axis(s.top_logprobs, s.top_ids.argsort(1), 1) for s in (p, q))
    np.testing.assert_allclose(
        q.kl_nats, (np.exp(log_p) * (log_p - log_q)).sum(1), atol=1e-2, rtol=0.05
    )


@pytest.mark.parametrize(
    ("config", "variant", "words"),
    [
        ({"model_type": "deepseek_v3"}, "bf16/fp8", "latent attention"),
        ({"model_type": "minimax"}, "bf16/fp8", "not Qwen's gated DeltaNet"),
        ({"model_type": "mamba"}, "bf16/fp8", "cannot intercept"),
        ({"model_type": "t5"}, "bf16/fp8", "has an encoder"),
        ({"model_type": "bloom"}, "bf16/fp8", "interface"),
        ({"model_type": "llama"}, "bf16/fp8", "will not fit: its 6.7 billion"),
        ({"model_type": "llama"}, "bf16/fp8,skip=32", "layers are 0 to 31"),
        ({"model_type": "llama"}, "bf16/fp8,skip=sliding_window", "no sliding-window layers"),
        (quantized(quant_method="fp8"), "bf16/fp8", "has FP8 weights, and no bf16 ones"),
        (quantized(quant_method="gptq"), "auto/fp8", r"\(gptq\).*Use the vllm engine"),
        (quantized(quant_method="modelopt", quant_algo="NVFP4"), "auto/fp8", "NVFP4"),
        (
            {"model_type": "llama", "quantization_config": {"quant_method": "awq"}},
            "bf16/fp8",
            "awq",
        ),
        ({"model_type": "novel"}, "bf16/fp8", "cannot load"),
        (
            {"model_type": "novel", "auto_map": {"AutoConfig": "own.C"}},
            "bf16/fp8",
            "--trust-remote-code",
        ),
    ],
)
def test_refusals_need_only_the_config(tmp_path, monkeypatch, config, variant, words):
    monkeypatch.setattr(support, "free_bytes", lambda device: 8 * 2**30)
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match=words):
        TorchEngine(str(tmp_path)).prepare([parse_variant(variant)], Progress())
    assert not (tmp_path / "ran").exists()


def test_what_cannot_be_emulated_is_refused_by_name(tmp_path):
    tiny_model(tmp_path, "llama")
    engine = TorchEngine(str(tmp_path))
    for name, words in {"bf16/nvfp4": "multiple of 16", "mxfp4/fp8": "round to mxfp4"}.items():
        with pytest.raises(InputError, match=words):
            engine.prepare([parse_variant(name)], Progress())
    engine.blueprint.check_variant(parse_variant("auto/bf16"))
    own, named = (session(engine, name) for name in ("auto/bf16", "bf16/bf16"))
    assert own.resolved.weights_dtype == "bf16"
    first, second = (each.generate(PROMPTS[:1], 4, ignore)[0] for each in (own, named))
    np.testing.assert_array_equal(first.top_logprobs, second.top_logprobs)


def test_each_dtype_names_a_rounding_that_exists():
    assert {row.rounding for row in KV_DTYPES.values()} - {None} == set(ROUNDINGS)
