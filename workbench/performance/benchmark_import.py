"""Results that were timed elsewhere, as experiments: what each is of, and its rows."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from workbench.core.dtypes import short_dtype
from workbench.core.errors import InputError
from workbench.core.flags import ONLINE_FP8
from workbench.core.options import OptionError
from workbench.core.rows import RunRow
from workbench.core.variants import parse_variant
from workbench.performance.analysis.matching import gpu_label
from workbench.performance.analysis.speed_findings import load_note
from workbench.performance.benchmark_file import BenchmarkResult, left_out_of
from workbench.performance.points import SpeedPointRow, row_of

MAX_GPUS = 1024
_QUESTIONS = {
    "model": "the model",
    "gpu": "the GPU",
    "variant": "the weights and KV dtypes",
}

Rates = tuple[float | None, ...]
Tables = dict[str, Sequence[Mapping[str, object]]]


class Labelled(NamedTuple):
    result: BenchmarkResult
    facts: dict[str, str]  # the file's own metadata, with what the user gave over it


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
    output_tokens_per_s: Rates = ()
    total_tokens_per_s: Rates = ()
    left_out: str = ""  # a sentence on the fields that are not known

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
            (
                f"Stored {self.new_points} of {self.points} {self.tool} results for {self.model} "
                f"({self.variant}) on {cards}, as experiment {self.experiment_id}."
                f" {_rates(self.output_tokens_per_s, self.total_tokens_per_s)}"
            ).rstrip()
            + assumed * (self.gpu_count is None)
            + f" {self.left_out}".rstrip()
        )


def _rates(output: Rates, total: Rates) -> str:
    if known := [rate for rate in output if rate]:
        return f"{'The best' if known[1:] else 'It'} reached {max(known):,.2f} output tokens/s."
    if known := [rate for rate in total if rate]:
        return (
            f"{'The best' if known[1:] else 'It'} reached {max(known):,.2f} tokens/s, input and "
            "output together. The file does not give the output's share."
        )
    return ""


def unrecorded(results: list[BenchmarkResult]) -> list[str]:
    return _missing([_facts(result, {}) for result in results])


def labelled(
    results: list[BenchmarkResult], name: str, given: dict[str, str | None]
) -> list[Labelled]:
    """Each distinct result of the file `name`. All must say what they are of."""
    distinct = {result.sha256: result for result in results}.values()
    found = [Labelled(result, _facts(result, given)) for result in distinct]
    if missing := _missing([each.facts for each in found]):
        lacks = " or ".join(", ".join(_QUESTIONS[key] for key in missing).rsplit(", ", 1))
        said = f"{name} does not record {lacks}, so the result was not stored."
        raise OptionError(f"{said} {_rates(*_throughputs(found))}".rstrip(), *missing)
    if len({_gpu_count(each.facts) for each in found}) > 1:
        raise InputError(f"The results in {name} differ in their number of GPUs. Split the file.")
    return found


def experiments(
    found: list[Labelled], name: str, stored: Collection[str]
) -> Iterator[tuple[str, Tables]]:
    """An id and rows for each model and GPU, of the results whose hashes are not `stored`."""
    groups = defaultdict(list)
    for each in found:
        if each.result.sha256 not in stored:
            groups[each.facts["model"], each.facts["gpu"]].append(each)
    for members in groups.values():
        digest = hashlib.sha256("".join(each.result.sha256 for each in members).encode())
        experiment_id = digest.hexdigest()[:12]
        yield experiment_id, _tables(experiment_id, name, members)


def receipt(found: list[Labelled], experiment_id: str, new_points: int) -> ImportedBenchmark:
    def joined(key: str) -> str:
        return " and ".join(dict.fromkeys(each.facts[key] for each in found))

    output, total = _throughputs(found)
    return ImportedBenchmark(
        tool=found[0].result.point["load_generator"],
        experiment_id=experiment_id,
        model=joined("model"),
        gpu=joined("gpu"),
        variant=joined("variant"),
        points=len(found),
        new_points=new_points,
        gpu_count=_gpu_count(found[0].facts),
        output_tokens_per_s=output,
        total_tokens_per_s=total,
        left_out=left_out_of(each.result for each in found),
    )


def _throughputs(found: list[Labelled]) -> tuple[Rates, Rates]:
    """Of the output alone, and with the input."""
    output = tuple(each.result.point.get("output_tokens_per_s") for each in found)
    return output, tuple(each.result.total_tokens_per_s for each in found)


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


def _tables(experiment_id: str, name: str, members: list[Labelled]) -> Tables:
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
            "gpu_count": _gpu_count(facts),
        }
        points.append(row_of(result.point, own))
    loads = dict.fromkeys(load_note(point).text for point in points if "input_tokens" in point)
    experiment = {
        **shared,
        "kind": "speed",
        "name": name,
        "model": members[0].facts["model"],
        "engine": "vllm",
        "device": members[0].facts["gpu"],
        "workload": "; ".join(loads) if len(loads) <= 3 else f"{len(loads)} loads",
        "variants": [run["variant"] for run in runs.values()],
    }
    return {"experiments": [experiment], "runs": list(runs.values()), "speed_points": points}
