import json

import pytest

import workbench
from workbench import InputError
from workbench.catalog import load_model, model_from_config, model_names
from workbench.memory.weights import estimated_parts

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 512,
}
ATTENTION, MLP = 2 * 128 * 128 + 2 * 64 * 128, 3 * 128 * 256
NORM_BYTES = 2 * 2 * 128 * 2


def write_safetensors(path, tensors):
    header, offset = {}, 0
    for name, (dtype, values, size) in tensors.items():
        header[name] = {"dtype": dtype, "shape": [values], "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(offset))


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("meta-llama/Llama-3.1-8B", 8.03),
        ("deepseek-v3", 671),
        ("QWEN3-30B-A3B", 30.5),
        ("gemma-3-27b-it", 27.4),
        ("Llama-3.3-70B-Instruct", 70.6),
        ("Kimi-K2-Instruct", 1026),
        ("Qwen3.5-397B-A17B", 397),
    ],
)
def test_the_catalogue_has_the_advertised_sizes(name, billions):
    assert load_model(name).parameters == pytest.approx(billions * 1e9, rel=0.002)


def test_every_entry_has_a_source_and_a_derived_one_says_so():
    assert all(load_model(name).source for name in model_names())
    assert "Derived" in load_model("Qwen3.6-27B-FP8").architecture.notes[0].text


def group(bits, kind, **more):
    return {
        "config_groups": {
            "g": {"targets": ["Linear"], "weights": {"num_bits": bits, "type": kind, **more}}
        }
    }


@pytest.mark.parametrize(
    ("quantization", "attention_bits", "mlp_bits"),
    [
        ({"quant_method": "fp8"}, 8, 8),
        ({"quant_method": "fp8", "ignored_layers": ["model.layers.*.self_attn"]}, 16, 8),
        ({"quant_method": "fp8", "modules_to_not_convert": ["gate"]}, 8, 8),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 4.15625, 4.15625),
        (
            {"quant_method": "gptq", "bits": 8, "group_size": -1, "dynamic": {"-:.*mlp.*": {}}},
            8,
            16,
        ),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*self_attn*"]}, 16, 4.5),
        ({"quant_method": "compressed-tensors", **group(4, "int", group_size=32)}, 4.5, 4.5),
        (
            {
                "quant_method": "compressed-tensors",
                **group(4, "float", group_size=32),
                "ignore": ["re:.*attn.*"],
            },
            16,
            4.25,
        ),
    ],
)
def test_weight_formats_and_what_stays_16_bit(quantization, attention_bits, mlp_bits):
    parts = estimated_parts(model_from_config(CONFIG | {"quantization_config": quantization}, "m"))
    assert parts["layers"] == 2 * (ATTENTION * attention_bits + MLP * mlp_bits) / 8 + NORM_BYTES
    assert parts["embeddings"] == 2 * 1000 * 128 * 2


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [
        ({"model_type": "qwen2", "sliding_window": 64, "use_sliding_window": False}, ["full"] * 2),
        ({"model_type": "mistral", "sliding_window": 64}, ["sliding"] * 2),
        ({"model_type": "gemma2"}, ["sliding", "full"]),
        (
            {"model_type": "gemma3n_text", "num_kv_shared_layers": 1, "sliding_window": 8},
            ["sliding", "shared"],
        ),
        ({"model_type": "lfm2", "full_attn_idxs": [1], "conv_L_cache": 3}, ["state", "full"]),
    ],
)
def test_layer_kinds(changes, kinds):
    assert [layer.kind for layer in model_from_config(CONFIG | changes, "m").layers] == kinds


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "rwkv7"}, "rwkv7"),
        ({"model_type": None}, "model_type"),
        ({"hidden_size": None}, "hidden_size"),
        ({"num_hidden_layers": -2}, "num_hidden_layers"),
        ({"num_hidden_layers": 10**9}, "layers"),
        ({"num_key_value_heads": "two"}, "num_key_value_heads"),
        ({"num_key_value_heads": 3}, "multiple"),
        ({"layer_types": ["full_attention", "novel"]}, "novel"),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:(.*)*x"]}}, "repeats"),
    ],
)
def test_what_is_not_understood_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        model_from_config(CONFIG | changes, "m")


def test_gemma_4_heads_saved_layer_by_layer():
    config = CONFIG | {"model_type": "gemma4_text", "attention_k_eq_v": True, "sliding_window": 8}
    config["layer_types"] = ["sliding_attention", "full_attention"]
    config["per_layer_config"] = {"1": {"head_dim": 384, "num_key_value_heads": 1}}
    layers = model_from_config(config, "m").layers
    assert [(layer.kv_heads, layer.head_dim) for layer in layers] == [(2, 256), (1, 384)]


def test_a_folder_is_weighed_by_its_headers(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG), encoding="utf-16")
    tensors = {
        "model.embed_tokens.weight": ("F32", 500_000, 2_000_000),
        "model.layers.0.mlp.qweight": ("I32", 250_000, 1_000_000),
        "visual.blocks.0.weight": ("BF16", 250_000, 500_000),
        "mtp.layers.0.weight": ("BF16", 100_000, 200_000),
    }
    write_safetensors(tmp_path / "model.safetensors", tensors)

    def weighed(**flags):
        return workbench.plan(tmp_path, "H100", **flags).weights_gib * 2**30 - 512 * 32 * 2

    assert weighed() == pytest.approx(2_500_000)
    assert weighed(language_model_only=True) == pytest.approx(2_000_000)


def test_broken_headers_fall_back_to_the_config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    assert load_model(tmp_path).source == "its config.json"
    with pytest.raises(InputError):
        load_model(tmp_path, local_files=False)


@pytest.mark.parametrize("data", [b"", b"{,}", b"\xff\x00\x01", b"[" * 10**5], ids=len)
def test_a_file_that_is_not_json_is_refused(data, tmp_path):
    (tmp_path / "mine.json").write_bytes(data)
    with pytest.raises(InputError, match="cannot be read as JSON"):
        load_model(tmp_path / "mine.json")
