"""Reads the line of statistics that vLLM logs every ten seconds."""

import re
from collections import Counter
from datetime import UTC, datetime

from workbench.performance.traffic.snapshot import EngineState, Snapshot

_INTERVAL_S = 10  # VLLM_LOG_STATS_INTERVAL's default
_LINE = re.compile(r"^(.*?)Avg prompt throughput:(.*(?:\n(?!.*(?:INFO|WARN|Avg pro)).*%.*)?)", re.M)


def read_log_lines(text: str) -> list[Snapshot]:
    """A snapshot for each round of lines. Its counters add up the rounds so far."""
    text = re.sub(r"\x1b\[[\d;]*m", "", text)
    snapshots: list[Snapshot] = []
    states: dict[str, EngineState] = {}
    counters: Counter[str] = Counter()
    in_round: set[str] = set()
    round_at_s = None
    for found in _LINE.finditer(text):
        before, line = found[1], "Avg prompt throughput:" + " ".join(found[2].split())
        running, use = _figure("Running", line), _figure("KV cache usage", line)
        waiting = _figure("(?:Waiting|Pending)", line)
        if running is None or waiting is None or use is None:
            continue
        engine, at_s = "".join(re.findall(r"Engine (\d+):", before)), _time_s(before)
        later = at_s is not None and round_at_s is not None and abs(at_s - round_at_s) > 1
        if engine in in_round or later or not snapshots:
            in_round, round_at_s = set(), at_s
        else:
            snapshots.pop()
        in_round.add(engine)
        # An idle engine stops logging, and its last line stands.
        states[engine] = EngineState(running, waiting, use / 100)
        counters.update(_gains(line))
        hit_share = _figure("(?<!External )Prefix cache hit rate", line)
        snapshots.append(
            Snapshot(
                tuple(states.values()),
                dict(counters),
                round_at_s,
                prefix_hit_share=None if hit_share is None else hit_share / 100,
            )
        )
    # Before 0.8, preemptions were warnings, with a count since the start.
    if snapshots and (counts := re.findall(r"total_num_cumulative_preemption=(\d+)", text)):
        snapshots[-1].counters["preemptions"] = max(map(int, counts))
    return snapshots


def _gains(line: str) -> dict[str, float]:
    gains = {
        "output_tokens": (_figure("generation throughput", line) or 0) * _INTERVAL_S,
        "computed_prompt_tokens": (_figure("prompt throughput", line) or 0) * _INTERVAL_S,
    }
    # Some releases never log preemptions, so their absence is not a zero.
    for label, name in {"Finished": "requests", "Preemptions": "preemptions"}.items():
        if (gained := _figure(label, line)) is not None:
            gains[name] = gained
    return gains


def _figure(label: str, line: str) -> float | None:
    found = re.search(rf"{label}: ?(\d{{1,12}}(?:\.\d+)?)", line)
    return float(found[1]) if found else None


def _time_s(prefix: str) -> float | None:
    """The log has no year. Only differences are used, so any leap year will do."""
    stamp = re.search(r"\b(\d\d-\d\d \d\d:\d\d:\d\d)", prefix)
    try:
        moment = datetime.strptime(f"2024-{stamp[1] if stamp else ''}", "%Y-%m-%d %H:%M:%S")
    except ValueError:
        return None
    return moment.replace(tzinfo=UTC).timestamp()
