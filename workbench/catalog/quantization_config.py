"""Reads the `quantization_config` of a checkpoint, in each tool's dialect."""

from collections import defaultdict

from workbench.catalog.fields import Fields
from workbench.catalog.quantization import (
    FP8,
    FP8_BLOCK,
    MXFP4,
    NVFP4,
    Format,
    Quantization,
    Scheme,
    integers,
)
from workbench.core.errors import InputError

_MODELOPT = {"FP8": FP8, "MXFP8": Format("fp8", 8.25, 8), "NVFP4": NVFP4, "MXFP4": MXFP4}
_EXEMPTIONS = ("modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules")


def read_quantization(config: Fields) -> Quantization | None:
    if not config.values:
        return None
    if config.section("quantization").values:  # as in ModelOpt's hf_quant_config.json
        config = Fields({"quant_method": "modelopt", **config.section("quantization").values})
    method = str(config.get("quant_method") or ("modelopt" if config.get("quant_algo") else ""))
    method = method.lower()
    exempt = [word for key in _EXEMPTIONS for word in config.words(key)]
    exempt += [f"re:{key[2:]}" for key in config.section("dynamic").values if key.startswith("-:")]
    exempt += [
        name if "*" not in name else f"re:{name}"
        for name, settings in config.section("extra_config").values.items()
        if isinstance(settings, dict) and settings.get("bits") == 16
    ]
    if method not in ("compressed-tensors", "modelopt"):
        # The other tools convert the language model alone, whether they say so or not.
        exempt.append("visual")
    kv_scheme = config.get("kv_cache_scheme", "kv_cache_quant_algo")
    kv_fp8 = str(kv_scheme).upper() == "FP8" or (
        isinstance(kv_scheme, dict) and kv_scheme.get("num_bits") == 8
    )
    return Quantization(method, _schemes(method, config), tuple(exempt), kv_fp8)


def with_fp4_experts(config: Fields) -> Quantization:
    """DeepSeek-V4 says `fp8`, and stores its experts in 4 bits unless `expert_dtype` says not."""
    nvfp4 = config.section("quantization_config").get("moe_quant_algo") == "NVFP4"
    experts = Scheme(NVFP4 if nvfp4 else MXFP4, ("experts",))
    return Quantization("fp8", (experts, Scheme(FP8_BLOCK)))


def _schemes(method: str, config: Fields) -> tuple[Scheme, ...]:
    groups = config.section("config_groups")
    if groups.values or method == "compressed-tensors":
        found = (groups.section(name) for name in groups.values)
        return tuple(_group(group) for group in found if group.get("weights"))
    if method in ("fp8", "fbgemm_fp8"):
        return (Scheme(FP8_BLOCK if config.get("weight_block_size") else FP8),)
    if method in ("awq", "gptq", "auto-round", "auto_round"):
        size = config.get("group_size", "q_group_size")
        group_size = 0 if size == -1 else config.size("group_size", "q_group_size", default=128)
        zero_points = method == "awq" or config.get("sym") is False
        return (Scheme(integers(config.size("bits", "w_bit"), group_size, zero_points)),)
    if method == "mxfp4":
        return (Scheme(MXFP4, ("experts",)),)
    if method == "bitsandbytes":
        bits = 4 + (8 if config.get("bnb_4bit_use_double_quant") else 32) / 64
        return (Scheme(Format("int4", bits) if config.get("load_in_4bit") else Format("int8", 8)),)
    if method.startswith("modelopt"):
        return _modelopt(config)
    raise InputError(
        f"its weights format {method or 'without a name'} is not one that the planner knows "
        "(FP8, AWQ, GPTQ, AutoRound, bitsandbytes, MXFP4, ModelOpt, compressed-tensors)"
    )


def _group(group: Fields) -> Scheme:
    weights = group.section("weights")
    bits = weights.size("num_bits")
    size = 0 if weights.get("group_size") == -1 else weights.size("group_size", default=0)
    activation_bits = group.section("input_activations").size("num_bits", default=16)
    if weights.get("type") != "float":
        chosen = integers(bits, size, weights.get("symmetric") is False, activation_bits)
    elif bits == 8 and weights.get("strategy") == "block":
        chosen = Format("fp8", FP8_BLOCK.bits, activation_bits)
    else:
        name = "fp8" if bits == 8 else "mxfp4" if size == 32 else "nvfp4"
        chosen = Format(name, bits + (8 / size if size else 0), activation_bits)
    return Scheme(chosen, group.words("targets") or ("Linear",))


def _modelopt(config: Fields) -> tuple[Scheme, ...]:
    layers = config.section("quantized_layers")
    if not layers.values:
        return (Scheme(_modelopt_format(config)),) if config.get("quant_algo") else ()
    targets = defaultdict(list)
    for name in layers.values:
        targets[_modelopt_format(layers.section(name))].append(name)
    return tuple(Scheme(chosen, tuple(names)) for chosen, names in targets.items())


def _modelopt_format(config: Fields) -> Format:
    algorithm = str(config.get("quant_algo")).upper()
    for word in algorithm.split("_"):
        if word in _MODELOPT:
            return _MODELOPT[word]
    raise InputError(f"its ModelOpt algorithm {algorithm} is not one that the planner knows")
