"""Files in and out: exported experiments, start-up logs and benchmark results."""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict, Unpack, get_args

import pyarrow as pa

from workbench import store
from workbench.api.results import find_experiment
from workbench.core import text
from workbench.core.errors import InputError
from workbench.core.files import write_file
from workbench.core.options import OptionError, keywords, offering, worded_for
from workbench.core.origin import Origin
from workbench.core.rows import VerdictName, as_frame
from workbench.core.variants import parse_variant
from workbench.store import archive, database, reads, schema
from workbench.store.demo import DEMO_ID


class Imported(dict[str, Any]):
    """What a file held. `kind` is experiment, chat, inspection, log or benchmark."""

    def __init__(self, facts: Mapping[str, object], lines: list[str]) -> None:
        super().__init__(facts)
        self.lines = lines


class Labels(TypedDict, total=False):
    """What a log or a benchmark result may not record."""

    gpu: str | None
    gpu_count: int | str | None
    variant: str | None
    model: str | None
    vllm_version: str | None


def import_file(
    path: str | Path,
    *,
    gpu: str | None = None,
    gpu_memory_gib: float | None = None,
    gpu_count: int | str | None = None,
    variant: str | None = None,
    model: str | None = None,
    vllm_version: str | None = None,
    encoding: str | None = None,
) -> Imported:
    """Keep an export, a vLLM start-up log or a benchmark result, once.

    The keywords give what the file does not record. A log rarely names its `gpu`, and a benchmark
    result seldom has its `gpu`, `gpu_count` or `variant` (such as `bf16/fp8`). `gpu_memory_gib`
    describes a log's card that is not in the catalogue. `encoding` names a text's encoding,
    where the one that is detected is wrong.
    """
    labels = Labels(
        gpu=gpu, gpu_count=gpu_count, variant=variant, model=model, vllm_version=vllm_version
    )
    with offering(keywords("encoding", "gpu_memory_gib", *labels)):
        imported = import_bytes(
            text.read_bytes(path, _limit_bytes(path)),
            Path(path).name,
            encoding,
            gpu_memory_gib,
            **labels,
        )
    pa.default_memory_pool().release_unused()
    database.take_in_spool()
    return imported


def import_bytes(
    data: bytes,
    name: str,
    encoding: str | None = None,
    gpu_memory_gib: float | None = None,
    **labels: Unpack[Labels],
) -> Imported:
    if archive.is_archive(data):
        return _import_export(data, name)
    content = text.decoded(data, name, lossy=True, encoding=encoding)
    imported = _import_text(content.text, name, labels, gpu_memory_gib)
    return Imported(imported | {"encoding": content.encoding}, [*imported.lines, *content.notes])


def takes_labels(data: bytes) -> bool:
    """An exported experiment records everything, and is not text."""
    return not archive.is_archive(data)


def _import_text(content: str, name: str, labels: Labels, gpu_memory_gib: float | None) -> Imported:
    from workbench.api.benchmarks import import_benchmark
    from workbench.api.startups import import_log
    from workbench.memory.logs.startup_log import read_log
    from workbench.performance.benchmark_file import looks_like_benchmark
    from workbench.views.memory.plan_text import startup_lines

    # `vllm bench throughput` prints the engine's start-up before its result.
    startup = read_log(content)
    remarks = []
    if looks_like_benchmark(content):
        try:
            result = import_benchmark(content, name, **labels)
        except OptionError as problem:
            if startup.kv_tokens is None:
                raise
            remarks = [f"It also holds a benchmark result. {problem}"]
        else:
            return Imported(dataclasses.asdict(result) | {"stored": result.stored}, [str(result)])
    if not startup.is_empty:
        facts = import_log(
            content,
            name,
            labels.get("gpu"),
            labels.get("model"),
            labels.get("vllm_version"),
            gpu_memory_gib,
        )
        return Imported(facts, [*startup_lines(facts), *remarks])
    if elsewhere := _read_elsewhere(content, name):
        raise InputError(elsewhere)
    if name.lower().endswith(".json"):
        # Its own error says more than the one below.
        text.parse_json(content, name)
    raise InputError(
        f"{name} is not an exported experiment, a vLLM start-up log, or a result of `vllm bench "
        "serve`, `vllm bench throughput`, guidellm or aiperf. To use a file of prompts, start "
        "a run with it."
    )


