"""The options of every command that starts an engine."""

import argparse
from typing import Any

from workbench.cli._options import add_options
from workbench.cli._setup import add_deployment_arguments, model_from
from workbench.core.errors import InputError
from workbench.core.fields import given_among
from workbench.core.flags import VllmFlags, add_flag_arguments
from workbench.core.run_options import (
    ForEngine,
)
from workbench.core.variants import SET_BY_VARIANTS


def add_engine_arguments(parser: argparse.ArgumentParser, vllm: bool = True) -> None:
    parser.add_argument(
        "model",
        nargs="?" if vllm else None,
        metavar="MODEL",
        help="a catalogue name, Hugging Face id or folder",
    )
    parser.add_argument(
        "--variant",
        action="append",
        metavar="V",
        help="WEIGHTS/KV with options, once for each; the first is the baseline "
        "(default: bf16/bf16 and bf16/fp8). With model=, url=, backend=, args= and label= a "
        "variant has its own, as in auto/bf16,model=Qwen/Qwen3-8B-AWQ,label=AWQ",
    )
    add_options(parser, ForEngine)
    parser.add_argument(
        "--tag", action="append", default=[], metavar="T", help="a label for it, once for each"
    )
    parser.add_argument("--keep-warm", action="store_true", help="leave the engine loaded a while")
    if vllm:
        add_deployment_arguments(parser)
        parser.add_argument(
            "--url", action="append", help="a running server, once for each variant"
        )
        parser.add_argument(
            "--vllm-args",
            metavar="'ARGS'",
            help="more arguments for vllm serve, as one quoted word",
        )
        add_flag_arguments(parser, without=SET_BY_VARIANTS)


def engine_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `api.launch.engine_fields`, but for `engine`."""
    if args.model is not None and not args.model.strip():
        raise InputError("MODEL is empty.")
    return {
        "model": model_from(args) if "from_file" in args else args.model,
        "variants": args.variant,
        **given_among(vars(args), ForEngine),
        "tags": args.tag,
        "urls": getattr(args, "url", None) or [],
        "vllm_args": getattr(args, "vllm_args", None),
        **VllmFlags.from_mapping(vars(args)).given(),
    }
