"""Asks the vLLM release on the path which attention backends take each kind of layer.

It runs in vLLM's environment, and writes that release's file of data/backends to the path that is
its argument. Each answer comes from the model's config hook, the selector, and then the
constructor of every backend that the selector passed.
"""

import functools
import json
import re
import sys
import traceback
from collections import Counter, namedtuple
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import get_args
from unittest.mock import MagicMock, patch

from stand_in_card import Card, become

# isort: split
import torch
import vllm
from vllm.config import VllmConfig, cache, set_current_vllm_config
from vllm.model_executor.layers.attention import mla_attention
from vllm.model_executor.models.config import MODELS_CONFIG_MAP
from vllm.v1.attention import selector
from vllm.v1.attention.backends.registry import AttentionBackendEnum

CAPABILITIES = (7.0, 7.5, 8.0, 8.6, 8.9, 9.0, 10.0, 10.3, 11.0, 12.0, 12.1)
# The sizes that kernels are written for, and one from each range between them.
HEAD_SIZES = (16, 64, 96, 100, 128, 192, 256, 320, 512)
# By head size and the width of a query's part without positions: a model's architecture, and the
# width of its values.
LATENT = {
    (576, 128): ("DeepseekV3ForCausalLM", 128),
    (576, 192): ("Glm4MoeLiteForCausalLM", 256),
    (320, 64): ("MistralLarge3ForCausalLM", 128),
}
SPARSE = {(576, 128): ("DeepseekV32ForCausalLM", 128), (576, 192): ("GlmMoeDsaForCausalLM", 256)}
NEEDS = ("sinks", "window", "images", "non_causal", "few_heads")
KEYS = ("capability", "attention", "head_size", "nope_dim", "kv_dtype", *NEEDS)
ANSWERS = ("backends", "by_name", "stopped", "stored_as")
EITHER, NO = (False, True), (False,)
KV_DTYPES = [name for name in get_args(cache.CacheDType) if name != "fp8_e4m3"]
# Names for one dtype in full layers and another in sliding ones. The selector never sees them.
RECIPES = getattr(cache, "KV_CACHE_DTYPE_RECIPES", {})
NO_DRAFTS = "use_non_causal" not in selector.AttentionSelectorConfig._fields
CONFIG = VllmConfig()
# The selector looks each class up afresh for every question.
AttentionBackendEnum.get_class = functools.cache(AttentionBackendEnum.get_class)
# Constructors that ended for want of a GPU or a model, after the checks that they had reached.
cut_short = Counter()


class Layer(namedtuple("Layer", KEYS)):
    @property
    def latent(self):
        return self.attention in ("latent", "sparse")

    @property
    def heads(self):
        return 16 if self.few_heads else 64

    @property
    def dtype(self):
        half = self.capability < 8 or self.kv_dtype == "float16"
        return torch.float16 if half else torch.bfloat16


def shapes():
    """Each shape of attention, with the values that each of `NEEDS` takes for it."""
    for size in HEAD_SIZES:
        yield ("standard", size, 0), (EITHER, EITHER, EITHER, EITHER, NO)
    for size in (256, 512):
        yield ("mixed", size, 0), (NO, EITHER, EITHER, EITHER, NO)
    for shape in LATENT:
        yield ("latent", *shape), (NO, NO, NO, EITHER, NO)
    for shape in SPARSE:
        yield ("sparse", *shape), (NO, NO, NO, EITHER, EITHER)


@functools.lru_cache(maxsize=4)
def model_config(layer):
    text = SimpleNamespace(model_type="")
    architecture, by_layer = "LlamaForCausalLM", [layer.head_size]
    if layer.attention == "mixed":
        architecture, by_layer = "Gemma4ForConditionalGeneration", [256, 512]
        text.head_dim, text.global_head_dim = by_layer
        text.layer_types = ["sliding_attention", "full_attention"]
    if layer.latent:
        known = SPARSE if layer.attention == "sparse" else LATENT
        architecture, text.v_head_dim = known[layer.head_size, layer.nope_dim]
        text.qk_nope_head_dim, text.qk_rope_head_dim = layer.nope_dim, 64
        text.kv_lora_rank, text.q_lora_rank = layer.head_size - 64, 1536
        text.num_attention_heads = layer.heads
    if layer.attention == "sparse":
        text.index_topk, text.index_head_dim, text.index_n_heads = 2048, 128, 64
    return SimpleNamespace(
        architecture=architecture,
        architectures=[architecture],
        hf_config=text,
        hf_text_config=text,
        model_arch_config=LayerSizes(SimpleNamespace(head_size=size) for size in by_layer),
        dtype=layer.dtype,
        max_model_len=8192,
        use_mla=layer.latent,
        is_mm_prefix_lm=layer.images,
        is_diffusion=False,
        is_hybrid=False,
        rswa_window=None,
        get_head_size=lambda: max(by_layer),
        get_num_attention_heads=lambda parallel: layer.heads,
        get_num_kv_heads=lambda parallel: 8,
    )


