"""Reads what vLLM publishes at /metrics, under today's names and those of earlier releases."""

import math
import re
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from workbench.core.errors import InputError
from workbench.performance.traffic.snapshot import EngineState, Snapshot

# Ours, and vLLM's. A release that publishes two names for one figure is read by the first.
_COUNTERS = {
    "preemptions": ("num_preemptions",),
    "prefix_queries": ("prefix_cache_queries", "gpu_prefix_cache_queries"),
    "prefix_hits": ("prefix_cache_hits", "gpu_prefix_cache_hits"),
    "requests": ("request_success",),
    "prompt_tokens": ("prompt_tokens",),
    "output_tokens": ("generation_tokens",),
}
_HISTOGRAMS = {
    "input_len": ("request_prompt_tokens",),
    "output_len": ("request_generation_tokens",),
    "ttft_s": ("time_to_first_token_seconds",),
    "itl_s": ("inter_token_latency_seconds", "time_per_output_token_seconds"),
    "queue_s": ("request_queue_time_seconds", "time_in_queue_requests"),
}
_SAMPLE = re.compile(
    r"^\s*((?:ray_)?vllm[:_]\w+|process_start_time_seconds)(\{.*\})? +(\S+).*", re.M
)

Samples = dict[str, list[Sample]]


def read_metrics(text: str, at_s: float | None = None) -> list[Snapshot]:
    """One snapshot for each dump in the text. Empty if it holds none."""
    dumps: list[dict[str, str]] = [{}]
    for line in _SAMPLE.finditer(text):
        if (key := line[1] + (line[2] or "")) in dumps[-1]:
            dumps.append({})
        dumps[-1][key] = line[0].strip()
    snapshots = (_snapshot(_samples(list(lines.values())), at_s) for lines in dumps)
    return [each for each in snapshots if each.engines or each.counters or each.kv_tokens]


def _samples(lines: list[str]) -> Samples:
    samples: Samples = defaultdict(list)
    try:
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                name = re.sub(r"^(ray_)?vllm[:_]|_total$", "", sample.name)
                samples[name] += [sample] * math.isfinite(sample.value)
    except ValueError as problem:
        raise InputError(f"A line of the metrics is damaged: {problem}") from None
    return samples


def _snapshot(samples: Samples, at_s: float | None) -> Snapshot:
    every = [sample for found in samples.values() for sample in found]
    models = sorted({each.labels["model_name"] for each in every if "model_name" in each.labels})
    if len(models) > 1:
        raise InputError(f"The metrics are of several models: {', '.join(models)}. Give one's.")
    engines = _engines(samples)
    config = next((each.labels for each in samples["cache_config_info"]), {})
    hit_shares = [each.value for each in samples["gpu_prefix_cache_hit_rate"] if each.value >= 0]
    stamp = next((float(each.timestamp) for each in every if each.timestamp), None)
    return Snapshot(
        engines,
        _counters(samples),
        at_s or stamp,
        next((each.value for each in samples["process_start_time_seconds"]), None),
        models[0] if models else None,
        config.get("cache_dtype"),
        _pool_tokens(config, max(len(engines), len(samples["cache_config_info"]))),
        sum(hit_shares) / len(hit_shares) if hit_shares else None,
    )


def _first(samples: Samples, *names: str) -> list[Sample]:
    return next((samples[name] for name in names if samples[name]), [])


def _engines(samples: Samples) -> tuple[EngineState, ...]:
    gauges = (
        samples["num_requests_running"],
        samples["num_requests_waiting"],
        _first(samples, "kv_cache_usage_perc", "gpu_cache_usage_perc"),
    )
    running, waiting, use = (
        {tuple(sorted(each.labels.items())): each.value for each in gauge} for gauge in gauges
    )
    return tuple(
        EngineState(running.get(key, 0), waiting[key], use[key]) for key in use if key in waiting
    )


def _counters(samples: Samples) -> dict[str, float]:
    counters: dict[str, float] = defaultdict(float)
    for ours, names in _COUNTERS.items():
        for sample in _first(samples, *names):
            counters[ours] += sample.value
    for ours, names in _HISTOGRAMS.items():
        name = next((each for each in names if samples[f"{each}_count"]), None)
        for part in ("sum", "count"):
            for sample in samples[f"{name}_{part}"]:
                counters[f"{ours}_{part}"] += sample.value
        for sample in samples[f"{name}_bucket"]:
            if re.fullmatch(r"[\d.]+(e[+-]?\d+)?|\+Inf", bound := sample.labels.get("le", "")):
                counters[f"{ours}<={bound}"] += sample.value
    return dict(counters)


def _pool_tokens(config: dict[str, str], engines: int) -> int | None:
    """vLLM gives the tokens for one engine, but the blocks for all of them together."""
    tokens, blocks, size = (
        int(text) if (text := config.get(key, "")).isdecimal() else 0
        for key in ("kv_cache_size_tokens", "num_gpu_blocks", "block_size")
    )
    return tokens * engines or blocks * size or None
