"""Speed that was timed elsewhere: results of `vllm bench` and guidellm, and publications."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from workbench import catalog, store
from workbench.core.dtypes import short_dtype
from workbench.core.errors import InputError
from workbench.core.flags import ONLINE_FP8
from workbench.core.options import OptionError
from workbench.core.rows import RunRow
from workbench.core.variants import FOUR_PAIRS, parse_variant
from workbench.performance.analysis.matching import gpu_label
from workbench.performance.analysis.speed_findings import load_note
from workbench.performance.benchmark_file import BenchmarkResult, read_benchmark
from workbench.performance.points import SpeedPointRow, row_of
from workbench.performance.published import Published as Published
from workbench.performance.published import published_comparisons as published_comparisons

MAX_GPUS = 1024
_QUESTIONS = {
    "model": "the model",
    "gpu": "the GPU",
    "variant": "the weights and KV dtypes",
}


@dataclass(frozen=True)
class ImportedBenchmark:
    tool: str
    experiment_id: str
    model: str
    gpu: str
    variant: str  # several are joined by " and "
    points: int  # in the file
    new_points: int
    gpu_count: int | None = None  # None when not declared
    kind: str = "benchmark"
    # Of each result in the file. None where it does not say.
    output_tokens_per_s: tuple[float | None, ...] = ()
    total_tokens_per_s: tuple[float | None, ...] = ()

    @property
    def stored(self) -> bool:
        return self.new_points > 0

    def __str__(self) -> str:
        if not self.stored:
            return (
                f"Already stored, as experiment {self.experiment_id}. To change its GPU or dtypes, "
                "delete that experiment and import the file again."
            )
        assumed = " One GPU is assumed. If the server had more, delete it and give their number."
        cards = f"{self.gpu_count} × {self.gpu}" if self.gpu_count else self.gpu
        return (
            f"Stored {self.new_points} of {self.points} {self.tool} results for {self.model} "
            f"({self.variant}) on {cards}, as experiment {self.experiment_id}."
            f" {_rates(self.output_tokens_per_s, self.total_tokens_per_s)}"
        ).rstrip() + assumed * (self.gpu_count is None)


def _rates(output: Sequence[float | None], total: Sequence[float | None]) -> str:
    if known := [rate for rate in output if rate]:
        return f"{'The best' if known[1:] else 'It'} reached {max(known):,.2f} output tokens/s."
    if known := [rate for rate in total if rate]:
        return (
            f"{'The best' if known[1:] else 'It'} reached {max(known):,.2f} tokens/s, input and "
            "output together. The file does not give the output's share."
        )
    return ""


def unrecorded(text: str, name: str) -> list[str]:
    """Which of `model`, `gpu` and `variant` the file leaves for the user to give."""
    return _missing([_facts(result, {}) for result in read_benchmark(text, name)])


def import_benchmark(
    text: str,
    name: str,
    *,
    gpu: str | None = None,
    variant: str | None = None,
    model: str | None = None,
    vllm_version: str | None = None,
    gpu_count: int | str | None = None,
) -> ImportedBenchmark:
    """Store the results that are new. What is given here overrides the file's own metadata."""
    given = {"gpu": gpu, "variant": variant, "model": model, "vllm_version": vllm_version}
    given["gpu_count"] = None if gpu_count is None else str(gpu_count)
    results = {result.sha256: result for result in read_benchmark(text, name)}
    facts = {sha256: _facts(result, given) for sha256, result in results.items()}
    output = tuple(result.point.get("output_tokens_per_s") for result in results.values())
    total = tuple(result.total_tokens_per_s for result in results.values())
    if missing := _missing(list(facts.values())):
        lacks = ", ".join(_QUESTIONS[key] for key in missing)
        lacks = " or ".join(lacks.rsplit(", ", 1))
        said = (
            f"{name} does not record {lacks}, so the result was not stored. {_rates(output, total)}"
        )
        raise OptionError(said.rstrip(), *missing)

    counts = {_gpu_count(each) for each in facts.values()}
    if len(counts) > 1:
        raise InputError(f"The results in {name} differ in their number of GPUs. Split the file.")
    count = counts.pop()

    stored = store.read(
        "speed_points", ["result_sha256", "experiment_id"], result_sha256=[*results]
    )
    known = dict(zip(stored["result_sha256"], stored["experiment_id"], strict=True))
    experiments = defaultdict(list)
    for sha256, result in results.items():
        if sha256 not in known:
            experiments[facts[sha256]["model"], facts[sha256]["gpu"]].append(
                (result, facts[sha256])
            )
    experiment_id, new_points = next(iter(known.values()), ""), 0
    for members in experiments.values():
        digest = hashlib.sha256("".join(result.sha256 for result, _ in members).encode())
        experiment_id = digest.hexdigest()[:12]
        if store.save(f"benchmark-{experiment_id}", _tables(experiment_id, name, members, count)):
            new_points += len(members)

    def joined(key: str) -> str:
        return " and ".join(dict.fromkeys(each[key] for each in facts.values()))

    tool = next(iter(results.values())).point["load_generator"]
    model, gpu, variant = map(joined, ("model", "gpu", "variant"))
    return ImportedBenchmark(
        tool,
        experiment_id,
        model,
        gpu,
        variant,
        len(results),
        new_points,
        count,
        output_tokens_per_s=output,
        total_tokens_per_s=total,
    )


