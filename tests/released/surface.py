"""What the functions and commands offer, as lines that are kept under `files/`.

python -m tests.released.surface    adds the lines of the code at hand to those kept
"""

import argparse
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import workbench
from tests.released.shapes import parameters, shape
from tests.released.support import BENCHMARK, FILES, LOG, PROMPTS, command, command_json, restore
from tests.stand_ins import save_tiny_model, streaming_server
from tests.support import SMALL_MODEL

SETUP = {"model": "Qwen3-8B", "gpu": "RTX 4090", "vllm_version": "0.35.0"}
LOAD = {"input_len": 8000, "output_len": 200}
LABELS = {"model": "Qwen/Qwen3-4B", "gpu": "L4", "variant": "bf16/fp8"}
TABLES = [
    "experiments",
    "runs",
    "prompts",
    "outputs",
    "tokens",
    "vocabulary",
    "cache_trials",
    "cache_ranges",
    "speed_points",
    "startups",
    "labels",
    "saved_queries",
    "published_speeds",
]


def functions(home):
    for name in workbench.__all__:
        yield name
        if not name.endswith("Error"):
            yield from parameters(name, getattr(workbench, name))


def predictions(home):
    plans = [
        workbench.plan(**SETUP, max_model_len=8192, kv_cache_dtype="fp8"),
        workbench.plan("Qwen3-32B", "L4", vllm_version="0.35.0"),
        workbench.plan(**SETUP, kv_cache_dtype="fp8_e5m2", attention_backend="FLASH_ATTN"),
    ]
    for plan in plans:
        yield from shape("plan", plan)
        yield from shape("plan.to_dict()", plan.to_dict())
    yield from shape("plan.longest_context()", plans[0].longest_context())
    yield from shape("plan.concurrency_at()", plans[0].concurrency_at(1000))
    yield from shape("plan.request_gib_at()", plans[0].request_gib_at(1000))
    for name in ("speed", "recommend"):
        answer = getattr(workbench, name)(**SETUP, **LOAD)
        yield from shape(name, answer)
        yield from shape(f"{name}.to_dict()", answer.to_dict())
    yield from shape("speed", workbench.speed(**SETUP, **LOAD, tensor_parallel_size=2))
    yield from shape("cost", workbench.cost(**SETUP, **LOAD, gpu_per_hour=2))
    usage = {"prefix_tokens": 8000, "fresh_tokens": 500, "requests_per_hour": 60}
    yield from shape("api_caching", workbench.api_caching("GPT-5.6 Sol", **usage))
    dated = [f"Today is day {day}. {'Answer briefly and kindly. ' * 40}" for day in (1, 2)]
    yield from shape("check_prefixes", workbench.check_prefixes(dated))
    yield from shape("read_prompts", workbench.read_prompts(PROMPTS))


def results(home):
    ids = restore(home)
    for kind in ("quality", "diagnosis"):
        result = workbench.experiment(ids[kind])
        yield from shape("experiment", result)
        for method in ("summary", "tasks", "token_view", "diagnosis", "assess"):
            yield from shape(f"experiment.{method}()", getattr(result, method)())
        for method in ("tokens_of", "outputs_of", "scope", "prompts_by_divergence"):
            yield from shape(f"experiment.{method}()", getattr(result, method)(result.run_rows[1]))
    charts = workbench.experiment(ids["quality"]).charts()
    yield from shape("experiment.charts().values()", list(charts.values()))
    timed = workbench.measurements(ids["speed"])
    yield from shape("measurements", timed)
    yield from shape("measurements.to_dict()", timed.to_dict())
    yield from shape("measurements.figures()", timed.figures())
    report = workbench.report(ids["quality"])
    yield from shape("report", report)
    yield from shape("report.html()", report.html())
    yield from shape("report.markdown()", report.markdown())
    for kind in ("quality", "speed"):
        pair = workbench.compare_runs(f"{ids[kind]}-0", f"{ids[kind]}-1")
        yield from shape(f"compare_runs({kind})", pair)
    yield from shape("list_experiments", workbench.list_experiments())
    exported = workbench.export_experiment(ids["quality"], home / "again.kvwb")
    yield from shape("export_experiment", exported)
    yield from shape("import_file(export)", workbench.import_file(exported))
    yield from shape("import_file(log)", workbench.import_file(LOG, gpu="RTX 4090"))
    yield from shape("import_file(benchmark)", workbench.import_file(BENCHMARK, **LABELS))
    with workbench.connect() as connection:
        yield from shape("connect", connection)
        for table in TABLES:
            yield from shape(f"table {table}", connection.execute(f"FROM {table}").df())


