"""Expands an `Architecture` into layers and their matrices. Biases are too small to count."""

from collections.abc import Iterable
from dataclasses import replace

from workbench.catalog import architecture as kinds
from workbench.catalog.architecture import Architecture, Tower, letter_at
from workbench.catalog.families import STORED_NAMES
from workbench.catalog.model import Layer, LayerKind, Matrix, Model, Role
from workbench.catalog.quantization import Patterns
from workbench.core import notes

_ATTENTION: dict[str, LayerKind] = {
    kinds.FULL: "full",
    kinds.SLIDING: "sliding",
    kinds.CHUNKED: "chunked",
    kinds.MAMBA2_BESIDE_FULL: "full",
    kinds.INDEXED: "full",
}


def build_model(
    name: str, shape: Architecture, hf_id: str | None = None, source: str = ""
) -> Model:
    shape = _without_blanket_exemptions(shape)
    layers = tuple(_layer(shape, index) for index in range(shape.num_layers))
    mtp_layers = tuple(_mtp_layer(shape, index) for index in range(shape.mtp_layers))
    outer = [
        Matrix("embed_tokens", shape.vocab_size, shape.hidden_size, role="embedding", linear=False),
        Matrix("lm_head", shape.vocab_size, shape.hidden_size, role="head", linear=False),
        Matrix("positions", shape.other_embedding_parameters, 1, role="embedding", linear=False),
    ]
    for tower in shape.towers:
        outer += _tower(tower)
    return Model(name, shape, layers, mtp_layers, _formatted(shape, "", outer), hf_id, source)


def _without_blanket_exemptions(shape: Architecture) -> Architecture:
    """A pattern that keeps every layer of a quantized checkpoint 16-bit cannot be meant."""
    if not shape.quantization:
        return shape
    patterns = shape.quantization.keep_16_bit
    probes = [f"layers.{i}.{part}" for i in (0, 9999) for part in ("mlp.experts.0.w", "any.w")]
    blanket = [p for p in patterns if "*" in p and all(map(Patterns((p,)).matches, probes))]
    if not blanket:
        return shape
    kept = replace(shape.quantization, keep_16_bit=tuple(p for p in patterns if p not in blanket))
    note = notes.info(
        "model_note.blanket_pattern",
        "The config's pattern {pattern} would leave no layer quantized, so it is left out.",
        pattern=blanket[0],
    )
    return replace(shape, quantization=kept, notes=(*shape.notes, note))


def _formatted(shape: Architecture, prefix: str, matrices: Iterable[Matrix]) -> tuple[Matrix, ...]:
    used = tuple(matrix for matrix in matrices if matrix.parameters)
    if not shape.quantization:
        return used
    format_of = shape.quantization.format_of
    named = ((m, prefix + _stored_name(shape.family, m.name)) for m in used)
    return tuple(m._replace(format=format_of(name, m.linear)) for m, name in named)


def _stored_name(family: str, name: str) -> str:
    for ours, theirs in STORED_NAMES.get(family, {}).items():
        name = name.replace(ours, theirs)
    return name


def _layer(shape: Architecture, index: int) -> Layer:
    layer = _mixer(shape, letter_at(shape.mixers, index), index)
    double = layer.kind == "shared" and shape.double_mlp_in_shared_layers
    mlp_size = shape.mlp_sizes[index] if shape.mlp_sizes else shape.mlp_size * (1 + double)
    matrices = [
        *layer.matrices,
        *_feed_forward(shape, letter_at(shape.feed_forwards, index), mlp_size),
        Matrix("layernorm", 2, shape.hidden_size, "none", linear=False),
    ]
    return replace(layer, matrices=_formatted(shape, f"layers.{index}.", matrices))


