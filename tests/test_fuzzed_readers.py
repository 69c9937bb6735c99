"""A damaged result, prompt file, log or dump is read or refused, and never crashes its reader."""

import json
import random
from contextlib import suppress

import pytest

from tests.memory.test_reader_limits import mutated
from tests.memory.test_startup_log import STARTED, TOO_LONG
from tests.performance.test_aiperf import PHASES, RESULT
from tests.performance.test_benchmark_console import ARGUMENTS, SERVE
from tests.performance.test_traffic import metrics
from tests.quality.test_traces import RECORDS
from workbench.api.inspection import traffic_in
from workbench.core.errors import InputError
from workbench.memory.logs.startup_log import read_log
from workbench.performance.benchmark_file import read_benchmark
from workbench.quality.prompts.prompt_file import read_prompt_file

PIECES = (*'"[]{},:\n\t\0-é', "null", "true", "[]", "{}", "NaN", "+Inf", "1e999", "9" * 400, "0")
STATISTICS = "Engine 000: Avg prompt throughput: 9.0 tokens/s, Running: 2 reqs, Waiting: 1 reqs, "
READERS = {
    "results": (
        lambda text: read_benchmark(text, "f"),
        [ARGUMENTS + SERVE, json.dumps(RESULT | {"input_config": PHASES})],
    ),
    "prompts": (
        lambda text: read_prompt_file(text.encode(), "f", encoding="utf-8"),
        [*map(json.dumps, RECORDS.values()), 'prompt,expected\n"One, two",3\nFour,5\n'],
    ),
    "logs": (read_log, ["\n".join([*STARTED, TOO_LONG])]),
    "traffic": (
        lambda text: (traffic := traffic_in(text, "f")).finding[1].text and traffic.load,
        [metrics(), f"{STATISTICS}GPU KV cache usage: 95.0%\n" * 3],
    ),
}


def with_a_value_replaced(value, chance):
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.15:
        return chance.choice([None, True, 0, -1, 1e300, "", "text", [], {}, [None], {"a": []}])
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_a_value_replaced(value[key], chance)
    return value


@pytest.mark.parametrize("kind", READERS)
def test_damage_is_read_or_refused(kind):
    (read, samples), chance, accepted = READERS[kind], random.Random(0), 0
    for _ in range(200):
        sample = chance.choice(samples)
        text = mutated(sample, chance, PIECES)
        if sample[0] == "{" and chance.random() < 0.7:
            text = json.dumps(with_a_value_replaced(json.loads(sample), chance))
        with suppress(InputError):
            read(text)
            accepted += 1
    assert accepted > 20
