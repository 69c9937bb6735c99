"""Reads which kind of layer stands where, from the many ways that configs say it."""

import re
from collections.abc import Callable, Sequence

from workbench.catalog import architecture as kinds
from workbench.catalog.fields import Fields
from workbench.core.errors import InputError

_NEMOTRON = {"M": "mamba", "*": "attention", "E": "moe", "-": "mlp"}
_MIXERS = {
    "full_attention": kinds.FULL,
    "attention": kinds.FULL,
    "deepseek_sparse_attention": kinds.FULL,
    "indexed_attention": kinds.FULL,
    "sliding_attention": kinds.SLIDING,
    "chunked_attention": kinds.CHUNKED,
    "mamba": kinds.MAMBA2,
    "hybrid": kinds.MAMBA2_BESIDE_FULL,
    "conv": kinds.CONVOLUTION,
    "moe": kinds.NOTHING,
    "mlp": kinds.NOTHING,
}


def layer_names(config: Fields) -> list[str]:
    """The config's own list of layer types, where it has one."""
    if pattern := config.get("hybrid_override_pattern"):
        return [_NEMOTRON.get(letter, letter) for letter in str(pattern)]
    return list(config.words("layer_types", "layers_block_type"))


def mixers(config: Fields, family: str, count: int) -> str:
    letters = _numbered_mixers(config, family, count) or _listed_mixers(config, family, count)
    letters = letters or _implied_mixers(config, family, count)
    if config.get("use_sliding_window") is False or not config.get("sliding_window"):
        letters = letters.replace(kinds.SLIDING, kinds.FULL)
    if not config.get("attention_chunk_size"):
        letters = letters.replace(kinds.CHUNKED, kinds.FULL)
    return letters.replace(kinds.FULL, kinds.LATENT) if config.get("kv_lora_rank") else letters


def blocks(config: Fields, part: str) -> list[Fields]:
    """Each layer's `attention` or `ffn`, in a model whose layers were searched for one by one."""
    found = [Fields({"block": each}).section("block") for each in config.items("block_configs")]
    parts = [block.section(part) for block in found]
    if any(each.get("replace_with_linear") or each.get("window_length") for each in parts):
        raise InputError("its block_configs has windows or linear stand-ins, which are not known")
    return parts


def _numbered_mixers(config: Fields, family: str, count: int) -> str:
    """Families that give each layer a number or a switch."""
    if family == "deepseek_v4":
        ratios = {ratio: letter for letter, ratio in kinds.COMPRESSION.items()}
        return _letters(config.items("compress_ratios"), ratios | {0: ratios[1]}, count)
    if family == "mimo_v2_flash":
        slides = config.items("hybrid_layer_pattern")
        return _letters(slides, {0: kinds.FULL, 1: kinds.SLIDING}, count)
    if family == "nemotron-nas":
        skipped = [int(bool(each.get("no_op"))) for each in blocks(config, "attention")]
        return _letters(skipped, {0: kinds.FULL, 1: kinds.NOTHING}, count)
    if sparse := config.section("sparse_attention_config").items("sparse_attention_freq"):
        return _letters(sparse, {0: kinds.FULL, 1: kinds.INDEXED}, count)
    return ""


def _letters(numbers: Sequence[object], known: dict[int, str], count: int) -> str:
    if len(numbers) < count:
        raise InputError(f"it describes {len(numbers)} of its {count} layers")
    letters = ""
    for number in numbers[:count]:
        if not isinstance(number, int) or number not in known:
            raise InputError(
                f"its layer type {repr(number)[:40]} is not one that the planner knows"
            )
        letters += known[number]
    return letters


def _listed_mixers(config: Fields, family: str, count: int) -> str:
    names = layer_names(config)
    if not names or config.get("_every_mixer") or family == "jamba":
        return ""
    if len(names) < count:
        raise InputError(f"it lists {len(names)} layer types for {count} layers")
    linear = {"kimi_linear": kinds.KIMI_DELTA}.get(family, kinds.MAMBA2)
    known = _MIXERS | {"linear_attention": kinds.DELTA_NET if "qwen" in family else linear}
    if unknown := sorted(set(names) - known.keys()):
        raise InputError(f"its layer type {unknown[0][:40]!r} is not one that the planner knows")
    return "".join(known[name] for name in names[:count])


