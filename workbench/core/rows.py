"""A frame as plain rows."""

from typing import Any

import pandas as pd


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of plain values, with None for what is unknown."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [
        {
            str(key): value.tolist() if hasattr(value, "tolist") else value
            for key, value in row.items()
        }
        for row in rows
    ]
