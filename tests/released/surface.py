"""What the functions and commands offer, as lines. `files/` keeps those that the manual shows."""

import argparse
import inspect
from unittest import mock

import pytest

import workbench
from tests.released.shapes import parameters, shape
from tests.released.support import BENCHMARK, FILES, LOG, PROMPTS, command, command_json, restore
from tests.stand_ins import RECORDED, save_tiny_model, streaming_server
from tests.support import SMALL_MODEL

LABELS = {"model": "Qwen/Qwen3-4B", "gpu": "L4", "variant": "bf16/fp8"}


def functions(home):
    for name in workbench.__all__:
        yield name
        public = getattr(workbench, name)
        if inspect.isfunction(public):
            yield from parameters(name, public)
    for public in (workbench.Conversation, workbench.Turn):
        for name, method in inspect.getmembers(public, inspect.isfunction):
            yield f"{public.__name__}.{name}"
            yield from parameters(f"{public.__name__}.{name}", method)


def tables(home):
    restore(home)
    with workbench.connect() as connection:
        for [table] in connection.execute("SHOW TABLES").fetchall():
            yield from shape(table, connection.execute(f"FROM {table}").df())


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
        "size": ["size", *setup, *load, "--request-rate=1", "--ttft-ms=9000", "--tpot-ms=90"],
        "cost": ["cost", *setup, *load, "--gpu-per-hour", 2],
        "inspect": ["inspect", RECORDED / "metrics.txt"],
        "doctor": ["doctor"],
        "refit memory": ["refit", "memory"],
        "startups": ["startups"],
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


PARTS = (functions, tables, flags, json_keys, json_keys_of_jobs)


def kept(part):
    return set((FILES / f"{part.__name__}.txt").read_text("utf-8").splitlines())
