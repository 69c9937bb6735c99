"""Speed that was timed elsewhere: results of benchmark tools, and publications."""

from workbench import catalog, store
from workbench.core.variants import FOUR_PAIRS
from workbench.performance import benchmark_import
from workbench.performance.benchmark_file import read_benchmark
from workbench.performance.benchmark_import import MAX_GPUS as MAX_GPUS
from workbench.performance.benchmark_import import ImportedBenchmark
from workbench.performance.published import Published as Published
from workbench.performance.published import published_comparisons as published_comparisons


def unrecorded(text: str, name: str) -> list[str]:
    """Which of `model`, `gpu` and `variant` the file leaves for the user to give."""
    return benchmark_import.unrecorded(read_benchmark(text, name))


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
    found = benchmark_import.labelled(read_benchmark(text, name), name, given)
    hashes = [each.result.sha256 for each in found]
    stored = store.read("speed_points", ["result_sha256", "experiment_id"], result_sha256=hashes)
    known = dict(zip(stored["result_sha256"], stored["experiment_id"], strict=True))
    experiment_id, new_points = next(iter(known.values()), ""), 0
    for experiment_id, tables in benchmark_import.experiments(found, name, known):
        if store.save(f"benchmark-{experiment_id}", tables):
            new_points += len(tables["speed_points"])
    return benchmark_import.receipt(found, experiment_id, new_points)


def import_choices() -> dict[str, list[str]]:
    """What to offer for each key of `unrecorded`."""
    return {"model": catalog.model_names(), "gpu": catalog.gpu_names(), "variant": [*FOUR_PAIRS]}
