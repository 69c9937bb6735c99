"""`kv-workbench results`, `label`, `delete` and `compare`."""

import argparse
import sys

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._options import add_options
from workbench.cli._terminal import print_table
from workbench.core.errors import InputError
from workbench.core.outside_text import printable
from workbench.core.run_options import (
    ForMargins,
)

_GATE_EXIT_STATUS = 3
_REFUSED_EXIT_STATUS = 2
# An experiment's verdict is that of its worst variant.
_VERDICTS = {
    "within_margin": "all pass",
    "degraded": "a variant fails",
    "inconclusive": "undecided",
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "results", list_results, "List experiments, newest first.")
    parser.add_argument("words", nargs="*", metavar="WORD", help="keep those with all of these")
    parser.add_argument("--tag", action="append", default=[], help="keep those with this tag")

    parser = add_command(commands, "label", label, "Name, tag or annotate an experiment.", False)
    parser.add_argument("experiment", metavar="EXPERIMENT", help="an id, or latest")
    parser.add_argument("--name", help="what to call it")
    parser.add_argument("--tag", action="append", help="once for each; they replace the old ones")
    parser.add_argument("--note", help="any text to keep with it")

    parser = add_command(commands, "delete", delete, "Delete an experiment for good.", False)
    parser.add_argument("experiment", metavar="EXPERIMENT", help="an id, or latest")
    parser.add_argument("--yes", action="store_true", help="do not ask first")

    parser = add_command(commands, "compare", compare, "Compare two runs of any experiments.")
    parser.add_argument("runs", nargs=2, metavar="RUN", help="EXPERIMENT-N, with 0 the baseline")
    gates = {
        "--fail-on-degraded": "when the second is degraded against the first, or has no verdict",
        "--fail-unless-within-margin": "unless the second is within margin of the first",
    }
    for flag, when in gates.items():
        parser.add_argument(flag, action="store_true", help=f"exit {_GATE_EXIT_STATUS} {when}")
    parser.add_argument(
        "--fail-on-slower",
        metavar="P",
        help=f"exit {_GATE_EXIT_STATUS} when the second is more than P worse in throughput, TTFT "
        "or TPOT, and beyond noise; P is 10%% or 0.1",
    )
    add_options(
        parser.add_argument_group("margins (default: those of the second run's launch)"),
        ForMargins,
        defaults=False,
    )


def list_results(args: argparse.Namespace) -> None:
    from workbench.api.results import list_experiments, listed_rows, title

    rows = listed_rows(list_experiments(search=" ".join(args.words), tags=args.tag))
    if args.json:
        print_json(rows)
    elif not rows:
        print("No experiments found. Make one with `kv-workbench run`, or see `report demo`.")
    else:
        cells = (
            [
                *(row["experiment_id"], f"{row['created_at']:%Y-%m-%d %H:%M} UTC", row["origin"]),
                *(_VERDICTS.get(row["verdict"] or "", ""), title(row), ", ".join(row["tags"])),
            ]
            for row in rows
        )
        print_table(["experiment_id", "created_at", "origin", "verdict", "name", "tags"], cells)


def label(args: argparse.Namespace) -> None:
    from workbench.api.results import label_experiment

    if (args.name, args.tag, args.note) == (None, None, None):
        raise InputError("Give --name, --tag or --note.")
    label_experiment(args.experiment, args.name, args.tag, args.note)


def delete(args: argparse.Namespace) -> None:
    from workbench.api.results import delete_experiment, find_experiment, title

    row = find_experiment(args.experiment)
    named = f"{row['experiment_id']} ({printable(title(row))})"
    if not args.yes and not (
        sys.stdin.isatty() and input(f"Delete {named}? [y/N] ").lower() == "y"
    ):
        raise InputError(f"Nothing was deleted. Add --yes to delete {named} without a question.")
    delete_experiment(row["experiment_id"])
    print(f"Deleted {named}.")


def compare(args: argparse.Namespace) -> int:
    from workbench.api.run_pairs import compare_runs, margins_among
    from workbench.core.rows import records

    pair = compare_runs(*args.runs, margins=margins_among(vars(args)))
    gate = None if args.fail_on_slower is None else pair.speed_gate(args.fail_on_slower)
    tables = {"figures": pair.figures, "differences": pair.differences}
    if args.json:
        facts = {"comparable": pair.comparable, "summary": pair.summary, "cautions": pair.cautions}
        judged = {"verdict": pair.verdict, "reason": pair.judged and pair.judged.reason}
        gated = {"speed_gate": gate.to_dict()} if gate else {}
        print_json(facts | judged | gated | {name: records(t) for name, t in tables.items()})
    else:
        lines = filter(
            None, [repr(gate) if gate else None, pair.verdict_text, pair.summary, *pair.cautions]
        )
        print(*map(printable, lines), sep="\n")
        if pair.judged:
            print(f"\nThe statistics: {printable(pair.judged.reason)}")
        for table in filter(len, tables.values()):
            print()
            print_table(list(table.columns), (row.values() for row in records(table)))
    passes = pair.passes(
        fail_on_degraded=args.fail_on_degraded,
        fail_unless_within_margin=args.fail_unless_within_margin,
    )
    if not passes and pair.verdict is None:
        print("These runs have no verdict on outputs, so they pass no gate.", file=sys.stderr)
    if gate and gate.refusal:
        print("These runs cannot be gated on speed, so they do not pass.", file=sys.stderr)
        return _REFUSED_EXIT_STATUS
    return 0 if passes and (not gate or gate.passes) else _GATE_EXIT_STATUS