def flags(home):
    class Built(Exception):
        pass

    def stop(parser, *arguments, **options):
        raise Built(parser)

    patched = mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop)
    with patched, pytest.raises(Built) as built:
        command()
    commands = next(each.choices for each in built.value.args[0]._actions if each.choices)
    for name, parser in commands.items():
        yield name
        positions = [each for each in parser._actions if not each.option_strings]
        yield from (f"{name} argument {place}" for place in range(len(positions)))
        for action in parser._actions:
            for flag in action.option_strings:
                count = {None: "one value", 0: "no value"}.get(action.nargs, f"{action.nargs}")
                yield f"{name} {flag}: {count}"
                yield from (f"{name} {flag} {choice}" for choice in action.choices or ())
                if isinstance(action, argparse._AppendAction):
                    yield f"{name} {flag} repeats"
        required = [each.option_strings for each in parser._actions if each.required]
        optional = {flag for each in parser._actions for flag in each.option_strings}
        for flag in optional.difference(*required):
            yield f"{name} {flag} is optional"


def json_keys(home):
    ids = restore(home)
    setup = ["Qwen3-8B", "--gpu", "RTX 4090", "--vllm-version", "0.35.0"]
    load = ["--input-len", 8000, "--output-len", 200]
    commands = {
        "plan": ["plan", *setup],
        "speed": ["speed", *setup, *load],
        "recommend": ["recommend", *setup, *load],
        "jobs": ["jobs"],
        "prompts": ["prompts", PROMPTS],
        "results": ["results"],
        "compare": ["compare", f"{ids['quality']}-0", f"{ids['quality']}-1"],
        "sql": ["sql", "SELECT variant, position FROM runs"],
        "export": ["export", ids["speed"], "-o", home / "again.kvwb"],
        "report": ["report", ids["imported"], "-o", home / "report.md"],
        "report --markdown": ["report", ids["imported"], "--markdown"],
        "import export": ["import", home / "speed.kvwb"],
        "import log": ["import", LOG, "--gpu", "RTX 4090"],
        "import benchmark": ["import", BENCHMARK, *(f"--{k}={v}" for k, v in LABELS.items())],
    }
    for name, words in commands.items():
        yield from shape(name, command_json(*words))


def json_keys_of_jobs(home):
    model = save_tiny_model(home.with_name("model"))
    short = [model, "--prompts", PROMPTS, "--max-tokens", 4, "--keep-warm"]
    yield from shape("run", command_json("run", *short, "--engine", "torch"))
    yield from shape("diagnose", command_json("diagnose", *short))
    sweeps = [
        "--concurrencies",
        "2",
        "--contexts",
        "--output-len",
        "4",
        "--load-generator",
        "built-in",
    ]
    with streaming_server() as server:
        attached = ["--variant", "bf16/bf16", "--url", server.url]
        yield from shape("bench", command_json("bench", SMALL_MODEL, *attached, *sweeps))


PARTS = (functions, predictions, results, flags, json_keys, json_keys_of_jobs)


def kept(part):
    path = FILES / f"{part.__name__}.txt"
    return set(path.read_text("utf-8").splitlines()) if path.exists() else set()


def record(part):
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder) / "home"
        os.environ |= {"KV_WORKBENCH_HOME": str(home), "KV_WORKBENCH_IDLE_S": "2"}
        lines = kept(part) | set(part(home))
    # A line with a kind makes the bare one needless.
    lines -= {line.rpartition(": ")[0] for line in lines}
    (FILES / f"{part.__name__}.txt").write_text("\n".join(sorted(lines)) + "\n", "utf-8")


if __name__ == "__main__":
    for each in PARTS:
        record(each)