class LayerSizes(list):
    total_num_hidden_layers = property(len)


def configure(layer, named=None):
    """Set the config up as vLLM has it when it builds the layer."""
    CONFIG.model_config = model_config(layer)
    CONFIG.cache_config.cache_dtype = layer.kv_dtype
    attention = CONFIG.attention_config
    attention.backend, attention.flash_attn_version = named, None
    attention.use_non_causal = layer.non_causal
    hook = MODELS_CONFIG_MAP.get(CONFIG.model_config.architecture)
    if hook and layer.attention in ("mixed", "sparse"):
        hook.verify_and_update_config(CONFIG)


def selector_config(layer):
    fields = {
        "head_size": layer.head_size,
        "dtype": layer.dtype,
        "kv_cache_dtype": CONFIG.cache_config.cache_dtype,
        "block_size": None,
        "use_mla": layer.latent,
        "use_sparse": layer.attention == "sparse",
        "has_sink": layer.sinks,
        "use_mm_prefix": layer.images,
        "has_sliding_window": layer.window,
        "use_non_causal": layer.non_causal,
    }
    known = selector.AttentionSelectorConfig
    return known(**{name: value for name, value in fields.items() if name in known._fields})


def select(layer):
    """The backends that the selector passes, best first, and those that it turns down."""
    counts_heads = "num_heads" in Card.get_valid_backends.__code__.co_varnames
    heads = {"num_heads": layer.heads} if counts_heads else {}
    passed, failed = Card.get_valid_backends(Card.capability, selector_config(layer), **heads)
    return [getattr(each, "backend", None) or each[0] for each in passed], list(failed)


def passes_by_name(layer, backend):
    configure(layer, backend)
    wanted = selector_config(layer)._asdict()
    return not backend.get_class().validate_configuration(
        device_capability=Card.capability, **wanted
    )


def build_latent(layer, backend, seen):
    """The layer's own constructor, since it may rewrite the dtype for the backend."""
    backend_class, text = backend.get_class(), CONFIG.model_config.hf_text_config
    implementation = backend_class.get_impl_cls()

    def build(**arguments):
        seen["kv_dtype"] = arguments["kv_cache_dtype"]
        return implementation(**arguments)

    CONFIG.compilation_config.static_forward_context.clear()
    sparse = layer.attention == "sparse"
    indexer = MagicMock(topk_indices_buffer=torch.empty(8, 2048, device="meta"), topk_tokens=2048)
    with (
        patch.object(mla_attention, "get_attn_backend", lambda *_, **__: backend_class),
        patch.object(backend_class, "get_impl_cls", lambda: build),
    ):
        mla_attention.MLAAttention(
            num_heads=layer.heads,
            scale=1.0,
            qk_nope_head_dim=text.qk_nope_head_dim,
            qk_rope_head_dim=text.qk_rope_head_dim,
            v_head_dim=text.v_head_dim,
            q_lora_rank=text.q_lora_rank,
            kv_lora_rank=text.kv_lora_rank,
            kv_b_proj=MagicMock(),
            cache_config=CONFIG.cache_config,
            use_sparse=sparse,
            indexer=indexer if sparse else None,
        )


def build_standard(layer, backend):
    sinks = {"sinks": torch.empty(layer.heads)} if layer.sinks else {}
    window = 1024 if layer.window else None
    arguments = (layer.heads, layer.head_size, 1.0, 8, None, window, layer.kv_dtype)
    backend.get_class().get_impl_cls()(*arguments, None, "decoder", None, **sinks)


@functools.cache
def build(layer, backend):
    """Why the backend's constructor refuses the layer, if it does, and the dtype that it keeps."""
    configure(layer, backend)
    seen = {"kv_dtype": layer.kv_dtype}
    try:
        if layer.latent:
            build_latent(layer, backend, seen)
        else:
            build_standard(layer, backend)
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        worded = last.line.startswith(("raise", "assert")) and str(error)
        if worded and re.search(r"/vllm/.*/attention/", last.filename):
            # The first sentence: later ones name the stand-in card.
            words = " ".join(str(error).split())
            return re.split(r"\. | on the card|\.$", words)[0], None
        cut_short[f"{backend.name}: {Path(last.filename).name}: {error!r}"[:200]] += 1
    return None, seen["kv_dtype"]


