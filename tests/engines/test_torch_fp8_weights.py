"""FP8 checkpoints and experts, against transformers' forward pass with the rules written out."""

import json
import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.overrides import TorchFunctionMode

from tests.engines.test_torch_models import PROMPTS, ignore, session, tiny_model
from workbench.core.errors import InputError
from workbench.engines.torch.engine import TorchEngine
from workbench.engines.torch.fp8_weights import Fp8Weight, fuse, nearest_e4m3
from workbench.engines.torch.loading import load
from workbench.engines.torch.matrix import Matrix

E4M3 = torch.float8_e4m3fn
BLOCK = 16
INPUT_SCALE = 0.11
CONVERTED = re.compile(r"layers\.\d+\.(?!.*(in_proj_(a|b|ba)\.)).*(proj\w*|\.w\d)\.weight$")


def compressed(strategy, inputs):
    fp8 = {"type": "float", "num_bits": 8}
    weights = fp8 | {"strategy": strategy}
    if strategy == "block":
        weights["block_structure"] = [BLOCK, BLOCK]
    group = {"weights": weights, "input_activations": inputs and fp8 | inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


def by_token(rows):
    return through(rows, rows.abs().amax(-1, keepdim=True) / 448)


def by_group(rows):
    return torch.cat([by_token(part) for part in rows.split(BLOCK, -1)], -1)


def through(values, scale):
    return (values / scale).clamp(-448, 448).to(E4M3).float() * scale


# The config, the shape of what shares a weight scale, and the rounding of inputs.
SCHEMES = {
    "block": ({"quant_method": "fp8", "weight_block_size": [BLOCK] * 2}, "block", by_group),
    "tensor": ({"quant_method": "fp8", "activation_scheme": "dynamic"}, "tensor", by_token),
    "static": (
        compressed("tensor", {"dynamic": False}),
        "tensor",
        lambda rows: through(rows, INPUT_SCALE),
    ),
    "channel": (compressed("channel", {"dynamic": True}), "channel", by_token),
    "compressed block": (compressed("block", {"dynamic": True}), "block", by_group),
    "weights only": (compressed("channel", None), "channel", lambda rows: rows),
}


def write_fp8(folder, scheme):
    """Convert a saved model in place. Returns the values of its tensors."""
    config, shape, _ = SCHEMES[scheme]
    tensors = load_file(folder / "model.safetensors")
    values = dict(tensors)
    for name, weight in [each for each in tensors.items() if CONVERTED.search(each[0])]:
        rows, columns = weight.shape
        if shape == "block":
            scale = (1 + torch.rand(-(-rows // BLOCK), -(-columns // BLOCK))) / 300
            spread = torch.kron(scale, torch.ones(BLOCK, BLOCK))[:rows, :columns]
        else:
            per_row = weight.abs().amax(1, keepdim=True) / 448
            scale = spread = per_row if shape == "channel" else torch.tensor(0.004)
        tensors[name] = (weight / spread).clamp(-448, 448).to(E4M3)
        tensors[name + ("_scale_inv" if scheme == "block" else "_scale")] = scale
        if scheme == "static":
            tensors[name.removesuffix("weight") + "input_scale"] = torch.tensor([INPUT_SCALE])
        values[name] = tensors[name].float() * spread
    save_file(tensors, folder / "model.safetensors")
    fields = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(fields | {"quantization_config": config}))
    return values


class RoundedInputs(TorchFunctionMode):
    """Rounds the input of every product with one of these weights."""

    def __init__(self, weights, rounding):
        super().__init__()
        self.storages = {weight.untyped_storage().data_ptr() for weight in weights}
        self.rounding = rounding

    def __torch_function__(self, func, types, args=(), kwargs=None):
        linear = func is torch.nn.functional.linear
        if linear and args[1].untyped_storage().data_ptr() in self.storages:
            args = (self.rounding(args[0]), *args[1:])
        return func(*args, **(kwargs or {}))


def assert_same_distributions(folder, model, weights, rounding):
    (text,) = session(TorchEngine(str(folder)), "fp8/fp32").generate(PROMPTS[1:2], 3, ignore)
    model.set_experts_implementation("eager")
    with torch.no_grad(), RoundedInputs(weights, rounding):
        logits = model(torch.tensor([PROMPTS[1] + text.token_ids[:-1]])).logits
    expected = logits[0, len(PROMPTS[1]) - 1 :].log_softmax(-1).topk(5).values
    np.testing.assert_allclose(text.top_logprobs, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("family", "scheme"),
    [
        *[("llama", scheme) for scheme in SCHEMES],
        *[(family, "block") for family in ("qwen3_5", "qwen3_next", "qwen3_5_moe")],
        ("mixtral", "static"),
        ("qwen3_moe", "channel"),
        ("mistral3", "tensor"),
    ],
)
def test_an_fp8_checkpoint_runs_by_its_own_scheme(tmp_path, family, scheme):
    model = tiny_model(tmp_path, family)
    values = write_fp8(tmp_path, scheme)
    model = type(model).from_pretrained(None, config=model.config, state_dict=values)
    named = ((n if n.endswith("weight") else f"{n}.weight", w) for n, w in model.named_parameters())
    weights = [weight for name, weight in named if CONVERTED.search(name)]
    assert_same_distributions(tmp_path, model, weights, SCHEMES[scheme][2])


@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_5_moe"])
def test_fp8_at_load_gives_each_fused_matrix_and_each_expert_a_scale(tmp_path, family):
    model = tiny_model(tmp_path, family)
    groups = {}
    for name, weight in model.get_decoder().named_parameters():
        if "_proj" in name or (family == "qwen3_moe" and name.endswith("mlp.gate.weight")):
            name = re.sub(r"[kv]_proj", "q_proj", name).replace(".up_proj", ".gate_proj")
            name = name.replace("proj_z", "proj_qkv").replace("proj_a", "proj_b")
            groups.setdefault(name, []).append(weight)
    for parts in groups.values():
        largest = torch.stack([part.data.abs().amax((-2, -1), True) for part in parts]).amax(0)
        for part in parts:
            part.data = through(part.data, largest / 448)
    weights = [part for parts in groups.values() for part in parts]
    assert_same_distributions(tmp_path, model, weights, by_token)


def test_fused_matrices_are_rounded_again_to_the_largest_scale():
    codes = torch.tensor([[448.0, 26.0]]).to(E4M3)
    small, large = fuse([Fp8Weight(codes, torch.tensor(scale)) for scale in (1.0, 3.0)])
    assert small.values().tolist() == [[3 * 144, 3 * 9]]
    assert large.values().tolist() == [[3 * 448, 3 * 26]]


def test_kl_between_two_checkpoints_is_over_the_whole_vocabulary(tmp_path):
    for name in ("plain", "fp8"):
        tiny_model(tmp_path / name, "llama")
    write_fp8(tmp_path / "fp8", "block")
    first, second = (TorchEngine(str(tmp_path / name)) for name in ("plain", "fp8"))
    baseline, arm = session(first, "fp32/fp32"), session(second, "auto/fp32")
    baseline.top_k = arm.top_k = 97
    (p,) = baseline.generate(PROMPTS[:1], 8, ignore)
    first.close()
    (q,) = arm.replay(PROMPTS[:1], [p], ignore)
    log_p, log_q = (np.take_along_axis(s.top_logprobs, s.top_ids.argsort(1), 1) for s in (p, q))
    np.testing.assert_allclose(q.kl_nats, (np.exp(log_p) * (log_p - log_q)).sum(1), atol=1e-5)
    assert q.kl_nats.min() > 1e-4
    assert arm.resolved.weights_dtype == "fp8"


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("scheme", ["block", "static", None])
def test_16_bit_arithmetic_runs_a_hybrid_with_experts(tmp_path, monkeypatch, scheme, dtype):
    """The path that a GPU, or a CPU with native BF16, takes."""
    tiny_model(tmp_path, "qwen3_5_moe")
    if scheme:
        write_fp8(tmp_path, scheme)
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", "float32")
    texts = session(TorchEngine(str(tmp_path)), f"fp8/{dtype}").generate(PROMPTS, 4, ignore)
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", "model")
    replayed = session(TorchEngine(str(tmp_path)), f"fp8/{dtype}").replay(PROMPTS, texts, ignore)
    # A random model magnifies each flipped rounding. Unrelated prompts are over 2 nats apart.
    assert 0 < np.concatenate([each.kl_nats for each in replayed]).mean() < 1


def test_fp8_weights_are_never_loaded_in_16_bits(tmp_path):
    tiny_model(tmp_path, "qwen3_5_moe")
    write_fp8(tmp_path, "block")
    blueprint = TorchEngine(str(tmp_path)).blueprint
    model, _ = load(blueprint, tmp_path, torch.bfloat16, torch.device("cpu"))
    layer = model.get_decoder().layers[1]
    for weight in (layer.self_attn.q_proj.weight, layer.mlp.experts.gate_up_proj):
        assert weight.untyped_storage().nbytes() == 2


def test_a_missing_scale_is_named(tmp_path):
    tiny_model(tmp_path, "llama")
    write_fp8(tmp_path, "channel")
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.layers.1.mlp.up_proj.weight_scale"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"1\.mlp\.up_proj, but no usable weight_scale"):
        session(TorchEngine(str(tmp_path)), "fp8/bf16")


def test_the_fast_rounding_is_torchs_cast():
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).float()
    values = values[values.isfinite()]
    values = torch.cat([values, values.nextafter(values * 2), values.nextafter(values * 0)])
    assert torch.equal(nearest_e4m3(values.clone()), through(values, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [1e-12, 1, 1e9])
def test_a_packed_matrix_holds_bf16_weights_exactly(size, dtype):
    torch.manual_seed(0)
    weight = (torch.randn(9, 40) * torch.logspace(-6, 0, 40) * size).bfloat16()
    assert torch.equal(Matrix(weight, dtype)(torch.eye(40)), weight.to(dtype).T)
