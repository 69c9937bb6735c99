"""A first chart of whatever a query returned."""

import pandas as pd
import plotly.graph_objects as go

from workbench.views.theme import ORIGIN_DASH, figure, literal, variant_colour

KINDS = ("Points", "Bars", "Lines")
MOST_SERIES = 12
MOST_ROWS = 2000


def number_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes("number", exclude="timedelta").columns)


def quick_chart(frame: pd.DataFrame, x: str, y: str, series: str | None, kind: str) -> go.Figure:
    """The first `MOST_ROWS` rows. Figures of different origin never share a series."""
    frame = frame.head(MOST_ROWS)
    continuous = x in number_columns(frame) or pd.api.types.is_datetime64_any_dtype(frame[x])
    xs = frame[x] if continuous else frame[x].map(lambda value: literal(_visible(value)))
    names = frame[series].map(str) if series else pd.Series(y, frame.index)
    names = names.where(names.isin(names.unique()[:MOST_SERIES]), "others")
    origins = frame["origin"].map(str) if "origin" in frame else pd.Series("", frame.index)
    origins = origins.where(origins.isin(list(ORIGIN_DASH)), "")
    traces = []
    for (name, origin), rows in frame.groupby([names, origins], sort=False):
        if kind == "Lines" and continuous:
            rows = rows.sort_values(x)
        points = {"x": xs[rows.index], "y": rows[y], "marker_color": variant_colour(str(name))}
        points["name"] = literal(f"{name} ({origin})" if origin else str(name))
        mode = "markers" if kind == "Points" else "lines+markers"
        traces.append(go.Bar(points) if kind == "Bars" else go.Scatter(points, mode=mode))
    chart = figure(traces, literal(x), literal(y), showlegend=True)
    if continuous:
        return chart
    # Labels are cut on the axis only: cut in the data, two long ones would become one.
    labels = dict(zip(xs, frame[x].map(_visible), strict=True))
    short = {key: literal(text[:24] + "…") for key, text in labels.items() if len(text) > 25}
    return chart.update_xaxes(type="category", categoryarray=list(labels), labelalias=short)


def _visible(value: object) -> str:
    text = str(value).replace("\n", "↵")
    return text if text.strip() else "␣" * len(text) or "(empty)"