def _mtp_layer(shape: Architecture, index: int) -> Layer:
    """A multi-token-prediction layer: one more block, after a matrix that joins two inputs."""
    mixer = kinds.LATENT if shape.latent.kv_rank else kinds.FULL
    layer = _compressed(shape, 1) if shape.latent.output_groups else _mixer(shape, mixer, -1)
    letter = kinds.EXPERTS if shape.experts.count else kinds.DENSE
    matrices = [
        *layer.matrices,
        *_feed_forward(shape, letter, shape.mlp_size),
        Matrix("fc", shape.hidden_size, 2 * shape.hidden_size, linear=False),
    ]
    prefix = f"mtp.layers.{index}." if "qwen" in shape.family else f"layers.{shape.num_layers}."
    return replace(layer, matrices=_formatted(shape, prefix, matrices))


def _mixer(shape: Architecture, letter: str, index: int) -> Layer:
    if letter == kinds.NOTHING:
        return Layer("none")
    if letter == kinds.LATENT:
        return _latent(shape, index)
    if letter in kinds.COMPRESSION:
        return _compressed(shape, kinds.COMPRESSION[letter])
    if letter not in _ATTENTION:
        return Layer("state", has_state=True, matrices=_state(shape, letter))
    layer = _attention(shape, _ATTENTION[letter], index)
    if letter == kinds.INDEXED:
        dim, heads = shape.attention.index_dim, shape.attention.index_heads
        indexer = Matrix("self_attn.index_q_proj", (heads + 1) * dim, shape.hidden_size)
        return replace(layer, index_dim=dim, matrices=(*layer.matrices, indexer))
    if letter == kinds.MAMBA2_BESIDE_FULL:
        return replace(layer, has_state=True, matrices=layer.matrices + _state(shape, kinds.MAMBA2))
    return layer


def _attention(shape: Architecture, kind: LayerKind, index: int) -> Layer:
    attention, hidden, full = shape.attention, shape.hidden_size, kind == "full"
    kv_heads = (full and attention.full_kv_heads) or attention.kv_heads
    dim = (full and attention.full_head_dim) or attention.head_dim
    shared = index >= shape.num_layers - attention.shared_layers
    heads = (not full and attention.sliding_heads) or attention.heads
    value_dim = attention.value_dim or dim
    values = 0 if full and attention.full_keys_are_values else kv_heads * value_dim
    matrices = (
        Matrix("self_attn.q_proj", heads * dim * (1 + attention.output_gate), hidden),
        Matrix("self_attn.k_proj", kv_heads * dim, hidden, "kv_heads"),
        Matrix("self_attn.v_proj", values, hidden, "kv_heads"),
        Matrix("self_attn.o_proj", hidden, heads * value_dim, "columns"),
    )
    window = 0 if full else attention.window
    kind = "shared" if shared else kind
    return Layer(kind, heads, kv_heads, dim, value_dim, window, matrices=matrices)


def _latent(shape: Architecture, index: int) -> Layer:
    latent, hidden, heads = shape.latent, shape.hidden_size, shape.attention.heads
    width, rank = latent.kv_rank + latent.rope_dim, latent.query_rank
    index_dim = latent.index_dim if index < 0 or letter_at(latent.indexed, index) == "y" else 0
    query = "self_attn.q_b_proj" if rank else "self_attn.q_proj"
    matrices = (
        Matrix("self_attn.q_a_proj", rank, hidden, "none"),
        Matrix(query, heads * (latent.plain_dim + latent.rope_dim), rank or hidden),
        Matrix("self_attn.kv_a_proj_with_mqa", width, hidden, "none"),
        Matrix(
            "self_attn.kv_b_proj", heads * (latent.plain_dim + latent.value_dim), latent.kv_rank
        ),
        Matrix("self_attn.o_proj", hidden, heads * latent.value_dim, "columns"),
        Matrix("self_attn.g_proj", heads * latent.value_dim * shape.attention.output_gate, hidden),
        Matrix("self_attn.indexer.wq_b", latent.index_heads * index_dim, rank, "none"),
        Matrix("self_attn.indexer.wk", index_dim, hidden, "none"),
    )
    return Layer("latent", heads, 1, width, 0, 0, index_dim, latent.index_topk, matrices=matrices)


