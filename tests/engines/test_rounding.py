"""FP8 rounding against the formats' definitions, written out here bit by bit."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from workbench.core.dtypes import KV_DTYPES
from workbench.core.errors import InputError
from workbench.core.variants import parse_variant
from workbench.engines.torch.linear import install
from workbench.engines.torch.ranges import RangeCounter
from workbench.engines.torch.rounding import obstacle, through_fp8, through_int8, to_fp8, widen
from workbench.engines.torch.scales import CacheRounding

# Exponent bits, mantissa bits, and the code of the largest finite value.
FORMATS = {"fp8": (4, 3, 0x7E), "fp8_e5m2": (5, 2, 0x7B)}
each_format = pytest.mark.parametrize("kind", FORMATS)


def value_of(code, kind):
    exponent_bits, mantissa_bits, largest = FORMATS[kind]
    sign, magnitude = (-1.0 if code & 0x80 else 1.0), code & 0x7F
    if magnitude > largest:
        return sign * math.inf if (kind, magnitude) == ("fp8_e5m2", 0x7C) else math.nan
    exponent, mantissa = divmod(magnitude, 2**mantissa_bits)
    bias = 2 ** (exponent_bits - 1) - 1
    return sign * ((exponent > 0) + mantissa / 2**mantissa_bits) * 2.0 ** (max(exponent, 1) - bias)


def nearest_code(value, kind):
    """Ties go to the even code, and anything too large to the largest finite one."""
    largest = FORMATS[kind][2]
    magnitude = min(abs(value), value_of(largest, kind))
    code = min(range(largest + 1), key=lambda c: (abs(value_of(c, kind) - magnitude), c % 2))
    return code | (0x80 if math.copysign(1, value) < 0 else 0)


def truncated_code(value, kind):
    code = max(c for c in range(FORMATS[kind][2] + 1) if value_of(c, kind) <= abs(value))
    return code | (0x80 if math.copysign(1, value) < 0 else 0)


def codes(values, kind, rounding="nearest"):
    return to_fp8(torch.tensor(values), 1.0, kind, rounding).view(torch.uint8).tolist()


@each_format
def test_all_256_codes(kind):
    for code in range(256):
        value = value_of(code, kind)
        stored = to_fp8(torch.tensor([value]), 1.0, kind)
        if math.isnan(value):
            assert math.isnan(value_of(stored.view(torch.uint8).item(), kind))
        elif math.isinf(value):
            assert stored.view(torch.uint8).item() == code - 1
        else:
            assert stored.view(torch.uint8).item() == code
            assert repr(widen(stored).item()) == repr(value)


@each_format
def test_every_tie_and_its_neighbours(kind):
    finite = [value_of(code, kind) for code in range(FORMATS[kind][2] + 1)]
    middles = [(low + high) / 2 for low, high in itertools.pairwise(finite)]
    values = [
        sign * m * nudge for m in middles for sign in (1, -1) for nudge in (1, 0.9999, 1.0001)
    ]
    assert codes(values, kind) == [nearest_code(value, kind) for value in values]
    assert all(code % 2 == 0 for code in codes(middles, kind))


@each_format
@given(value=st.floats(allow_nan=False, width=32))
def test_any_float(kind, value):
    assert codes([value], kind) == [nearest_code(value, kind)]
    assert codes([value], kind, "truncate") == [truncated_code(value, kind)]


@each_format
def test_truncation_at_and_around_every_code(kind):
    finite = [value_of(code, kind) for code in range(FORMATS[kind][2] + 1)]
    values = [sign * v * nudge for v in finite for sign in (1, -1) for nudge in (1, 0.9999, 1.0001)]
    assert codes(values, kind, "truncate") == [truncated_code(value, kind) for value in values]
    assert codes([math.nan], kind, "truncate") == codes([math.nan], kind)


def test_truncation_reaches_keys_and_values_but_not_queries():
    heads = torch.tensor([[[1.12, -1.12]]])
    rounding = CacheRounding(parse_variant("fp32/fp8,rounding=truncate,query=fp8"), set(), {})
    rounded = [part.flatten().tolist() for part in rounding(0, heads, heads, heads)]
    assert rounded == [[1.125, -1.125], [1, -1], [1, -1]]


@each_format
@pytest.mark.parametrize(("rounding", "lost"), [("nearest", 1), ("truncate", 3)])
def test_the_range_counters_follow_the_rounding(kind, rounding, lost):
    least, most = value_of(1, kind), value_of(FORMATS[kind][2], kind)
    heads = 4 * torch.tensor([[[0, least / 2, least * 0.51, -least * 0.99, least, most, 2 * most]]])
    variant = parse_variant(f"bf16/{kind},scales=4,rounding={rounding}")
    counter = RangeCounter(CacheRounding(variant, set(), {}))
    counter(0, heads, heads, heads)
    assert counter.table()["underflow_share"].tolist() == [lost / 7] * 2
    assert counter.table()["saturated_share"].tolist() == [1 / 7] * 2


@pytest.mark.parametrize(
    "options", ["int8,rounding=truncate", "bf16,rounding=truncate", "fp8,rounding=up"]
)
def test_only_an_fp8_cache_truncates(options):
    with pytest.raises(InputError, match=r"needs an fp8|quantized cache|one of nearest, truncate"):
        parse_variant(f"bf16/{options}")


def test_saturation_and_underflow_follow_the_scale():
    values = torch.tensor([1000.0, -1000.0, 3.0, 0.1])
    assert through_fp8(values, 1.0).tolist() == [448, -448, 3, 0.1015625]
    assert through_fp8(values, 2**-8).tolist() == [1.75, -1.75, 1.75, 0.1015625]
    assert through_fp8(values, 256.0).tolist() == [1024, -1024, 3, 0]
    assert through_fp8(values * 1000, 1.0, "fp8_e5m2")[:2].tolist() == [57344, -57344]


def test_int8_scales_each_token_by_itself():
    rounded = through_int8(torch.tensor([[127.0, 0.4, 1.6], [12.7, 0.04, 0.16]]))
    torch.testing.assert_close(rounded, torch.tensor([[127.0, 0, 2], [12.7, 0, 0.2]]))


def test_fp8_weights_share_a_scale_when_fused_and_scale_each_token():
    torch.manual_seed(0)
    names = ("q_proj", "k_proj", "v_proj", "o_proj")
    block = torch.nn.ModuleDict({name: torch.nn.Linear(16, 8) for name in names})
    block["q_proj"].weight.data *= 37
    before = {name: (layer.weight.data, layer.bias.data) for name, layer in block.items()}
    install(block, torch.float32).fp8 = True
    rows = torch.randn(3, 16) * torch.tensor([[0.01], [1], [300]])

    def rounded(tensor, scale):
        scaled = (tensor / scale).flatten().tolist()
        nearest = [value_of(nearest_code(value, "fp8"), "fp8") for value in scaled]
        return torch.tensor(nearest).view(tensor.shape) * scale

    activations = rounded(rows, rows.abs().amax(1, keepdim=True) / 448)
    for name, scale_from in (("k_proj", "q_proj"), ("o_proj", "o_proj")):
        weight, bias = before[name]
        expected = activations @ rounded(weight, before[scale_from][0].abs().max() / 448).T + bias
        torch.testing.assert_close(block[name](rows), expected, rtol=1e-4, atol=1e-4)


def cached(name, heads, scales=None):
    """Keys and values as attention reads them back."""
    rounding = CacheRounding(parse_variant(f"bf16/{name}"), set(), scales or {})
    return rounding(0, heads, heads, heads)[1:]


def bell_curve(width=128):
    return torch.randn(2, 64, width, generator=torch.Generator().manual_seed(0)).bfloat16().float()


# The best levels for a bell curve leave 9.7% of its size as error at 4 bits, and 18.6% at 3.
@pytest.mark.parametrize(
    ("name", "key_error", "value_error"),
    [
        ("fp8_per_token_head", 0.026, 0.026),
        ("int4_per_token_head", 0.1, 0.1),
        ("nvfp4", 0.095, 0.095),
        ("turboquant_k8v4", 0.026, 0.1),
        ("turboquant_4bit_nc", 0.097, 0.1),
        ("turboquant_k3v4_nc", 0.186, 0.1),
        ("turboquant_3bit_nc", 0.186, 0.214),
    ],
)
def test_keys_and_values_lose_what_their_bits_imply(name, key_error, value_error):
    heads = bell_curve()
    errors = [float((read - heads).norm() / heads.norm()) for read in cached(name, heads)]
    assert errors == pytest.approx([key_error, value_error], rel=0.06)


@pytest.mark.parametrize("name", [name for name, row in KV_DTYPES.items() if row.rounding])
def test_a_token_is_rounded_by_itself_and_zeros_stay_zeros(name):
    heads = bell_curve()
    heads[:, 0] = 0
    for whole, alone in zip(cached(name, heads), cached(name, heads[:, 5:6]), strict=True):
        assert not whole[:, 0].any()
        torch.testing.assert_close(whole[:, 5:6], alone)


def test_nvfp4_has_eight_magnitudes_and_ties_go_to_even():
    given = [6, 5.1, 5, 3.5, 2.5, 1.75, 1.25, 0.75, 0.25, 0.3, -0.6, -1.4, -2.9, 0, 1, 4]
    read = [6, 6, 4, 4, 2, 2, 1, 1, 0, 0.5, -0.5, -1.5, -3, 0, 1, 4]
    assert cached("nvfp4", torch.tensor([[given]]))[0].flatten().tolist() == read


def test_a_self_scaled_cache_does_not_saturate_under_a_checkpoints_scales():
    heads, tiny = bell_curve(), {(0, part): torch.tensor([1e-6]) for part in "kv"}
    counter = RangeCounter(CacheRounding(parse_variant("bf16/turboquant_k8v4"), set(), tiny))
    counter(0, heads, heads, heads)
    assert not counter.table()["saturated_share"].any()


@pytest.mark.parametrize(
    ("name", "width", "words"),
    [
        ("nvfp4_4over6", 128, "has no nvfp4_4over6 cache"),
        ("nvfp4", 72, "multiple of 16, and this model's is 72"),
        ("turboquant_3bit_nc", 96, "power of two"),
        ("nvfp4,scales=dataset,granularity=head", 64, "one scale for each layer"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(name, width, words):
    assert words in obstacle(parse_variant(f"bf16/{name}"), width)
