"""The model, GPU and flag arguments of the commands that plan."""

import argparse
import sys
from typing import TYPE_CHECKING, cast

from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags, add_flag_arguments
from workbench.core.outside_text import printable

if TYPE_CHECKING:
    from workbench.api.deployments import Deployment
    from workbench.api.memory import Setup


def add_setup_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        metavar="MODEL",
        help="catalogue name, Hugging Face id, folder or config",
    )
    add_deployment_arguments(parser)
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


def add_deployment_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="from_file",
        metavar="FILE",
        help="take the model, release and flags from a Compose file, Kubernetes manifest, Helm "
        "values, vLLM config, Python file or script; the other arguments override it",
    )
    parser.add_argument("--service", metavar="NAME", help="which server, if FILE starts several")


def deployment_from(args: argparse.Namespace) -> "Deployment | None":
    """What `--from` names. It is read once, and what it leaves open is said on standard error."""
    if not args.from_file:
        if args.service:
            raise InputError("--service chooses a server of the file that --from names.")
        return None
    if "deployment" not in args:
        from workbench.api.deployments import read_deployment

        args.deployment = read_deployment(args.from_file, args.service)
        for note in args.deployment.notes:
            if note.code != "deployment_unset":
                print(printable(f"Note: {note.text}"), file=sys.stderr)
        if others := ", ".join(args.deployment.other_flags):
            print(
                printable(f"Note: Add these back to a printed command: {others}."), file=sys.stderr
            )
    return cast("Deployment", args.deployment)


def model_from(args: argparse.Namespace) -> "str | Deployment":
    if deployment := deployment_from(args):
        return deployment.with_model(args.model) if args.model else deployment
    if not args.model:
        raise InputError("Name a MODEL, or a deployment file with --from FILE.")
    return str(args.model)


def change_from(args: argparse.Namespace, setup: "Setup | None") -> str | None:
    """With `--from`, the diff that makes the file start this set-up."""
    if not (deployment := deployment_from(args)) or not setup:
        return None
    from workbench.api.deployments import change_to

    return change_to(deployment, setup) or None


def setup_from(args: argparse.Namespace) -> "Setup":
    from workbench.api.memory import make_setup

    return make_setup(
        model_from(args),
        args.gpu,
        gpu_memory_gib=args.gpu_memory_gib,
        vllm_version=args.vllm_version,
        weights_gib=args.weights_gib,
        measured_overhead=args.measured_overhead,
        **VllmFlags.from_mapping(vars(args)).options(),
    )
