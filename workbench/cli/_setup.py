"""The model, GPU and flag arguments of the commands that plan."""

import argparse
from typing import TYPE_CHECKING

from workbench.core.flags import VllmFlags, add_flag_arguments

if TYPE_CHECKING:
    from workbench.api.memory import Setup


def add_setup_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="catalogue name, Hugging Face id, folder or config.json")
    add("--gpu", metavar="NAME", help="such as H100 or 'RTX 4090' (default: this machine's)")
    add("--gpu-memory-gib", type=float, metavar="G", help="CUDA's total; allows any GPU name")
    add("--vllm-version", metavar="V", help="default: the installed release, else the newest known")
    add("--weights-gib", type=float, metavar="W", help="weights on each GPU, if you know them")
    add(
        "--measured-overhead",
        action="store_true",
        help="use the overhead of imported start-ups on this GPU and release",
    )
    add_flag_arguments(parser)


def setup_from(args: argparse.Namespace) -> "Setup":
    from workbench.api.memory import make_setup

    return make_setup(
        args.model,
        args.gpu,
        gpu_memory_gib=args.gpu_memory_gib,
        vllm_version=args.vllm_version,
        weights_gib=args.weights_gib,
        measured_overhead=args.measured_overhead,
        **VllmFlags.from_mapping(vars(args)).options(),
    )
