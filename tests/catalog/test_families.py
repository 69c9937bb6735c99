"""Families whose configs or checkpoints name things in their own way."""

import pytest

import workbench
from tests.catalog.test_models import CONFIG
from workbench import InputError
from workbench.catalog import model_from_config

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}


def formats(model, index=0):
    return {matrix.name: matrix.format.name for matrix in model.layers[index].matrices}


def shape_of(layer, name):
    return next((m.rows, m.columns) for m in layer.matrices if m.name.endswith(name))


@pytest.mark.parametrize("pattern", ["model.layers.0.mlp*", "re:.*mlp.*", "mlp"])
def test_exempting_gemma_4s_mlp_leaves_its_experts_quantized(pattern):
    config = CONFIG | EXPERTS | {"model_type": "gemma4_text"}
    config["quantization_config"] = NVFP4 | {"ignore": [pattern]}
    found = formats(model_from_config(config, "m"))
    assert (found["mlp.up_proj"], found["mlp.experts.0.up_proj"]) == ("plain", "nvfp4")


def test_kimis_experts_work_in_a_narrower_space_and_its_delta_layers_are_self_attn():
    config = CONFIG | EXPERTS | {"model_type": "kimi_linear", "routed_expert_hidden_size": 32}
    config["linear_attn_config"] = {"num_heads": 2, "head_dim": 16, "short_conv_kernel_size": 4}
    config["quantization_config"] = NVFP4 | {"ignore": ["re:.*self_attn.*"]}
    model = model_from_config(config, "m")
    assert shape_of(model.layers[0], "experts.0.up_proj") == (64, 32)
    assert formats(model)["linear_attn.out_proj"] == "plain"


def test_experts_listed_as_w1_to_w3_are_found():
    names = (f"model.layers.0.block_sparse_moe.experts.0.w{number}" for number in (1, 2, 3))
    listed = {"quantized_layers": dict.fromkeys(names, NVFP4)}
    config = CONFIG | EXPERTS | {"model_type": "mixtral", "quantization_config": NVFP4 | listed}
    assert formats(model_from_config(config, "m"))["mlp.experts.0.down_proj"] == "nvfp4"


def test_searched_layers_have_their_own_sizes():
    blocks = [
        {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 5.25}},
        {"attention": {"no_op": True}, "ffn": {"ffn_mult": 1.0}},
    ]
    config = CONFIG | {"model_type": "nemotron-nas", "block_configs": blocks}
    layers = model_from_config(config, "m").layers
    assert [(layer.kind, layer.kv_heads) for layer in layers] == [("full", 1), ("none", 0)]
    assert [shape_of(layer, "up_proj") for layer in layers] == [(512, 128), (256, 128)]
    with pytest.raises(InputError, match="1 of its 2 layers"):
        model_from_config(config | {"block_configs": blocks[:1]}, "m")


def test_steps_sliding_layers_have_more_heads():
    config = CONFIG | {"model_type": "step3p5", "num_attention_groups": 1, "sliding_window": 8}
    config["layer_types"] = ["full_attention", "sliding_attention"]
    config["attention_other_setting"] = {"num_attention_heads": 6}
    config |= {"moe_num_experts": 4, "moe_top_k": 2, "moe_layers_enum": "1"}
    model = model_from_config(config, "m")
    assert [(layer.heads, layer.kv_heads) for layer in model.layers] == [(4, 1), (6, 1)]
    assert model.architecture.feed_forwards == "DE"


@pytest.mark.parametrize(
    ("name", "quantization", "key"),
    [
        ("acme/Tiny-NVFP4", None, "named_format.plain"),
        ("acme--Tiny-FP8_config.json", None, "named_format.plain"),
        ("/models/tiny-awq", NVFP4, "named_format.other"),
        ("Tiny-BF16", NVFP4, "named_format.other"),
        ("Tiny-FP4", NVFP4, None),
        ("Tiny-FP8-KV", None, None),
        ("/fp8/tiny", None, None),
    ],
)
def test_a_name_that_disagrees_with_the_config_is_a_warning(name, quantization, key):
    model = model_from_config(CONFIG | {"quantization_config": quantization}, name)
    found = [note.key for note in workbench.plan(model, "H100").warnings]
    assert [each for each in found if each.startswith("named_format")] == [key] * bool(key)