def _compressed(shape: Architecture, ratio: int) -> Layer:
    """DeepSeek-V4. Entries of 4 tokens overlap, which doubles their compressor, and are indexed."""
    latent, hidden, heads = shape.latent, shape.hidden_size, shape.attention.heads
    width, rank = shape.attention.head_dim, latent.query_rank
    index_dim = latent.index_dim * (ratio == 4)
    compressed = {1: 0, 4: 2 * (width + index_dim)}.get(ratio, width)
    matrices = (
        Matrix("self_attn.wq_a", rank + width, hidden, "none"),
        Matrix("self_attn.wq_b", heads * width, rank),
        Matrix("self_attn.wo_a", heads * width, latent.output_rank),
        Matrix("self_attn.wo_b", hidden, latent.output_groups * latent.output_rank, "columns"),
        Matrix("self_attn.indexer.wq_b", latent.index_heads * index_dim, rank, "none"),
        Matrix("self_attn.compressor", 2 * compressed, hidden, "none", linear=False),
    )
    layer = Layer("latent", heads, 1, width, 0, 0, index_dim, latent.index_topk, matrices=matrices)
    return replace(layer, compression=ratio)


def _state(shape: Architecture, letter: str) -> tuple[Matrix, ...]:
    state, hidden = shape.state, shape.hidden_size
    width, keys = state.heads * state.head_dim, 2 * state.groups * state.dim
    step_rank = -(-hidden // 16)
    inputs = {
        kinds.DELTA_NET: [
            Matrix("in_proj_qkv", keys + width, hidden),
            Matrix("in_proj_z", width, hidden),
            Matrix("in_proj_ba", 2 * state.heads, hidden, linear=False),
        ],
        kinds.KIMI_DELTA: [
            Matrix("in_proj_qkv", keys + width + state.heads, hidden),
            Matrix("gates", 2 * state.dim, hidden + width),
            Matrix("g_proj", width * state.full_gate, hidden),
        ],
        kinds.MAMBA2: [Matrix("in_proj", 2 * width + keys + state.heads, hidden)],
        kinds.MAMBA1: [
            Matrix("in_proj", 2 * width, hidden),
            Matrix("x_proj", width, 2 * step_rank + 3 * state.dim, linear=False),
        ],
        kinds.CONVOLUTION: [Matrix("in_proj", 3 * width, hidden)],
    }
    matrices = [
        *inputs[letter],
        Matrix("conv1d", width + keys, state.kernel, linear=False),
        Matrix("out_proj", hidden, width, "columns"),
    ]
    return tuple(matrix._replace(name=f"linear_attn.{matrix.name}") for matrix in matrices)


def _feed_forward(shape: Architecture, letter: str, mlp_size: int) -> list[Matrix]:
    def mlp(
        name: str, size: int, width: int, role: Role = "dense", copies: int = 1
    ) -> list[Matrix]:
        return [
            Matrix(f"{name}.gate_proj", size * shape.gated_mlp, width, "rows", role, copies),
            Matrix(f"{name}.up_proj", size, width, "rows", role, copies),
            Matrix(f"{name}.down_proj", width, size, "columns", role, copies),
        ]

    experts, hidden = shape.experts, shape.hidden_size
    matrices = []
    if letter in (kinds.DENSE, kinds.DENSE_AND_EXPERTS):
        matrices += mlp("mlp", mlp_size, hidden)
    if letter in (kinds.EXPERTS, kinds.DENSE_AND_EXPERTS):
        width = experts.latent_size or hidden
        matrices += mlp("mlp.experts.0", experts.size, width, "experts", experts.count)
        matrices += mlp("mlp.shared_experts", experts.shared_size, hidden)
        matrices.append(Matrix("mlp.gate", experts.count, hidden, "none", linear=False))
        matrices.append(Matrix("mlp.latent_proj", 2 * experts.latent_size, hidden, "none"))
    return matrices


def _tower(tower: Tower) -> list[Matrix]:
    rows = 4 * tower.hidden_size + (2 + tower.gated_mlp) * tower.mlp_size
    return [
        Matrix("visual.blocks.0.attn.qkv", rows, tower.hidden_size, "rows", "vision", tower.layers),
        Matrix("visual.merger", tower.projector_parameters, 1, role="vision", linear=False),
    ]
