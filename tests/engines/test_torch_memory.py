"""What the torch engine lets go of, and that it computes the same afterwards."""

import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.engines.test_torch_models import LOAD, PROMPTS, ignore, tiny_model
from workbench.core.progress import Progress
from workbench.core.variants import FOUR_PAIRS, parse_variant
from workbench.engines.torch import engine, support
from workbench.engines.torch.mapped import MappedWeights

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="pages are released only on Linux")


@on_linux
def test_only_pages_that_a_file_still_holds_are_released(tmp_path):
    def resident_bytes(name):
        maps = psutil.Process().memory_maps()
        return sum(each.rss for each in maps if each.path == str((tmp_path / name).resolve()))

    weights = {"copied": torch.ones(2**20)}
    for name in ("read", "written"):
        save_file({"weight": torch.ones(2**20)}, tmp_path / name)
        weights[name] = load_file(tmp_path / name)["weight"]
    weights["written"] += 1
    assert weights["read"].sum() == 2**20
    assert resident_bytes("read") >= 2**22
    MappedWeights(weights.values()).release()
    assert resident_bytes("read") == 0
    assert [each.unique().tolist() for each in weights.values()] == [[1], [1], [2]]


@pytest.mark.parametrize("side_by_side", [False, True])
def test_a_large_model_holds_both_kinds_of_weights_only_for_a_chat(
    tmp_path, monkeypatch, side_by_side
):
    monkeypatch.setattr(engine, "_LARGE_PARAMETER_COUNT", 0)
    tiny_model(tmp_path, "llama").bfloat16().save_pretrained(tmp_path)
    ours, needs = engine.TorchEngine(str(tmp_path)), replace(LOAD, side_by_side=side_by_side)
    logprobs = []
    for name in ("bf16/bf16", "fp8/bf16") * 2:
        session = ours.open(parse_variant(name), needs, Progress())
        logprobs.append(session.generate(PROMPTS[:1], 2, ignore)[0].top_logprobs)
    layers = session.network.weights.layers
    assert {(bool(each._plain), bool(each._fp8)) for each in layers} == {(side_by_side, True)}
    np.testing.assert_array_equal(logprobs[:2], logprobs[2:])


@on_linux
@pytest.mark.parametrize(("stored", "fits"), [("bfloat16", True), ("float32", False)])
def test_a_checkpoint_counts_against_memory_only_if_it_is_converted(
    tmp_path, monkeypatch, stored, fits
):
    """Llama's default shape has 6.7 billion parameters, which are 12.6 GiB in 16 bits."""
    monkeypatch.setattr(support, "free_bytes", lambda device: 28 * 2**30)
    monkeypatch.setattr(support, "holds_float16", lambda: True)
    (tmp_path / "config.json").write_text(f'{{"model_type": "llama", "dtype": "{stored}"}}')
    blueprint = support.Blueprint("llama", tmp_path, remote_code=False)
    assert blueprint.fits([*map(parse_variant, FOUR_PAIRS)], torch.device("cpu")) == fits
