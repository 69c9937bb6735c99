"""Ways into the product that do not depend on where its modules are."""

import io
import json
import runpy
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

import workbench

FILES = Path(__file__).with_name("files")
LOG = FILES / "startup.log"
PROMPTS = FILES / "prompts.jsonl"
BENCHMARK = FILES.parent.parent / "fixtures/speed/appended.json"
KINDS = ("quality", "diagnosis", "speed", "imported")


def restore(home):
    """Unpack the released store and job folders. Returns the experiments' ids, by `KINDS`."""
    with zipfile.ZipFile(FILES / "home.zip") as archive:
        archive.extractall(home)
    listed = workbench.list_experiments()
    return dict(zip(listed["name"], listed["experiment_id"], strict=True))


def command(*words):
    """Run `kv-workbench` in this process. Returns what it printed."""
    printed = io.StringIO()
    argv = mock.patch.object(sys, "argv", ["kv-workbench", *map(str, words)])
    with argv, redirect_stdout(printed), pytest.raises(SystemExit) as ended:
        runpy.run_module("workbench", run_name="__main__")
    assert ended.value.code == 0, f"{words} ended with {ended.value.code}"
    return printed.getvalue()


def command_json(*words):
    return json.loads(command(*words, "--json"))


def open_page(name, query):
    from streamlit.testing.v1 import AppTest

    script = Path(workbench.__file__).parent.parent / "pages" / f"{name}.py"
    app = AppTest.from_file(str(script), default_timeout=120)
    app.query_params.update(query)
    assert not app.run().exception
    return app


class Queued(Exception):
    """A job's folder has been written, and its worker would start now."""


@contextmanager
def no_worker(home):
    """Stops a job at the queue. Yields a dict, which gets its `spec` and `state`."""
    before, job, start = set(home.glob("jobs/*/spec.json")), {}, subprocess.Popen

    def intercept(*arguments, **options):
        for path in set(home.glob("jobs/*/spec.json")) - before:
            for name in ("spec", "state"):
                job[name] = json.loads(path.with_stem(name).read_text("utf-8"))
            shutil.rmtree(path.parent)
            raise Queued
        return start(*arguments, **options)

    with mock.patch.object(subprocess, "Popen", intercept):
        yield job
