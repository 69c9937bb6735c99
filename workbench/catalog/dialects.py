"""Rewrites a family's own fields under the names that `hf_config` reads."""

import math
from typing import Any

from workbench.catalog import patterns
from workbench.catalog.fields import Fields
from workbench.core.errors import InputError


def in_common_terms(config: Fields, family: str) -> Fields:
    if family not in _DIALECTS:
        return _with_full_layer_overrides(config)
    changes = _DIALECTS[family](config)
    return Fields({**config.values, **{k: v for k, v in changes.items() if v is not None}})


def _with_full_layer_overrides(config: Fields) -> Fields:
    """Recent transformers saves the wider heads of Gemma 4's full layers layer by layer."""
    listed = config.section("per_layer_config")
    overrides = [listed.section(index).values for index in listed.values]
    if not overrides:
        return config
    names = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
    alike = all(each == overrides[0] for each in overrides) and overrides[0].keys() <= names.keys()
    if not alike or not config.get("global_head_dim"):
        raise InputError("its per_layer_config varies the layers in a way that is not known")
    return Fields({**config.values, **{names[key]: size for key, size in overrides[0].items()}})


def _deepseek_v4(config: Fields) -> dict[str, Any]:
    """One head serves as key and value, with its rotary part inside it."""
    plain = config.size("head_dim") - config.size("qk_rope_head_dim")
    if (plain, config.size("head_dim")) != (448, 512):
        raise InputError("its cache is known only for heads of 512 with a rotary part of 64")
    sizes = {"kv_lora_rank": plain, "qk_nope_head_dim": plain, "v_head_dim": config.get("head_dim")}
    return sizes | {"_block_size": 256, "_output_groups": config.size("o_groups")}


def _mimo_v2(config: Fields) -> dict[str, Any]:
    for name in ("head_dim", "v_head_dim"):
        if config.get(f"swa_{name}") not in (None, config.get(name)):
            raise InputError(f"its swa_{name} differs from its {name}, which is not known")
    return {
        "num_key_value_heads": config.get("swa_num_key_value_heads"),
        "_full_kv_heads": config.get("num_key_value_heads"),
        "_sliding_heads": config.get("swa_num_attention_heads"),
        "_value_dim": config.get("v_head_dim"),
    }


def _minimax_m3(config: Fields) -> dict[str, Any]:
    sparse = config.section("sparse_attention_config")
    return {
        "intermediate_size_mlp": config.get("dense_intermediate_size"),
        "_index_dim": sparse.size("sparse_index_dim"),
        "_index_heads": sparse.size("sparse_num_index_heads"),
        "_block_size": 128,
    }


def _step(config: Fields) -> dict[str, Any]:
    return {
        "num_key_value_heads": config.get("num_attention_groups"),
        "shared_expert_intermediate_size": config.get("share_expert_dim"),
        "_sliding_heads": config.section("attention_other_setting").get("num_attention_heads"),
    }


def _nemotron_nas(config: Fields) -> dict[str, Any]:
    attending = (each for each in patterns.blocks(config, "attention") if not each.get("no_op"))
    groups = {each.size("n_heads_in_group") for each in attending}
    if len(groups) != 1:
        raise InputError("its block_configs must give all attention layers the same KV heads")
    hidden = config.size("hidden_size")
    sizes = tuple(_searched_mlp_size(each, hidden) for each in patterns.blocks(config, "ffn"))
    return {
        "num_key_value_heads": config.size("num_attention_heads") // groups.pop(),
        "intermediate_size": max(sizes),
        "_mlp_sizes": sizes,
    }


def _searched_mlp_size(block: Fields, hidden: int) -> int:
    if block.get("no_op"):
        return 0
    factor = block.get("ffn_mult")
    if factor is None:
        return block.size("intermediate_size")
    if type(factor) not in (int, float) or not 0 < factor < 1000:
        raise InputError(f"ffn_mult must be a positive number, not {repr(factor)[:40]}")
    return 256 * math.ceil(int(2 * factor * hidden / 3) / 256)


_DIALECTS = {
    "deepseek_v4": _deepseek_v4,
    "mimo_v2_flash": _mimo_v2,
    "minimax_m3": _minimax_m3,
    "minimax_m3_vl": _minimax_m3,
    "nemotron-nas": _nemotron_nas,
    "step3p5": _step,
    "step3p7": _step,
}
