"""The schema as documentation. `python -m workbench.store.reference` prints docs/schema.md."""

import functools
from dataclasses import dataclass

from workbench.store import schema, shipped


@dataclass(frozen=True)
class TableReference:
    note: str
    # The name, type and note of each column.
    columns: list[tuple[str, str, str]]


@functools.cache
def tables() -> dict[str, TableReference]:
    notes = schema.notes()
    with schema.in_memory() as connection:
        stored = {
            table: TableReference(
                notes.get((table, None), ""),
                [
                    (name, kind + " NOT NULL" * (nullable == "NO"), notes.get((table, name), ""))
                    for name, kind, nullable, *_ in connection.sql(f"DESCRIBE {table}").fetchall()
                ],
            )
            for table in sorted(schema.layouts(), key=lambda name: name not in _FIRST)
        }
    return stored | {
        table.name: TableReference(f"{table.note} {shipped.NOT_STORED}", list(table.columns))
        for table in shipped.TABLES
    }


_FIRST = ("experiments", "runs", "prompts", "outputs", "tokens")


def markdown() -> str:
    lines = [
        "# Schema",
        "",
        f"Version {schema.VERSION}. Generated from `workbench/store/schema/` by "
        "`uv run python -m workbench.store.reference > docs/schema.md`; a test fails when it is "
        "stale. A column's name ends in its unit, a share runs from 0 to 1, and NULL means "
        "unknown. [Results](results.md) explains how to query these tables.",
    ]
    for name, table in tables().items():
        lines += [
            "",
            f"## {name}",
            "",
            table.note,
            "",
            "| Column | Type | Notes |",
            "|---|---|---|",
        ]
        lines += [f"| `{column}` | {kind} | {note} |" for column, kind, note in table.columns]
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown())
