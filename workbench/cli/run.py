"""`run`, `diagnose` and `calibrate`: comparing outputs."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._engine import add_engine_arguments, engine_options
from workbench.core.outside_text import printable
from workbench.quality.analysis.margin_choices import MARGINS

if TYPE_CHECKING:
    from workbench.api.experiment import Experiment

_GATE_EXIT_STATUS = 3


def register(commands: Commands) -> None:
    run = add_command(
        commands, "run", _run, "Compare variants token by token, and keep the result."
    )
    run.add_argument("--engine", choices=["torch", "vllm"], help="default: vllm with a GPU")
    _add_workload_arguments(run, "quick")
    add_engine_arguments(run)
    run.set_defaults(kind="quality")

    summary = "Find where an FP8 cache's error comes from, and confirm a recipe."
    diagnose = add_command(commands, "diagnose", _run, summary)
    _add_workload_arguments(diagnose, "writing")
    add_engine_arguments(diagnose, vllm=False)
    diagnose.set_defaults(kind="diagnosis", engine="torch")

    summary = "Go on with a comparison that failed or was cancelled."
    resume = add_command(commands, "resume", _resume, summary)
    resume.add_argument("job", metavar="JOB", help="its id, as `kv-workbench jobs` lists it")
    resume.add_argument("--keep-warm", action="store_true", help="leave the engine loaded a while")
    _add_gates(resume)

    summary = "Write a copy of a model with FP8 cache scales, using llm-compressor."
    calibrate = add_command(commands, "calibrate", _calibrate, summary)
    calibrate.add_argument("model", metavar="MODEL")
    calibrate.add_argument("folder", metavar="FOLDER", help="a new folder for the checkpoint")
    calibrate.add_argument("--prompts", metavar="FILE", help="default: the shipped calibration set")
    calibrate.add_argument("--granularity", choices=["tensor", "head"], default="tensor")
    calibrate.add_argument("--trust-remote-code", action="store_true")


def _add_workload_arguments(parser: argparse.ArgumentParser, default_set: str) -> None:
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument(
        "--prompts",
        metavar="FILE|SET",
        default=default_set,
        help="a file, or quick, writing, arithmetic, code, tools, english, korean, all or needles "
        f"(default: {default_set})",
    )
    prompts.add_argument("--text", action="append", help="a prompt itself, once for each")
    parser.add_argument("--field", help="the column or key of the file that holds the prompt")
    parser.add_argument("--max-tokens", type=int, default=64, metavar="N", help="default: 64")
    parser.add_argument("--top-k", type=int, default=20, metavar="K", help="logprobs kept (20)")
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--chat-template", action=switch, default=True, help="default: on")
    parser.add_argument("--thinking", action=switch, help="default: as the template has it")
    parser.add_argument("--calibration", metavar="FILE", help="prompts for scales=dataset")
    _add_gates(parser)
    margins = parser.add_argument_group("margins")
    for name, choice in MARGINS.items():
        flag = f"--margin-{name.replace('_', '-')}"
        summary = f"{choice.meaning} ({choice.default})"
        margins.add_argument(
            flag, dest=name, type=float, default=choice.default, metavar="X", help=summary
        )


def _add_gates(parser: argparse.ArgumentParser) -> None:
    gates = {
        "--fail-on-degraded": "when a variant is degraded",
        "--fail-unless-within-margin": "unless every candidate is within margin",
    }
    for flag, when in gates.items():
        parser.add_argument(flag, action="store_true", help=f"exit {_GATE_EXIT_STATUS} {when}")


def _run(args: argparse.Namespace) -> int:
    from workbench.api.launch import launch_advice, run_job
    from workbench.api.quality import experiment, quality_spec

    spec = quality_spec(
        **engine_options(args) | _prompts(args),
        kind=args.kind,
        engine=args.engine,
        max_tokens=args.max_tokens,
        top_k=args.top_k,
        chat_template=args.chat_template,
        thinking=args.thinking,
        calibration=args.calibration or (),
        margins={name: getattr(args, name) for name in MARGINS},
    )
    for advice in launch_advice(spec.model, spec.variants, spec.engine):
        print(printable(f"Note: {advice}"), file=sys.stderr)
    return _finish(experiment(run_job(spec, keep_warm=args.keep_warm)), args)


def _resume(args: argparse.Namespace) -> int:
    from workbench.api.quality import resume

    return _finish(resume(args.job, args.keep_warm), args)


def _finish(result: "Experiment", args: argparse.Namespace) -> int:
    (_print_for_programs if args.json else _print_for_people)(result)
    verdicts = {run["verdict"] for run in result.run_rows if not result.is_control(run)}
    if args.fail_unless_within_margin and not verdicts:
        print("Only the baseline ran, so there is no candidate to pass.", file=sys.stderr)
    failed = (args.fail_on_degraded and "degraded" in verdicts) or (
        args.fail_unless_within_margin and verdicts != {"within_margin"}
    )
    return _GATE_EXIT_STATUS if failed else 0


def _prompts(args: argparse.Namespace) -> dict[str, Any]:
    from workbench.api.prompts import open_prompt_file

    if args.text or not Path(args.prompts).is_file():
        return {"prompts": args.text or args.prompts}
    file = open_prompt_file(args.prompts, args.field)
    for note in file.notes:
        print(printable(note), file=sys.stderr)
    return {"prompts": file.prompts, "workload": Path(args.prompts).name}


def _print_for_programs(result: "Experiment") -> None:
    from workbench.views.quality import quality_tables as tables

    assessments = result.assess()
    answer = {
        "experiment_id": result.experiment_id,
        "variants": tables.summary_rows(result, assessments),
        "warnings": result.warnings,
    }
    if lines := tables.diagnosis_lines(result, assessments):
        answer |= {"diagnosis": lines, "commands": tables.recipe_commands(result, assessments)}
    print_json(answer)


def _print_for_people(result: "Experiment") -> None:
    from workbench.views.quality import quality_tables as tables

    assessments = result.assess()
    tasks = tables.task_table(assessments)
    paragraphs = [
        tables.headline(assessments),
        tables.verdict_table(assessments).to_string(index=False),
        *(f"{each.label}: {each.verdict.reason}" for each in assessments[1:]),
        *([] if tasks.empty else [tasks.to_string(index=False)]),
        *tables.diagnosis_lines(result, assessments),
        *tables.recipe_commands(result, assessments),
        *(f"Note: {warning}" for warning in result.warnings),
        result.scope(assessments[-1].run),
        f"Saved as {result.experiment_id}. To read it token by token: kv-workbench app",
    ]
    print("\n".join(map(printable, "\n\n".join(paragraphs).split("\n"))))


def _calibrate(args: argparse.Namespace) -> None:
    from workbench.api.quality import calibrate

    prompts = args.prompts or ()
    folder = calibrate(args.model, args.folder, prompts, args.granularity, args.trust_remote_code)
    if args.json:
        print_json({"folder": folder})
    else:
        print(f"Wrote {folder}. Pass it as MODEL, and bf16/fp8 uses its scales.")