def import_choices() -> dict[str, list[str]]:
    """What to offer for each key of `unrecorded`."""
    return {"model": catalog.model_names(), "gpu": catalog.gpu_names(), "variant": [*FOUR_PAIRS]}


def _gpu_count(facts: dict[str, str]) -> int | None:
    if (text := facts.get("gpu_count")) is None:
        return None
    if text not in map(str, range(1, MAX_GPUS + 1)):
        raise InputError(f"The number of GPUs must be from 1 to {MAX_GPUS:,}, not {text[:40]!r}.")
    return int(text)


def _facts(result: BenchmarkResult, given: dict[str, str | None]) -> dict[str, str]:
    facts = result.labels | ({"model": result.model} if result.model else {})
    facts |= {key: value.strip() for key, value in given.items() if value and value.strip()}
    if "variant" not in facts and facts.keys() >= {"weights", "kv"}:
        weights, kv = (short_dtype(facts[key].lower()) for key in ("weights", "kv"))
        weights = "fp8" if weights in ONLINE_FP8 else weights
        # "auto" and "none" depend on the checkpoint, so the user is asked instead.
        if not {weights, kv} & {"auto", "none"}:
            facts["variant"] = f"{weights}/{kv}"
    if "variant" in facts:
        facts["variant"] = parse_variant(facts["variant"]).name
    if "gpu" in facts:
        facts["gpu"] = gpu_label(facts["gpu"])
    return facts


def _missing(facts: list[dict[str, str]]) -> list[str]:
    return [key for key in _QUESTIONS if any(key not in each for each in facts)]


def _tables(
    experiment_id: str,
    name: str,
    members: list[tuple[BenchmarkResult, dict[str, str]]],
    gpu_count: int | None,
) -> dict[str, Sequence[Mapping[str, object]]]:
    shared: RunRow = {
        "experiment_id": experiment_id,
        "created_at": datetime.now(UTC),
        "origin": "imported",
    }
    runs: dict[tuple[object, ...], RunRow] = {}
    points: list[SpeedPointRow] = []
    for result, facts in members:
        variant = parse_variant(facts["variant"])
        eager = facts.get("enforce_eager")
        settings: RunRow = {
            "variant": variant.name,
            "weights_dtype": variant.weights,
            "kv_dtype": variant.kv,
            "settings_verified": False,
            "backend": facts.get("backend"),
            "engine_version": facts.get("vllm_version"),
            "enforce_eager": eager.lower() in ("true", "1", "yes") if eager else None,
        }
        place: RunRow = {"run_id": f"{experiment_id}-{len(runs)}", "position": len(runs)}
        run = runs.setdefault(tuple(settings.values()), shared | settings | place)
        own: SpeedPointRow = {
            "experiment_id": experiment_id,
            "run_id": run["run_id"],
            "sweep": "imported",
            "start_index": 0,
            "repeat_index": 0,
            "result_sha256": result.sha256,
            "gpu_count": gpu_count,
        }
        points.append(row_of(result.point, own))
    loads = dict.fromkeys(load_note(point).text for point in points if "input_tokens" in point)
    experiment = {
        **shared,
        "kind": "speed",
        "name": name,
        "model": members[0][1]["model"],
        "engine": "vllm",
        "device": members[0][1]["gpu"],
        "workload": "; ".join(loads) if len(loads) <= 3 else f"{len(loads)} loads",
        "variants": [run["variant"] for run in runs.values()],
    }
    return {"experiments": [experiment], "runs": list(runs.values()), "speed_points": points}
