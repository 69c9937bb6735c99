"""Puts command lines through official vLLM's own checks, as if on a given card.

It runs in vLLM's environment, reads cases as JSON and prints an answer for each. Only what needs
a GPU is replaced: the compiled modules, and the driver's account of the card.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

for compiled in (
    "_C_stable_libtorch",
    "vllm_flash_attn._vllm_fa2_C",
    "vllm_flash_attn._vllm_fa3_C",
):
    sys.modules[f"vllm.{compiled}"] = MagicMock()

import torch  # noqa: E402
import vllm.platforms  # noqa: E402
from vllm.platforms.cuda import CudaPlatformBase  # noqa: E402
from vllm.platforms.interface import DeviceCapability  # noqa: E402

for question in ("fp8", "block_fp8", "fp4"):
    setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{question}", lambda capability: False)

GIB = 2**30
# What a CUDA context takes before vLLM looks: the most that published logs show on one GPU.
CONTEXT_GIB = 0.55


class Card(CudaPlatformBase):
    capability = DeviceCapability(9, 0)

    @classmethod
    def get_device_capability(cls, device_id=0):
        return cls.capability

    @classmethod
    def get_device_name(cls, device_id=0):
        return "the card"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 80 * GIB


vllm.platforms.current_platform = Card()

import vllm.config.vllm  # noqa: E402
import vllm.utils.flashinfer  # noqa: E402
from vllm.config import AttentionConfig, CacheConfig  # noqa: E402
from vllm.config.model import _check_valid_dtype  # noqa: E402
from vllm.entrypoints.cli.serve import ServeSubcommand  # noqa: E402
from vllm.model_executor.layers.quantization.mxfp4 import Mxfp4Config  # noqa: E402
from vllm.utils.argparse_utils import FlexibleArgumentParser  # noqa: E402
from vllm.v1.attention.backends.registry import AttentionBackendEnum  # noqa: E402
from vllm.v1.attention.backends.triton_attn import TritonAttentionImpl  # noqa: E402
from vllm.v1.attention.selector import AttentionSelectorConfig  # noqa: E402
from vllm.v1.worker.utils import request_memory  # noqa: E402

# It would otherwise ask NVIDIA's kernel server.
vllm.utils.flashinfer.has_nvidia_artifactory = lambda: True
PARSER, SERVE = FlexibleArgumentParser(), ServeSubcommand()
SERVE.subparser_init(PARSER.add_subparsers(dest="subparser"))
NAMES = {backend.value: backend.name for backend in AttentionBackendEnum}


def answer(case):
    Card.capability = DeviceCapability(*case["capability"])
    vllm.utils.flashinfer.supports_trtllm_attention.cache_clear()
    args = PARSER.parse_args(case["words"])
    SERVE.validate(args)
    dtype, model = getattr(torch, args.dtype), case["model"]
    check_dtype(dtype, model)
    cache = cache_config(args)
    backend = select(args, dtype, cache, model)
    if backend == "TRITON_ATTN":
        # Its check of the card is in the constructor.
        TritonAttentionImpl(8, model["head_size"], 1.0, 8, None, None, args.kv_cache_dtype)
    free_gib = case["total_gib"] - case["others_gib"] - CONTEXT_GIB
    memory = {"total_memory": case["total_gib"] * GIB, "free_memory": free_gib * GIB}
    request_memory(SimpleNamespace(device_="cuda:0", **memory), cache)
    return backend


def check_dtype(dtype, model):
    _check_valid_dtype(model["type"], dtype)
    if dtype not in Card().supported_dtypes:
        raise ValueError(f"The card has no {dtype}")
    if model.get("mxfp4") and dtype not in Mxfp4Config.get_supported_act_dtypes():
        raise ValueError(f"MXFP4 takes no {dtype}")


def cache_config(args):
    fixed = args.kv_cache_memory_bytes is not None
    if fixed and args.enable_extensible_kv_cache:
        raise ValueError("enable_extensible_kv_cache: kv_cache_memory_bytes overrides it")
    return CacheConfig(
        cache_dtype=args.kv_cache_dtype,
        gpu_memory_utilization=args.gpu_memory_utilization,
        enable_extensible_kv_cache=not fixed and args.enable_extensible_kv_cache is not False,
    )


def select(args, dtype, cache, model):
    attention = AttentionConfig(backend=args.attention_backend)
    images = model.get("images", False) and not args.language_model_only
    vllm.config.vllm._current_vllm_config = SimpleNamespace(
        attention_config=attention,
        cache_config=cache,
        parallel_config=SimpleNamespace(decode_context_parallel_size=1),
        speculative_config=None,
        model_config=SimpleNamespace(
            is_mm_prefix_lm=images,
            hf_text_config=SimpleNamespace(),
            is_diffusion=False,
            get_head_size=lambda: model["head_size"],
            get_num_attention_heads=lambda parallel: 8,
            get_num_kv_heads=lambda parallel: 8,
        ),
    )
    wanted = AttentionSelectorConfig(
        model["head_size"],
        dtype,
        args.kv_cache_dtype,
        args.block_size,
        has_sink=model.get("sinks", False),
        has_sliding_window=model.get("windows", False),
        use_mm_prefix=images,
    )
    return NAMES[Card.get_attn_backend_cls(attention.backend, wanted)]


def has_flashinfer(case, tools):
    """Under the launch's variables, on a machine that has only ninja and perhaps an nvcc."""
    folders = [tools / "ninja/bin", *[tools / "nvcc/bin"] * case["nvcc_on_path"]]
    variables = {"PATH": os.pathsep.join(map(str, folders))} | case["environment"]
    with patch.dict(os.environ, variables, clear=True):
        return vllm.utils.flashinfer.has_flashinfer.__wrapped__()


def main(tools):
    vllm.utils.flashinfer._DEFAULT_CUDA_HOME = str(tools)
    for name in ("ninja", "nvcc"):
        (tools / name / "bin").mkdir(parents=True)
        (tools / name / "bin" / name).touch(0o755)
    answers = []
    for case in json.load(sys.stdin):
        try:
            answers.append({"backend": answer(case), "has_flashinfer": has_flashinfer(case, tools)})
        except (ValueError, SystemExit) as refusal:
            answers.append({"refusal": str(refusal)})
    print(json.dumps(answers))


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder))
