"""What tells the runs of one experiment apart, and which of them only repeat the baseline."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

from workbench import catalog
from workbench.core.dtypes import find_dtype
from workbench.core.model_id import checkpoint_that_ran
from workbench.core.rows import ExperimentRow, RunRow
from workbench.core.variants import Variant, parse_variants
from workbench.memory.variant_bytes import cache_bytes_per_token


@dataclass(frozen=True)
class Arms:
    info: ExperimentRow
    runs: list[RunRow]
    # Of attached servers, one for each run.
    urls: list[str]
    # The request's model. The experiment's own is whichever its baseline turned out to run.
    asked_for: str | None = None

    def variant_of(self, run: RunRow) -> Variant:
        """As it ran beside this baseline, whose 16-bit dtype it shares."""
        variant = parse_variants([self.runs[0]["variant"], run["variant"]])[1]
        return replace(variant, model=None) if variant.model == self.asked_for else variant

    def as_ran(self, run: RunRow) -> Variant:
        """Its precision alone, with the cache and the scales that the engine reported."""
        variant = self.variant_of(run).changed(model=None, backend=None, args=None, url=None)
        if run["scale_source"] == "checkpoint":
            variant = variant.changed(scales=None, granularity="tensor")
        resolved = find_dtype(run["resolved_kv_dtype"])
        return variant.changed(kv=resolved.short) if resolved else variant

    def is_control(self, run: RunRow) -> bool:
        """Another server is a candidate, whatever it is declared as."""
        same_server = not self.urls or self.urls[run["position"]] == self.urls[0]
        return same_server and self.variant_of(run) == self.variant_of(self.runs[0])

    def identity(self, run: RunRow) -> tuple[str, str]:
        """The checkpoint that it ran, and the engine with its release."""
        release = run["engine_version"] or "of an unknown release"
        engine = f"vLLM {release}" if self.info["engine"] == "vllm" else release
        shared = self.asked_for if self.variant_of(self.runs[0]).model else None
        asked_for = self.variant_of(run).model or shared or self.info["model"]
        return checkpoint_that_ran(asked_for, run["served_model"]), engine

    def cache_bytes(self, run: RunRow) -> int | None:
        """For one token. A run that did not store it is sized from the catalogue, if it can be."""
        if stored := run.get("cache_bytes_per_token"):
            return int(stored)
        name = catalog.catalogue_name(self.identity(run)[0])
        model = catalog.load_model(name, local_files=False) if name else None
        return cache_bytes_per_token(model, self.as_ran(run)) if model else None

    @cached_property
    def names(self) -> dict[str, str]:
        """By run id: the label, or the variant with whichever of its model and release differ."""
        marks = [self.identity(run) for run in self.runs]
        differing = [len(set(values)) > 1 for values in zip(*marks, strict=True)]
        parts = [
            (each.label,) if each.label else (each.short_name, *compress(mark, differing))
            for each, mark in zip(map(self.variant_of, self.runs), marks, strict=True)
        ]
        uses, names = Counter(parts), {}
        for run, own in zip(self.runs, parts, strict=True):
            variant, *tags = own
            if uses[own] > 1 and not self.is_control(run):
                tags.append(f"run {run['position'] + 1}")
            names[run["run_id"]] = f"{variant} ({', '.join(tags)})" if tags else variant
        return names
