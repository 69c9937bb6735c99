"""`run`, `diagnose` and `calibrate`: comparing outputs."""

import argparse
import sys
from functools import partial
from typing import TYPE_CHECKING

from workbench.cli._common import Commands, add_command, print_json, print_note
from workbench.cli._engine import add_engine_arguments, engine_options
from workbench.cli._options import add_options
from workbench.core.errors import WorkbenchError
from workbench.core.fields import given_among
from workbench.core.options import flags, offering
from workbench.core.outside_text import printable
from workbench.core.run_options import (
    ForKernels,
    ForMargins,
    ForOutputs,
)

if TYPE_CHECKING:
    from workbench.api.cross_check import CrossCheck
    from workbench.api.experiment import Experiment

_GATE_EXIT_STATUS = 3


def register(commands: Commands) -> None:
    run = add_command(
        commands, "run", _run, "Compare variants token by token, and keep the result."
    )
    run.add_argument("--engine", choices=["torch", "vllm"], help="default: vllm with a GPU")
    _add_workload_arguments(run, "quick")
    add_options(run, ForKernels)
    add_engine_arguments(run)
    run.set_defaults(kind="quality")

    summary = "Find where an FP8 cache's error comes from, and confirm a recipe."
    diagnose = add_command(commands, "diagnose", _run, summary)
    _add_workload_arguments(diagnose, "writing")
    add_engine_arguments(diagnose, vllm=False)
    diagnose.set_defaults(kind="diagnosis", cross_check=False)

    summary = "Go on with a comparison that failed or was cancelled."
    resume = add_command(commands, "resume", _resume, summary)
    resume.add_argument("job", metavar="JOB", help="its id, as `kv-workbench jobs` lists it")
    resume.add_argument("--keep-warm", action="store_true", help="leave the engine loaded a while")
    _add_gates(resume)

    summary = "Write a copy of a model with FP8 cache scales, using llm-compressor."
    calibrate = add_command(commands, "calibrate", _calibrate, summary)
    calibrate.add_argument("model", metavar="MODEL", help="a Hugging Face id or folder")
    calibrate.add_argument("folder", metavar="FOLDER", help="a new folder for the checkpoint")
    calibrate.add_argument("--prompts", metavar="FILE", help="default: the shipped calibration set")
    calibrate.add_argument(
        "--granularity",
        choices=["tensor", "head"],
        default="tensor",
        help="one scale for each (default: tensor)",
    )
    calibrate.add_argument(
        "--trust-remote-code", action="store_true", help="run the model's own code"
    )


def _add_workload_arguments(parser: argparse.ArgumentParser, default_set: str) -> None:
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument(
        "--prompts",
        metavar="FILE|SET",
        default=default_set,
        help="a file, or quick, writing, arithmetic, code, tools, english, korean, all, needles "
        f"or agent (default: {default_set})",
    )
    prompts.add_argument("--text", action="append", help="a prompt itself, once for each")
    add_options(parser, ForOutputs)
    parser.add_argument("--calibration", metavar="FILE", help="prompts for scales=dataset")
    _add_gates(parser)
    add_options(parser.add_argument_group("margins"), ForMargins)


def _add_gates(parser: argparse.ArgumentParser) -> None:
    gates = {
        "--fail-on-degraded": "when a variant is degraded",
        "--fail-unless-within-margin": "unless every candidate is within margin",
    }
    for flag, when in gates.items():
        parser.add_argument(flag, action="store_true", help=f"exit {_GATE_EXIT_STATUS} {when}")


def _run(args: argparse.Namespace) -> int:
    from workbench.api.launch import engine_fields
    from workbench.api.quality import diagnose, require_measured, run

    if args.cross_check:
        require_measured(engine_fields(engine=args.engine, **engine_options(args))["engine"])
    options = given_among(vars(args), ForOutputs, ForKernels, ForMargins) | engine_options(args)
    # It is run below, so that its findings are printed with the comparison.
    options.pop("cross_check", None)
    compare = diagnose if args.kind == "diagnosis" else partial(run, engine=args.engine)
    with offering(flags("field", "encoding")):
        result = compare(
            prompts=args.text or args.prompts,
            calibration=args.calibration or (),
            keep_warm=args.keep_warm,
            on_note=print_note,
            **options,
        )
    if not args.cross_check:
        return _finish(result, args)
    from workbench.api.cross_check import cross_check

    try:
        found = cross_check(
            result.experiment_id,
            keep_warm=args.keep_warm,
            trust_remote_code=bool(args.trust_remote_code),
        )
    except WorkbenchError:
        # The comparison is done, and is still worth reading.
        _finish(result, args)
        raise
    return _finish(result, args, found)


def _resume(args: argparse.Namespace) -> int:
    from workbench.api.quality import resume

    return _finish(resume(args.job, args.keep_warm), args)


def _finish(
    result: "Experiment", args: argparse.Namespace, found: "CrossCheck | None" = None
) -> int:
    from workbench.views.quality.quality_text import comparison_text

    if args.json:
        print_json({**result.to_dict(), **({"cross_check": found.to_dict()} if found else {})})
    else:
        text = comparison_text(result) + (f"\n\n{found!r}" if found else "")
        print("\n".join(map(printable, text.split("\n"))))
    if args.fail_unless_within_margin and not result.candidates:
        print("Only the baseline ran, so there is no candidate to pass.", file=sys.stderr)
    passes = result.passes(
        fail_on_degraded=args.fail_on_degraded,
        fail_unless_within_margin=args.fail_unless_within_margin,
    )
    return 0 if passes else _GATE_EXIT_STATUS


def _calibrate(args: argparse.Namespace) -> None:
    from workbench.api.quality import calibrate

    prompts = args.prompts or ()
    folder = calibrate(args.model, args.folder, prompts, args.granularity, args.trust_remote_code)
    if args.json:
        print_json({"folder": folder})
    else:
        print(f"Wrote {folder}. Pass it as MODEL, and bf16/fp8 uses its scales.")
