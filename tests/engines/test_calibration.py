"""A calibrated checkpoint has all that vLLM needs to load it."""

import json

import pytest

from tests.support import SMALL_MODEL, skip_outside_ci


@pytest.mark.slow
def test_a_multimodal_checkpoint_keeps_its_processor(tmp_path):
    try:
        from workbench.engines.calibration import write_checkpoint
    except ImportError:
        skip_outside_ci("the calibrate extra is not installed")
    from transformers import Gemma3Config, Gemma3ForConditionalGeneration

    from workbench.engines import hub

    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    text = small | {"vocab_size": 64, "head_dim": 16, "num_key_value_heads": 1}
    vision = small | {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    config = Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    source, target = tmp_path / "source", tmp_path / "target"
    Gemma3ForConditionalGeneration(config).save_pretrained(source)
    kept = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
    for name in kept:
        (source / name).write_text(json.dumps({"name": name}))
    tokenizer = hub.LocalTokenizer(SMALL_MODEL, hub.fetch(SMALL_MODEL, weights=False))
    write_checkpoint(source, target, tokenizer, [[3, 4, 5, 6]], per_head=False, remote_code=False)
    assert all((target / name).read_text() == (source / name).read_text() for name in kept)
    saved = json.loads((target / "config.json").read_text())
    assert "vision_config" in saved and saved["quantization_config"]["kv_cache_scheme"]