def _read_elsewhere(content: str, name: str) -> str | None:
    """Where to take a file that another part of the workbench reads."""
    from workbench.api.deployments import read_deployments
    from workbench.api.inspection import traffic_in

    with suppress(InputError):
        kind = "log lines of statistics" if traffic_in(content, name).from_log else "/metrics"
        way = worded_for(
            shell="run `kv-workbench inspect FILE`",
            python="call `workbench.inspect(path)`",
            page="open it on the Inspect page",
        )
        return (
            f"{name} holds a running server's {kind}, so there is nothing to import. "
            f"To see what limits that server, {way}."
        )
    with suppress(InputError):
        if any(each.model or each.flags.given() for each in read_deployments(content, name)):
            way = worded_for(
                shell="give it to `plan`, `speed`, `recommend` or `size` with `--from FILE`",
                python="call `workbench.plan(workbench.read_deployment(path), gpu)`",
                page="paste it into the box on the Memory page",
            )
            return (
                f"{name} starts a vLLM server, and holds no results to import. "
                f"To plan that server, {way}."
            )
    return None


def export_experiment(experiment_id: str, path: str | Path | None = None) -> Path:
    """Write an experiment, a chat or an inspection to one file, which `import_file` reads.

    `experiment_id` is the id of any of them, or `latest` for the newest experiment. Without a
    `path`, the file is named for that id.
    """
    if experiment_id == "latest":
        experiment_id = find_experiment(experiment_id)["experiment_id"]
    data = export_bytes(experiment_id)
    return write_file(path or export_name(experiment_id), data)


def export_name(experiment_id: str) -> str:
    return f"{experiment_id}{archive.SUFFIX}"


def export_bytes(experiment_id: str) -> bytes:
    return reads.exported(experiment_id)


def _limit_bytes(path: str | Path) -> int:
    """An export may be larger than a text. A pipe can be read only once, so is not looked into."""
    file = Path(path).expanduser()
    if os.path.isfile(file) and os.access(file, os.R_OK):  # noqa: PTH113 - this one never raises
        with file.open("rb") as opened:
            if archive.is_archive(opened.read(100)):
                return archive.MAX_FILE_BYTES
    return text.MAX_FILE_BYTES


def _import_export(data: bytes, name: str) -> Imported:
    owner_id, tables = archive.unpack(data, name)
    kind, _ = schema.OWNERS[owner := archive.owner_in(tables)]
    # Under any owner, since a deletion goes by the id alone.
    known = owner_id == DEMO_ID or reads.owner_of(owner_id)
    try:
        remarks = [] if known else _CHECKS[kind](owner_id, tables)
    # Rows of the right types can still make no sense. Whatever trips here, the file is the cause.
    except Exception as problem:
        raise InputError(
            f"{name} cannot be imported, as its rows do not agree: {problem}"
        ) from None
    stored = not known and store.save(f"import-{owner_id}", tables, take_in=False)
    facts = {"kind": kind, owner: owner_id, "stored": stored}
    if kind == "experiment":
        facts |= {"model": tables["experiments"]["model"][0].as_py(), "runs": len(tables["runs"])}
    outcome = "was imported" if stored else "is here already, so nothing was changed"
    return Imported(facts, [f"{kind.capitalize()} {owner_id} {outcome}.", *remarks])


def _check_experiment(experiment_id: str, tables: dict[str, pa.Table]) -> list[str]:
    from workbench.api.experiment import Experiment

    [info], runs = tables["experiments"].to_pylist(), tables["runs"].to_pylist()
    for row in [info, *runs]:
        if row["origin"] not in get_args(Origin):
            raise ValueError(f"the origin {row['origin']!r} is not known")
    for run in runs:
        if run["verdict"] not in (None, *get_args(VerdictName)):
            raise ValueError(f"the verdict {run['verdict']!r} is not known")
        if not run["run_id"].startswith(f"{experiment_id}-"):
            raise ValueError(f"run {run['run_id']!r} belongs to another experiment")
    for variant in [*info["variants"], *(run["variant"] for run in runs)]:
        parse_variant(variant)
    if info["kind"] == "speed":
        if "speed_points" not in tables:
            raise ValueError("it has no speed results")
        return []
    rows = {table: layout.empty_table() for table, layout in schema.layouts().items()} | tables
    names = ("runs", "prompts", "outputs", "vocabulary", "decoded_tokens")
    frames = {each: as_frame(rows[each]) for each in names}
    result = Experiment(info, tokens=rows["tokens"], **frames)
    result.assess()
    result.token_view()
    return []


def _check_chat(conversation_id: str, tables: dict[str, pa.Table]) -> list[str]:
    from workbench.api.chat_turn import Turn
    from workbench.quality.live.imported import checked_chat, drop_what_is_not_trusted

    remarks = drop_what_is_not_trusted(tables)
    for turn in checked_chat(conversation_id, tables).turns:
        shown = Turn(*turn)
        shown.hidden = False
        shown.view_data()
    return remarks


def _check_inspection(inspection_id: str, tables: dict[str, pa.Table]) -> list[str]:
    from workbench.api.inspection import inspection_of
    from workbench.api.snapshots import traffic_of

    inspection_of(*traffic_of(as_frame(tables["server_snapshots"])))
    return []


_CHECKS = {"experiment": _check_experiment, "chat": _check_chat, "inspection": _check_inspection}
