"""Made-up rows, and other processes, for tests of the store."""

import subprocess
import sys
from datetime import UTC, datetime

from tests.support import ROOT
from workbench import store
from workbench.api.files import import_file
from workbench.store import demo


def tables(experiment_id, tokens=3, **facts):
    row = {"experiment_id": experiment_id, "created_at": datetime.now(UTC), "origin": "emulated"}
    run = {"experiment_id": experiment_id, "run_id": f"{experiment_id}-0"}
    token = run | {"prompt_index": 0, "context_tokens": 1, "token_id": 7, "text": "a"}
    return {
        "experiments": [row | {"kind": "quality", "model": "m", "variants": ["bf16/bf16"]} | facts],
        "runs": [row | run | {"position": 0, "variant": "bf16/bf16"}],
        "tokens": [token | {"position": position} for position in range(tokens)],
    }


def save(experiment_id, tokens=3, **facts):
    return store.save(experiment_id, tables(experiment_id, tokens, **facts))


def token_counts():
    """Of every experiment. A write that is half there shows as a wrong count."""
    rows = store.query(
        "SELECT experiment_id, count(tokens.position) FROM experiments "
        "FULL JOIN tokens USING (experiment_id) GROUP BY ALL"
    )
    return dict(rows.itertuples(index=False))


def import_demo():
    """A real experiment in the user's own store. Returns its id."""
    return import_file(demo.FILE)["experiment_id"]


def python(code, *arguments):
    """Another process on the same store, with `save` at hand."""
    script = f"import os, sys\nfrom tests.store.samples import *\n{code}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, "-uc", script, *arguments], cwd=ROOT, text=True, **pipes
    )
