"""Parameter counts against the modules that transformers builds, and against real checkpoints."""

import json

import pytest

from tests.support import SMALL_MODEL
from workbench.catalog import load_model, model_from_config
from workbench.memory.weights import estimated_parts

pytestmark = pytest.mark.slow

TEXT_FAMILIES = """
    apertus arcee bamba cohere cohere2 deepseek_v2 deepseek_v3 deepseek_v32 ernie4_5 exaone4
    falcon_h1 falcon_mamba gemma gemma2 gemma3_text gemma3n_text gemma4_text glm glm4 glm4_moe
    glm4_moe_lite glm_moe_dsa gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe helium jamba
    lfm2 llama llama4_text mamba mamba2 minimax_m2 ministral3 mistral mixtral nemotron_h olmo olmo2
    olmo3 olmoe opt phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5_moe_text qwen3_5_text qwen3_moe
    qwen3_next seed_oss smollm3 stablelm starcoder2 ernie4_5_moe exaone_moe solar_open
"""
# Where the class's defaults are incomplete, or contradict their own text config.
COMPLETIONS = {
    "deepseek_v2": {"num_experts_per_tok": 6},
    "mistral3": {"tie_word_embeddings": False},
}
VISION_FAMILIES = "gemma3 llava mistral3 qwen2_vl qwen3_vl qwen3_5"


@pytest.mark.parametrize("family", [*TEXT_FAMILIES.split(), *VISION_FAMILIES.split()])
def test_a_default_config_has_the_parameters_of_its_modules(family):
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(family, **COMPLETIONS.get(family, {}))
    sees = family in VISION_FAMILIES.split()
    builder = (
        transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    )
    with torch.device("meta"):
        built = builder.from_config(config)
    model = model_from_config(json.loads(config.to_json_string(use_diff=False)), family)
    assert model.parameters == pytest.approx(sum(p.numel() for p in built.parameters()), rel=0.02)


@pytest.mark.parametrize("name", [SMALL_MODEL, "openai-community/gpt2", "distilbert/distilgpt2"])
def test_the_estimate_matches_real_safetensors_headers(name):
    from huggingface_hub import snapshot_download

    model = load_model(snapshot_download(name, allow_patterns=["config.json", "model.safetensors"]))
    stored = sum(2 * part.plain_values + part.packed_bytes for part in model.stored.values())
    assert sum(estimated_parts(model).values()) == pytest.approx(stored, rel=0.002)


def test_a_hub_id_is_read_from_its_headers_and_cached(home):
    model = load_model("distilbert/distilgpt2")
    assert sum(part.plain_values for part in model.stored.values()) == 81_912_576
    assert [path.name for path in (home / "models").iterdir()] == ["distilbert--distilgpt2.json"]
