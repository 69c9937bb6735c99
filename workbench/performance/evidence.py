"""The published runs in data/evidence/speeds.toml."""

import tomllib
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
        runs: dict[tuple[int, Load], Run] = {}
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
                runs[entry["number"], load] = Run(
                    source["name"],
                    plan_for(setup, load),
                    load,
                    each["seen"],
                    runs.get((entry.get("against"), load)),
                    source.get("ratios_only", False),
                )
        sources.append(Source(source["name"], source.get("doubt"), list(runs.values())))
    return sources
