"""`kv-workbench import` and `export`."""

import argparse

from workbench.cli._common import Commands, add_command, print_json
from workbench.core.options import flags, offering
from workbench.core.outside_text import printable

EXPERIMENT_HELP = "an experiment's id, latest or demo"


def register(commands: Commands) -> None:
    summary = "Keep an export, a vLLM start-up log or a benchmark result."
    parser = add_command(commands, "import", import_, summary)
    parser.add_argument("file", metavar="FILE", help="its kind is detected")
    parser.add_argument("--encoding", metavar="NAME", help="such as cp949 (default: detect it)")
    labels = parser.add_argument_group("what a log or a benchmark result may not record")
    labels.add_argument("--gpu", metavar="NAME", help="the card that it ran on")
    labels.add_argument("--gpu-memory-gib", type=float, metavar="G", help="of a log's unlisted GPU")
    labels.add_argument("--gpu-count", metavar="N", help="behind the server (default: assume 1)")
    labels.add_argument("--variant", metavar="V", help="such as bf16/fp8")
    labels.add_argument("--model", help="the checkpoint, where its own name cannot be found")
    labels.add_argument("--vllm-version", metavar="V", help="the release that it ran on")

    summary = "Write an experiment, a chat or an inspection to one file."
    parser = add_command(commands, "export", export, summary)
    parser.add_argument("experiment", metavar="ID", help="its id, latest or demo")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: ID.kvwb")


def import_(args: argparse.Namespace) -> None:
    from workbench.api.files import import_file

    keys = ("gpu", "gpu_memory_gib", "gpu_count", "variant", "model", "vllm_version")
    labels = {key: vars(args)[key] for key in keys}
    with offering(flags("encoding", *keys)):
        imported = import_file(args.file, encoding=args.encoding, **labels)
    if args.json:
        print_json(imported)
    else:
        print(*map(printable, "\n".join(imported.lines).splitlines()), sep="\n")
        if startup_id := imported.get("startup_id"):
            way = f"kv-workbench startups --correct {startup_id} --gpu NAME"
            print(f"It is stored. To {'change' if imported['gpu'] else 'give'} its GPU: {way}")


def export(args: argparse.Namespace) -> None:
    from workbench.api.files import export_experiment

    _announce(args, export_experiment(args.experiment, args.output))


def _announce(args: argparse.Namespace, path: object) -> None:
    if args.json:
        print_json({"path": str(path)})
    else:
        print(f"Wrote {path}")
