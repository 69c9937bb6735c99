"""What tells the runs of one experiment apart, and which of them only repeat the baseline."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from workbench.core.model_id import model_that_ran
from workbench.core.rows import ExperimentRow, RunRow
from workbench.core.variants import Variant, parse_variants


@dataclass(frozen=True)
class Arms:
    info: ExperimentRow
    runs: list[RunRow]
    # Of attached servers, one for each run.
    urls: list[str]

    def variant_of(self, run: RunRow) -> Variant:
        """As it ran beside this baseline, whose 16-bit dtype it shares."""
        return parse_variants([self.runs[0]["variant"], run["variant"]])[1]

    def is_control(self, run: RunRow) -> bool:
        """Another server is a candidate, whatever it is declared as."""
        same_server = not self.urls or self.urls[run["position"]] == self.urls[0]
        return same_server and self.variant_of(run) == self.variant_of(self.runs[0])

    def identity(self, run: RunRow) -> tuple[str, str]:
        """The model that it ran, and the engine with its release."""
        release = run["engine_version"] or "of an unknown release"
        engine = f"vLLM {release}" if self.info["engine"] == "vllm" else release
        return model_that_ran(self.info["model"], run["served_model"]), engine

    @cached_property
    def names(self) -> dict[str, str]:
        """By run id: the variant, with whichever of its model, release and place differ."""
        marks = [self.identity(run) for run in self.runs]
        differing = [len(set(values)) > 1 for values in zip(*marks, strict=True)]
        parts = [(run["variant"], *compress(self.identity(run), differing)) for run in self.runs]
        uses, names = Counter(parts), {}
        for run, own in zip(self.runs, parts, strict=True):
            variant, *tags = own
            if uses[own] > 1 and not self.is_control(run):
                tags.append(f"run {run['position'] + 1}")
            names[run["run_id"]] = f"{variant} ({', '.join(tags)})" if tags else variant
        return names
