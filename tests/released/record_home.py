"""Make `files/home.zip`: a store with each kind of experiment, their exports and their jobs.

It runs real jobs, so it needs KV_TEST_VLLM_CPU and a CPU with AVX-512.
"""

import os
import re
import tempfile
import zipfile
from pathlib import Path

import duckdb

import workbench
from tests.released.support import BENCHMARK, FILES, LOG, PROMPTS
from tests.support import SMALL_MODEL, cpu_vllm_environment

SWEEPS = {"concurrencies": [1, 2], "contexts": [64, 128, 256], "prefix_tokens": 256}
SERVER = {"enforce_eager": True, "kv_cache_memory_bytes": 2**28, "max_model_len": 1024}
SIZES = {"input_len": 32, "output_len": 4, "requests_per_client": 1}
# The folders of an absolute path, which say where this was recorded.
FOLDERS = r"/(root|home|tmp|work|usr|opt|var)/([\w.+-]+/)*"


def make_experiments():
    short = {"prompts": PROMPTS, "engine": "torch", "max_tokens": 4, "top_k": 3}
    margins = {"kl_nats": 0.02}
    made = {
        "quality": workbench.run(**short, name="quality", margins=margins),
        "diagnosis": workbench.diagnose(**short, name="diagnosis"),
        "speed": workbench.measure_speed(
            SMALL_MODEL, load_generator="built-in", **SERVER, **SWEEPS, **SIZES
        ),
    }
    ids = {name: result.experiment_id for name, result in made.items()}
    labels = {"model": "Qwen/Qwen3-8B", "gpu": "H100", "variant": "bf16/bf16"}
    ids["imported"] = workbench.import_file(BENCHMARK, **labels)["experiment_id"]
    workbench.import_file(LOG, gpu="RTX 4090")
    for name, experiment_id in ids.items():
        workbench.label_experiment(experiment_id, name, ["kept"], "한글 note")
    return ids


def remove_folders(database):
    """Into a fresh file, as the old text would stay in the free blocks of this one."""
    old = database.rename(database.with_name("old.duckdb"))
    with duckdb.connect(old) as connection:
        for column in ("log", "command"):
            replaced = f"regexp_replace({column}, ?, '', 'g')"
            connection.execute(f"UPDATE runs SET {column} = {replaced}", [FOLDERS])
        connection.execute(f"ATTACH '{database}' AS fresh (STORAGE_VERSION 'v1.4.0')")
        connection.execute("COPY FROM DATABASE old TO fresh")


def record(home):
    os.environ |= cpu_vllm_environment(os.environ["KV_TEST_VLLM_CPU"])
    os.environ |= {"KV_WORKBENCH_HOME": str(home), "KV_WORKBENCH_IDLE_S": "5"}
    pack(home, make_experiments())


def pack(home, ids):
    remove_folders(home / "results.duckdb")
    for name, experiment_id in ids.items():
        workbench.export_experiment(experiment_id, home / f"{name}.kvwb")
    with workbench.connect() as connection:
        query = "SELECT experiment_id, spec_json FROM experiments WHERE spec_json IS NOT NULL"
        requests = dict(connection.execute(query).fetchall())
    for name in ("quality", "diagnosis", "speed"):
        (home / f"{name}.json").write_text(requests[ids[name]], "utf-8")
    for log in home.glob("jobs/*/log.txt"):
        log.write_text(re.sub(FOLDERS, "", log.read_text()))
    with zipfile.ZipFile(FILES / "home.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        patterns = ("results.duckdb", "*.kvwb", "*.json", "jobs/*/*")
        for path in (path for pattern in patterns for path in home.glob(pattern)):
            archive.write(path, path.relative_to(home))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
