"""`run`, `diagnose` and `calibrate`: comparing outputs."""

import argparse
import sys
from typing import TYPE_CHECKING

from workbench.api.margin_choices import MARGINS
from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._engine import add_engine_arguments, engine_options
from workbench.cli._margins import add_margin_arguments
from workbench.core.errors import WorkbenchError
from workbench.core.options import flags, offering
from workbench.core.outside_text import printable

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
    run.add_argument(
        "--cross-check",
        action="store_true",
        help="then replay the measured tokens in the torch engine: is it the format or the kernel?",
    )
    run.add_argument(
        "--chat-completions",
        action="store_true",
        help="ask /v1/chat/completions for tool calls, which tests vLLM's own tool parser",
    )
    run.add_argument(
        "--tool-call-parser", metavar="NAME", help="the same, on launched servers with this parser"
    )
    add_engine_arguments(run)
    run.set_defaults(kind="quality")

    summary = "Find where an FP8 cache's error comes from, and confirm a recipe."
    diagnose = add_command(commands, "diagnose", _run, summary)
    _add_workload_arguments(diagnose, "writing")
    add_engine_arguments(diagnose, vllm=False)
    diagnose.set_defaults(
        kind="diagnosis",
        engine="torch",
        cross_check=False,
        chat_completions=False,
        tool_call_parser=None,
    )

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
        help="a file, or quick, writing, arithmetic, code, tools, english, korean, all, needles "
        f"or agent (default: {default_set})",
    )
    prompts.add_argument("--text", action="append", help="a prompt itself, once for each")
    parser.add_argument("--field", help="the column or key of the file that holds the prompt")
    parser.add_argument("--encoding", metavar="NAME", help="such as cp949 (default: detect it)")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="default: 64, or 192 for agent")
    parser.add_argument("--top-k", type=int, default=20, metavar="K", help="logprobs kept (20)")
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--chat-template", action=switch, default=True, help="default: on")
    parser.add_argument("--thinking", action=switch, help="default: as the template has it")
    parser.add_argument(
        "--temperature",
        type=float,
        default=0,
        metavar="T",
        help="default: 0, greedy. At 1, vLLM gives an estimate of KL and not only a bound",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="for sampling (0)")
    parser.add_argument("--samples", type=int, default=1, metavar="N", help="for each prompt (1)")
    parser.add_argument(
        "--tool-arguments",
        choices=["exact", "loose"],
        default="exact",
        help="loose overlooks case, spacing and valid additions (default: exact)",
    )
    parser.add_argument("--calibration", metavar="FILE", help="prompts for scales=dataset")
    _add_gates(parser)
    add_margin_arguments(parser, "margins", defaults=True)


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
    with offering(flags("field", "encoding")):
        result = (diagnose if args.kind == "diagnosis" else run)(
            prompts=args.text or args.prompts,
            field=args.field,
            encoding=args.encoding,
            engine=args.engine,
            max_tokens=args.max_tokens,
            top_k=args.top_k,
            chat_template=args.chat_template,
            thinking=args.thinking,
            temperature=args.temperature,
            seed=args.seed,
            samples=args.samples,
            tool_arguments=args.tool_arguments,
            chat_completions=args.chat_completions,
            tool_call_parser=args.tool_call_parser,
            calibration=args.calibration or (),
            keep_warm=args.keep_warm,
            on_note=lambda note: print(printable(note), file=sys.stderr),
            **engine_options(args),
            **{f"margin_{name}": getattr(args, f"margin_{name}") for name in MARGINS},
        )
    if not args.cross_check:
        return _finish(result, args)
    from workbench.api.cross_check import cross_check

    try:
        found = cross_check(
            result.experiment_id, keep_warm=args.keep_warm, trust_remote_code=args.trust_remote_code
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
