"""`kv-workbench sql`: a query over the results."""

import argparse
import sys

from workbench.cli._common import Commands, add_command, print_json
from workbench.cli._terminal import print_table


def register(commands: Commands) -> None:
    parser = add_command(commands, "sql", query, "Query the results, read-only.")
    parser.add_argument("query", metavar="QUERY", help="DuckDB SQL, or a saved query's name")
    parser.add_argument("--max-rows", type=int, metavar="N", help="default: 10000")
    parser.add_argument("--timeout-s", type=float, metavar="S", help="default: 10")
    parser.add_argument("--demo", action="store_true", help="query the shipped experiment")
    parser.add_argument("--csv", metavar="FILE", help="write the rows for a spreadsheet")
    parser.add_argument("--parquet", metavar="FILE", help="write the rows exactly")


def query(args: argparse.Namespace) -> None:
    from workbench.api import queries
    from workbench.core.files import write_file
    from workbench.views.spreadsheet import to_csv, to_parquet

    limits = {
        key: value for key in ("max_rows", "timeout_s") if (value := vars(args)[key]) is not None
    }
    answer = queries.answer(queries.named_or_sql(args.query), demo=args.demo, **limits)
    if answer.truncated:
        print(f"{answer.truncation_note} Raise --max-rows.", file=sys.stderr)
    for path, encode in ((args.csv, to_csv), (args.parquet, to_parquet)):
        if path:
            write_file(path, encode(answer.table))
            print(f"Wrote {len(answer.table):,} rows to {path}.", file=sys.stderr)
    if args.json:
        print_json(answer.table.to_pylist())
    elif not (args.csv or args.parquet):
        print_table(answer.table.column_names, (row.values() for row in answer.table.to_pylist()))
