"""Run by official vLLM's Python: its options, and what its own checks make of each case."""

import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

from transformers import Qwen3Config
from vllm.config.model import ModelConfig, _get_and_verify_max_len
from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.model_executor.layers.fused_moe.oracle.fp8 import refine_fp8_moe_block_shape
from vllm.model_executor.layers.quantization.utils import fp8_utils
from vllm.utils.argparse_utils import FlexibleArgumentParser

BLOCK = [128, 128]


def loads(case):
    tp, hidden, size = case["tp"], case["hidden"], case["size"]
    shard = size // tp
    experts = SimpleNamespace(intermediate_size_per_partition=shard, tp_size=tp, hidden_dim=hidden)
    try:
        with patch("vllm.distributed.get_tensor_model_parallel_world_size", return_value=tp):
            if not case["experts"]:
                fp8_utils.validate_fp8_block_shape(object(), size, hidden, shard, [hidden], BLOCK)
            elif not refine_fp8_moe_block_shape(experts, BLOCK):
                fp8_utils.validate_fp8_block_shape_moe(shard, BLOCK)
    except ValueError:
        return False
    return True


def default_length(rope):
    config = Qwen3Config()
    config.rope_parameters = rope
    shape = SimpleNamespace(derived_max_model_len_and_key=(40960, "max_position_embeddings"))
    return _get_and_verify_max_len(config, shape, None, None, False, None)


def accepts(stored, flag):
    settings = {"quant_method": stored, "bits": 4, "group_size": 128}
    config = SimpleNamespace(
        quantization=flag,
        quantization_config=None,
        hf_config=Qwen3Config(),
        model_arch_config=SimpleNamespace(quantization_config=settings),
    )
    try:
        ModelConfig._verify_quantization(config)
    except ValueError as refusal:
        assert "does not match" in str(refusal), refusal
        return False
    return True


asked = json.load(sys.stdin)
options = make_arg_parser(FlexibleArgumentParser())._option_string_actions
answer = {
    "options": sorted(name for name in options if name.startswith("--")),
    "loads": [loads(case) for case in asked["shapes"]],
    "accepts": [accepts(*pair) for pair in asked["formats"]],
    "lengths": [default_length(rope) for rope in asked["ropes"]],
}
print(json.dumps(answer))
