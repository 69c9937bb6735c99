"""The published start-ups in data/evidence, and the models of all published runs."""

import functools
import tomllib
from typing import NamedTuple

from workbench.catalog.gpus import Gpu, find_gpu
from workbench.catalog.model import Model
from workbench.catalog.models import catalogue_name, load_model, model_from_facts
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.paths import DATA_DIR
from workbench.core.releases import Version, parse_version

EVIDENCE_DIR = DATA_DIR / "evidence"


class PublishedStartup(NamedTuple):
    """A server that someone else started, and what it logged. startups.toml explains the fields."""

    name: str
    source: str
    address: str
    model: Model
    stand_in: bool
    gpu: Gpu
    version: Version
    flags: VllmFlags
    weights_gib: float | None = None
    activation_gib: float = 0
    non_torch_gib: float = 0
    kv_pool_gib: float = 0
    max_concurrency: float = 0


def published_startups() -> list[PublishedStartup]:
    sources = tomllib.loads((EVIDENCE_DIR / "startups.toml").read_text(encoding="utf-8"))
    return [
        PublishedStartup(
            name=name,
            source=source,
            address=facts["address"],
            model=evidence_model(facts["model"]),
            stand_in="checkpoint" in facts,
            gpu=find_gpu(facts["gpu"], facts.get("gpu_memory_gib")),
            version=parse_version(facts["vllm"]),
            flags=VllmFlags.from_keywords(**facts["flags"]),
            **facts["logged"],
        )
        for source, startups in sources.items()
        for name, facts in startups.items()
    ]


@functools.cache
def evidence_model(name: str) -> Model:
    """A model of data/evidence/models.toml, or else of the catalogue. The Hub is never asked."""
    facts = tomllib.loads((EVIDENCE_DIR / "models.toml").read_text(encoding="utf-8")).get(name)
    if facts is None:
        if not catalogue_name(name):
            raise InputError(f"The model {name!r} is in neither the evidence nor the catalogue.")
        return load_model(name, local_files=False)
    return model_from_facts(name, facts)
