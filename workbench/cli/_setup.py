"""The model, GPU and flag arguments of the commands that plan."""

import argparse
import re
import sys
from typing import TYPE_CHECKING, Any, cast

from workbench.cli._options import add_options
from workbench.core.errors import InputError
from workbench.core.fields import given_among
from workbench.core.flags import VllmFlags, add_flag_arguments
from workbench.core.load import Load
from workbench.core.outside_text import printable
from workbench.core.setup_options import ForMemory, ForSpeed

if TYPE_CHECKING:
    from workbench.api.deployments import Deployment
    from workbench.api.memory import Setup


def add_setup_arguments(
    parser: argparse.ArgumentParser, writes: bool = False, several_gpus: bool = False
) -> None:
    """`writes` is for a command that advises a change to the file. See `file_change`."""
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        metavar="MODEL",
        help="catalogue name, Hugging Face id, folder or config",
    )
    add_deployment_arguments(parser)
    if writes:
        add("--write", metavar="OUT", help="write FILE with the advised change, values intact")
    if several_gpus:
        which = "repeat it to search several (default: those with a price, else six usual ones)"
        add("--gpu", action="append", metavar="NAME", help=which)
    else:
        add("--gpu", metavar="NAME", help="such as H100 or 'RTX 4090' (default: this machine's)")
    add_options(parser, ForMemory)
    add_flag_arguments(parser)


def add_prediction_arguments(
    parser: argparse.ArgumentParser, writes: bool = False, several_gpus: bool = False
) -> None:
    """A set-up and a load."""
    add_options(parser.add_argument_group("the load"), Load)
    add_options(parser, ForSpeed)
    add_setup_arguments(parser, writes, several_gpus)


def add_deployment_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="from_file",
        metavar="FILE",
        help="take the model, release and flags from a script, YAML file, unit file or Python "
        "file that starts vLLM; the other arguments override it",
    )
    parser.add_argument("--service", metavar="NAME", help="which server, if FILE starts several")


def deployment_from(args: argparse.Namespace) -> "Deployment | None":
    """What `--from` names. It is read once, and what it leaves open is said on standard error."""
    if not args.from_file:
        if args.service:
            raise InputError("--service chooses a server of the file that --from names.")
        if getattr(args, "write", None):
            raise InputError("--write saves a change to the file that --from names.")
        return None
    if "deployment" not in args:
        from workbench.api.deployments import read_deployment

        args.deployment = read_deployment(args.from_file, args.service)
        for note in args.deployment.notes:
            if note.code != "deployment_unset":
                print(printable(f"Note: {note.text}"), file=sys.stderr)
    return cast("Deployment", args.deployment)


def model_from(args: argparse.Namespace) -> "str | Deployment":
    if deployment := deployment_from(args):
        return deployment.with_model(args.model) if args.model else deployment
    if not args.model:
        raise InputError("Name a MODEL, or a deployment file with --from FILE.")
    return str(args.model)


def file_change(args: argparse.Namespace, setup: "Setup | None") -> dict[str, Any]:
    """With `--from`, the JSON fields of the change that makes the file start this set-up.

    `diff` shows no secret. `written` is where `--write` put the whole edited file.
    """
    if not (deployment := deployment_from(args)):
        return {}
    from workbench.api.deployments import change_to, write_change

    change = change_to(deployment, setup) if setup else None
    by_hand = " ".join(note.text for note in change.notes) if change and not change.hunks else ""
    if args.write:
        if not change or change.content is None:
            cause = by_hand or "Nothing fits. Run again without --write."
            raise InputError(f"{args.write} was not written. {cause}")
        write_change(change.content, args.write, args.from_file)
    return {
        "read_from": dict(deployment.places),
        "diff": change.diff or None if change else None,
        "by_hand": by_hand or None,
        "written": args.write,
    }


def change_lines(change: dict[str, Any]) -> list[str]:
    """`file_change`'s fields for a terminal."""
    diff, written = change.get("diff"), change.get("written")
    lines = ["", "The change to your file:", *re.split(r"[\r\t]*\n", diff)[:-1]] if diff else []
    if by_hand := change.get("by_hand"):
        lines += ["", by_hand]
    if written:
        lines += ["", f"Wrote {written}." if diff else f"Wrote {written}, with no change."]
    return lines


def keywords_from(args: argparse.Namespace) -> dict[str, Any]:
    """The set-up and the load that were given, as keywords of the API."""
    values = vars(args)
    return given_among(values, Load, ForMemory, ForSpeed) | VllmFlags.from_mapping(values).given()
