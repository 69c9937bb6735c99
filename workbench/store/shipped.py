"""Tables that ship in data/. SQL sees them beside the user's own, and no store holds a copy."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from workbench.catalog.backend_table import checked_releases, table_for
from workbench.catalog.evidence_faults import known_faults
from workbench.catalog.evidence_scores import published_kl, published_scores
from workbench.core.releases import Version

NOT_STORED = "It ships with the workbench, and is not in your store."
_TYPES = {
    "VARCHAR": pa.string(),
    "VARCHAR[]": pa.list_(pa.string()),
    "INTEGER": pa.int32(),
    "INTEGER[]": pa.list_(pa.int32()),
    "DOUBLE": pa.float64(),
    "DOUBLE[]": pa.list_(pa.float64()),
    "BOOLEAN": pa.bool_(),
}


class ShippedTable(NamedTuple):
    name: str
    note: str
    rows: Callable[[], Iterable[Mapping[str, object]]]
    columns: Sequence[tuple[str, str, str]]  # the name, SQL type and note of each


@functools.cache
def tables() -> dict[str, pa.Table]:
    return {
        table.name: pa.Table.from_pylist(
            list(table.rows()), pa.schema([(name, _TYPES[kind]) for name, kind, _ in table.columns])
        )
        for table in TABLES
    }


def _fault_rows() -> Iterable[Mapping[str, object]]:
    for fault in known_faults():
        row = {k: str(v) if isinstance(v, Version) else v for k, v in vars(fault).items()}
        yield row | {"confirmed": fault.confirmed}


def _backend_rows() -> Iterable[Mapping[str, object]]:
    for release in checked_releases():
        for (cards, [attention], sizes, nope_dims, dtypes, *needs), row in table_for(
            release
        ).rows():
            either = [values[0] if len(values) == 1 else None for values in needs]
            yield {
                "release": str(release),
                "capabilities": cards,
                "attention": attention,
                "head_sizes": sizes,
                "nope_dims": nope_dims,
                "kv_dtypes": dtypes,
                **dict(zip(_NEEDS, either, strict=True)),
                "backends": row.backends,
                "by_name": row.by_name,
                "stopped": [f"{name}: {words}" for name, words in row.stopped.items()],
                "stored_as": [f"{name}: {dtype}" for name, dtype in row.stored_as.items()],
                "source": f"the code of vllm=={release}",
            }


_NEEDS = {
    "sinks": "the layer has attention sinks",
    "sliding_window": "the layer has a sliding window",
    "images": "image tokens attend in both directions",
    "non_causal": "as in a DFlash draft",
    "few_heads": "sparse attention with at most 16 query heads on a GPU",
}
TABLES = (
    ShippedTable(
        "backends",
        "The attention backends that each vLLM release accepts on NVIDIA cards. A row holds for "
        "every value in its lists, and an empty need holds either way.",
        _backend_rows,
        (
            ("release", "VARCHAR", "of vLLM"),
            ("capabilities", "DOUBLE[]", "compute capabilities"),
            ("attention", "VARCHAR", "standard, mixed (as in Gemma 4), latent or sparse"),
            ("head_sizes", "INTEGER[]", ""),
            ("nope_dims", "INTEGER[]", "the part of a latent query that has no positions, else 0"),
            ("kv_dtypes", "VARCHAR[]", "as --kv-cache-dtype takes them"),
            *((name, "BOOLEAN", note) for name, note in _NEEDS.items()),
            ("backends", "VARCHAR[]", "those that the selector passes, best first"),
            ("by_name", "VARCHAR[]", "those that it passes only when they are named"),
            ("stopped", "VARCHAR[]", "those whose constructor then refuses, with its words"),
            ("stored_as", "VARCHAR[]", "those that keep the cache in another dtype, with it"),
            ("source", "VARCHAR", ""),
        ),
    ),
    ShippedTable(
        "known_faults",
        "Other people's reports of quantization that breaks, crashes or slows a model. An empty "
        "part of a scope holds for anything.",
        _fault_rows,
        (
            ("fault_id", "VARCHAR", ""),
            ("kind", "VARCHAR", "wrong_output, crash, no_start or slow"),
            (
                "certainty",
                "VARCHAR",
                "fixed, maintainer, several_reports, single_report or inferred",
            ),
            ("confirmed", "BOOLEAN", "the certainty is one of the first three"),
            ("status", "VARCHAR", "open, closed, or inherent in the weights or the format"),
            ("symptom", "VARCHAR", ""),
            ("way_round", "VARCHAR", "beside a later release, another backend or a 16-bit cache"),
            ("families", "VARCHAR[]", "any of these values of the config's model_type"),
            ("shapes", "VARCHAR[]", "any of these, as layers x hidden size"),
            ("traits", "VARCHAR[]", "all of these facts of the config, such as dense_latent"),
            ("cards", "VARCHAR[]", "any of these names, makers or compute capabilities"),
            ("backends", "VARCHAR[]", "any of these attention backends"),
            ("caches", "VARCHAR[]", "any of these cache dtypes; * stands for any text"),
            ("settings", "VARCHAR[]", "all of these facts of the flags, such as cuda_graphs"),
            ("first_release", "VARCHAR", "of vLLM"),
            ("last_release", "VARCHAR", "the last in which it is reported"),
            ("fixed_in", "VARCHAR", ""),
            ("release_basis", "VARCHAR", "how the releases are known"),
            ("past_tokens", "INTEGER", "it shows only in a longer request"),
            ("past_reply_tokens", "INTEGER", "it shows only in a longer reply"),
            ("only_if", "VARCHAR", "a condition that no config or flag shows"),
            ("source", "VARCHAR", ""),
            ("more_sources", "VARCHAR[]", ""),
        ),
    ),
    ShippedTable(
        "published_scores",
        "Other people's task scores for a quantized model, each beside its baseline.",
        lambda: (row._asdict() for row in published_scores()),
        (
            ("model", "VARCHAR", ""),
            ("family", "VARCHAR", "its model_type, model-labelled from its name"),
            ("weights", "VARCHAR", "unchanged, fp8_checkpoint, fp8_online or fp8_unstated"),
            ("cache", "VARCHAR", "unchanged, unknown or the dtype"),
            ("checkpoint", "VARCHAR", "the prequantized one that was scored"),
            ("task", "VARCHAR", ""),
            ("context_tokens", "INTEGER", ""),
            ("long_context", "BOOLEAN", ""),
            ("baseline_score", "DOUBLE", "in points of 100"),
            ("score", "DOUBLE", "in points of 100"),
            ("engine", "VARCHAR", ""),
            ("gpu", "VARCHAR", ""),
            ("backend", "VARCHAR", ""),
            ("fault", "VARCHAR", "the fault_id of the known fault that it shows"),
            ("note", "VARCHAR", ""),
            ("transcribed", "BOOLEAN", "a model read it from a page or a chart"),
            ("study", "VARCHAR", "rows of one study count as one source"),
            ("source", "VARCHAR", ""),
        ),
    ),
    ShippedTable(
        "published_kl",
        "Other people's figures for how far a format moves a model's predictions.",
        lambda: (row._asdict() for row in published_kl()),
        (
            ("model", "VARCHAR", ""),
            ("format", "VARCHAR", "its line on Compare's scale, if it has one"),
            ("weights", "VARCHAR", ""),
            ("cache", "VARCHAR", ""),
            ("baseline", "VARCHAR", ""),
            ("mean_kl_nats", "DOUBLE", ""),
            ("text", "VARCHAR", "what it was measured on"),
            ("engine", "VARCHAR", ""),
            ("second_hand", "BOOLEAN", "the source quotes another"),
            ("doubt", "VARCHAR", "why it is left off the scale"),
            ("source", "VARCHAR", ""),
        ),
    ),
)
