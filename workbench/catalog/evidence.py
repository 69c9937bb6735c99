"""The models of the published runs in data/evidence."""

import functools
import tomllib

from workbench.catalog.architecture import Architecture, Attention, Experts, Latent, State, Tower
from workbench.catalog.model import Model
from workbench.catalog.models import catalogue_name, load_model
from workbench.catalog.quantization import Format, Quantization, Scheme
from workbench.catalog.shapes import build_model
from workbench.core.errors import InputError
from workbench.core.paths import DATA_DIR

EVIDENCE_DIR = DATA_DIR / "evidence"
_SECTIONS = {"attention": Attention, "latent": Latent, "state": State, "experts": Experts}


@functools.cache
def evidence_model(name: str) -> Model:
    """A model of data/evidence/models.toml, or else of the catalogue. The Hub is never asked."""
    facts = tomllib.loads((EVIDENCE_DIR / "models.toml").read_text(encoding="utf-8")).get(name)
    if facts is None:
        if not catalogue_name(name):
            raise InputError(f"The model {name!r} is in neither the evidence nor the catalogue.")
        return load_model(name, local_files=False)
    source = facts.pop("source")
    facts |= {key: section(**facts[key]) for key, section in _SECTIONS.items() if key in facts}
    facts["towers"] = tuple(Tower(**tower) for tower in facts.get("towers", ()))
    if stored := facts.get("quantization"):
        schemes = (Scheme(Format(*s["format"]), tuple(s["targets"])) for s in stored["schemes"])
        exempt = tuple(stored.get("keep_16_bit", ()))
        facts["quantization"] = Quantization(
            stored["method"], tuple(schemes), exempt, stored.get("kv_fp8", False)
        )
    return build_model(name, Architecture(**facts), name, source)