@functools.cache
def readers(capability, kv_dtype, backends):
    """Those that read the dtype on the card. Most dtypes have one or none, which saves asking."""
    return [each for each in backends if each.get_class().supports_kv_cache_dtype(kv_dtype)]


@functools.cache
def answer(layer, candidates):
    configure(layer)
    if not (reading := readers(layer.capability, CONFIG.cache_config.cache_dtype, candidates)):
        return json.dumps([[], [], {}, {}])
    forced = CONFIG.attention_config.backend
    passed, _ = select(layer)
    if forced:
        passed = [forced] if passes_by_name(layer, forced) else []
    # Some backends take more when they are named, and Gemma 4's hook does less.
    by_name = [each for each in reading if each not in passed and passes_by_name(layer, each)]
    # A constructor is told of neither.
    plain = layer._replace(images=False, non_causal=False)
    built = {each.name: build(plain, each) for each in passed + by_name}
    stopped = {name: why for name, (why, _) in built.items() if why}
    kept = {
        name: dtype for name, (_, dtype) in built.items() if dtype not in (None, layer.kv_dtype)
    }
    return json.dumps([[b.name for b in passed], [b.name for b in by_name], stopped, kept])


def layers(capability, kv_dtypes):
    for (shape, needs), kv_dtype in product(shapes(), kv_dtypes):
        for values in product(*needs):
            yield Layer(capability, *shape, kv_dtype, *values)


def candidate_backends():
    """Every backend that the selector considers on some card, by whether it is latent."""
    found = {False: set(), True: set()}
    for capability in (8.0, 9.0, 10.0, 12.0):
        become(capability)
        for layer in layers(capability, ["auto"]):
            if layer.latent or (layer.head_size == 256 and not (layer.sinks or layer.window)):
                configure(layer)
                found[layer.latent].update(*select(layer))
    for backend in found[False] | found[True]:
        # The selector would count a backend that cannot be imported here as one that refuses.
        backend.get_class()
    return {latent: tuple(sorted(each, key=str)) for latent, each in found.items()}


def limits(backend):
    """The dtypes that a model may compute in, and the numbers that must divide `--block-size`."""
    backend_class, steps = backend.get_class(), []
    for size in range(1, 257):
        if backend_class.supports_block_size(size) and all(size % step for step in steps):
            steps.append(size)
    names = ("bfloat16", "float16", "float32")
    dtypes = [name for name in names if backend_class.supports_dtype(getattr(torch, name))]
    return {"dtypes": dtypes, "block_steps": steps}


def merged(answers):
    """Rows that differ in one key alone become one, which lists that key's values."""
    rows = {tuple((value,) for value in key): each for key, each in answers.items()}
    for name in (*reversed(NEEDS), "kv_dtype", "nope_dim", "head_size", "capability"):
        at, groups = KEYS.index(name), {}
        for key, each in rows.items():
            groups.setdefault((key[:at], key[at + 1 :], each), []).extend(key[at])
        rows = {(*a, tuple(values), *b): each for (a, b, each), values in groups.items()}
    return [[*key, *json.loads(each)] for key, each in rows.items()]


def main(path):
    candidates, answers = candidate_backends(), {}
    for capability in CAPABILITIES:
        become(capability)
        for layer in layers(capability, [name for name in KV_DTYPES if name not in RECIPES]):
            told = layer._replace(non_causal=False) if NO_DRAFTS else layer
            answers[layer] = answer(told, candidates[layer.latent])
    become(9.0)
    configure(next(each for each in layers(9.0, ["auto"]) if each.head_size == 128))
    asked = {each.name: limits(each) for each in candidates[False] + candidates[True]}
    head = {
        "release": vllm.__version__,
        "kv_dtypes": KV_DTYPES,
        "asked": asked,
        "not_asked": sorted(set(AttentionBackendEnum.__members__) - set(asked)),
        "columns": [*KEYS, *ANSWERS],
    }
    lines = (json.dumps(line, separators=(",", ":")) for line in (head, *merged(answers)))
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    for cause, count in cut_short.most_common():
        print(f"Cut short {count} times: {cause}", file=sys.stderr)


with set_current_vllm_config(CONFIG):
    main(Path(sys.argv[1]))
