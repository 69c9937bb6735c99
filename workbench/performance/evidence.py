"""The published runs in data/evidence/speeds.toml."""

import tomllib
from collections import defaultdict
from typing import NamedTuple

from workbench.catalog import find_gpu
from workbench.catalog.evidence import EVIDENCE_DIR, evidence_model
from workbench.core.flags import VllmFlags
from workbench.core.load import Load
from workbench.core.releases import NEWEST, parse_version
from workbench.memory.setup import Setup
from workbench.performance.predict.comparison import plan_for
from workbench.performance.predict.fit import Run


class Source(NamedTuple):
    name: str
    doubt: str | None  # why it is neither fitted nor scored
    runs: list[Run]


def speed_sources() -> list[Source]:
    data = tomllib.loads((EVIDENCE_DIR / "speeds.toml").read_text(encoding="utf-8"))
    sources = []
    for source in data["source"]:
        runs: dict[int, list[Run]] = defaultdict(list)
        # A baseline is read before what is set against it.
        for entry in sorted(source["setup"], key=lambda entry: "against" in entry):
            setup = Setup(
                evidence_model(entry["model"]),
                find_gpu(entry["gpu"]),
                VllmFlags.from_keywords(**entry.get("flags", {})),
                parse_version(entry["vllm_version"]) if "vllm_version" in entry else NEWEST,
                entry.get("weights_gib"),
            )
            for each in entry["run"]:
                load = Load(**each["load"])
                against = _like(load, runs[entry["against"]]) if "against" in entry else None
                plan, ratio_only = plan_for(setup, load), source.get("ratios_only", False)
                run = Run(source["name"], plan, load, each["seen"], against, ratio_only)
                runs[entry["number"]].append(run)
        every_run = [run for each in runs.values() for run in each]
        sources.append(Source(source["name"], source.get("doubt"), every_run))
    return sources


def _like(load: Load, runs: list[Run]) -> Run | None:
    """The run with the same requests. Where the model chose when to stop, outputs differ."""
    sent = (load.input_len, load.concurrency, load.request_rate)
    same = (r for r in runs if (r.load.input_len, r.load.concurrency, r.load.request_rate) == sent)
    return min(same, key=lambda run: abs(run.load.output_len - load.output_len), default=None)