def _implied_mixers(config: Fields, family: str, count: int) -> str:
    def full_where(is_full: Callable[[int], object], other: str) -> str:
        return "".join(kinds.FULL if is_full(index) else other for index in range(count))

    def full_every(name: str, other: str) -> str:
        period = config.size(name)
        return full_where(lambda index: (index + 1) % period == 0, other)

    if family == "falcon_h1":
        return kinds.MAMBA2_BESIDE_FULL * count
    if config.get("_every_mixer"):
        return str(config.get("_every_mixer")) * count
    if family == "jamba":
        period, offset = (
            config.size("attn_layer_period"),
            config.size("attn_layer_offset", default=0),
        )
        return full_where(lambda index: index % period == offset, kinds.MAMBA1)
    if family == "bamba":
        return full_where(config.items("attn_layer_indices").__contains__, kinds.MAMBA2)
    if family in ("lfm2", "lfm2_moe"):
        return full_where(config.items("full_attn_idxs").__contains__, kinds.CONVOLUTION)
    if family == "kimi_linear":
        from_one = config.section("linear_attn_config").items("full_attn_layers")
        return full_where(lambda index: index + 1 in from_one, kinds.KIMI_DELTA)
    if family in ("nemotron_h", "granitemoehybrid"):
        raise InputError("it does not list its layer types")
    if config.get("full_attention_interval"):
        return full_every("full_attention_interval", kinds.DELTA_NET)
    if family == "llama4":
        if has_rope := config.items("no_rope_layers"):
            return full_where(lambda index: not has_rope[index % len(has_rope)], kinds.CHUNKED)
        return full_every("no_rope_layer_interval", kinds.CHUNKED)
    if isinstance(pattern := config.get("sliding_window_pattern"), str) and pattern:
        return full_where(lambda index: pattern[index % len(pattern)] == "G", kinds.SLIDING)
    if pattern:
        return full_every("sliding_window_pattern", kinds.SLIDING)
    if config.get("use_sliding_window"):
        first = config.size("max_window_layers", default=0)
        return full_where(lambda index: index < first, kinds.SLIDING)
    return (kinds.SLIDING if config.get("_window_everywhere") else kinds.FULL) * count


def feed_forwards(config: Fields, family: str, count: int, has_experts: bool) -> str:
    if config.get("_every_mixer"):
        return kinds.NOTHING * count
    if family == "nemotron_h":
        letters = {"moe": kinds.EXPERTS, "mlp": kinds.DENSE}
        return "".join(letters.get(name, kinds.NOTHING) for name in layer_names(config)[:count])
    if not has_experts:
        return kinds.DENSE * count
    if family == "gemma4":
        return kinds.DENSE_AND_EXPERTS * count
    if listed := config.words("mlp_layer_types"):
        return "".join(kinds.DENSE if name == "dense" else kinds.EXPERTS for name in listed)
    if isinstance(switches := config.get("moe_layer_freq"), list):
        return _letters(switches, {0: kinds.DENSE, 1: kinds.EXPERTS}, count)
    if named := config.get("moe_layers_enum"):
        routed = re.findall(r"\d+", str(named))
        return "".join(kinds.EXPERTS if str(i) in routed else kinds.DENSE for i in range(count))
    first = config.size(
        "first_k_dense_replace", "num_dense_layers", "moe_layer_start_index", default=0
    )
    step = config.size("decoder_sparse_step", "interleave_moe_layer_step", default=1) or 1
    period = config.size("moe_layer_freq", "expert_layer_period", default=1) or 1
    offset = config.size("expert_layer_offset", default=0)
    dense = config.items("mlp_only_layers")
    return "".join(
        kinds.EXPERTS
        if i >= first and (i + 1) % step == 0 and i % period == offset and i not in dense
        else kinds.DENSE
        for i in range(count)
    )
