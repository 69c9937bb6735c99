"""A copy of a checkpoint with FP8 cache scales, fitted by llm-compressor."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM

from workbench.engines.download import copy_processor_files
from workbench.engines.hub import LocalTokenizer, load_errors


def write_checkpoint(
    source: Path,
    target: Path,
    tokenizer: LocalTokenizer,
    sequences: Sequence[list[int]],
    per_head: bool,
    remote_code: bool,
) -> None:
    """The weights stay as they are. `target` appears whole, or not at all."""
    with load_errors(str(source)):
        model = AutoModelForCausalLM.from_pretrained(
            source, dtype="auto", use_safetensors=True, trust_remote_code=remote_code
        )
    scheme: Any = {
        "num_bits": 8,
        "type": "float",
        "symmetric": True,
        "strategy": "attn_head" if per_head else "tensor",
        # The default observer keeps only the last sample's range.
        "observer": "static_minmax",
    }
    samples: Any = [{"input_ids": torch.tensor(token_ids)} for token_ids in sequences]
    oneshot(
        model=model,
        processor=tokenizer.inner,
        recipe=QuantizationModifier(kv_cache_scheme=scheme),
        dataset=DataLoader(samples),
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".calibrating-") as scratch:
        staged = Path(scratch) / "checkpoint"
        model.save_pretrained(staged)
        tokenizer.inner.save_pretrained(staged)
        copy_processor_files(source, staged)
        if target.exists():
            target.rmdir()
        shutil.move(staged, target)
