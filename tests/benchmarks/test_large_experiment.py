"""Peak memory to open and to import 2,000 prompts × 256 tokens, beside the rows as plain frames."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import workbench
from workbench import store

pytestmark = pytest.mark.benchmark
PROMPTS, TOKENS, TOP_K = 2000, 256, 20
PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def save_large():
    """Made-up figures, under the demo's first two runs."""
    demo, numbers = workbench.experiment("demo"), np.random.default_rng(0)
    own, count = {"experiment_id": "large"}, PROMPTS * TOKENS
    each = {"prompt_index": range(PROMPTS), **own}
    runs = demo.runs.sort_values("position")[:2].assign(run_id=["large-0", "large-1"], **own)
    prompts = demo.prompts.iloc[[0] * PROMPTS].assign(cluster=range(PROMPTS), **each)
    tokens, outputs = [], []
    for run_id in runs["run_id"]:
        ids = numbers.integers(50_000, size=count * TOP_K, dtype=np.int32)
        top = {
            "top_ids": pa.FixedSizeListArray.from_arrays(ids, TOP_K),
            "top_logprobs_nats": pa.FixedSizeListArray.from_arrays(
                -numbers.random(count * TOP_K, np.float32), TOP_K
            ),
        }
        if not tokens:
            top |= {f"baseline_{name}": lists for name, lists in top.items()}
        figures = ("kl_nats", "baseline_margin_nats", "baseline_logprob_nats", "logprob_nats")
        columns = {
            "experiment_id": pa.repeat("large", count),
            "run_id": pa.repeat(run_id, count),
            "prompt_index": np.arange(count) // TOKENS,
            "position": np.arange(count) % TOKENS,
            "context_tokens": np.arange(count) % TOKENS + 50,
            "token_id": ids[::TOP_K],
            "text": pa.array(ids[::TOP_K]).cast(pa.string()),
            "flipped": numbers.random(count) < 0.02,
            **{name: numbers.exponential(0.01, count) for name in figures},
        }
        tokens.append(pa.table(columns | top))
        written = {"token_ids": list(ids[::TOP_K].reshape(PROMPTS, TOKENS)), "text": "a " * TOKENS}
        written |= {"pieces": [["a "] * TOKENS] * PROMPTS, "run_id": run_id}
        outputs.append(pd.DataFrame(each | written))
    tables = {
        "experiments": [demo.info | own | {"variants": list(runs["variant"])}],
        "runs": runs,
        "prompts": prompts,
        "outputs": pd.concat(outputs),
        "tokens": pa.concat_tables(tokens, promote_options="default"),
        "vocabulary": demo.vocabulary.assign(run_id="large-0", **own),
    }
    store.save("large", tables)


def peak_gb(code):
    script = f"import workbench, workbench.store\n{code}\n{PEAK}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout) * 1024 / 1e9


def test_opening_and_importing_peak_below_plain_frames(tmp_path, monkeypatch, capsys):
    save_large()
    file = workbench.export_experiment("large", tmp_path / "large.kvwb")
    plain_gb = peak_gb("workbench.store.read('tokens', experiment_id='large')")
    open_gb = peak_gb("it = workbench.experiment('large'); it.summary(); it.token_view()")
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / "elsewhere"))
    import_gb = peak_gb(f"assert workbench.import_file({str(file)!r})['stored']")
    with capsys.disabled():
        print(
            f"\nplain frames {plain_gb:.2f} GB; open {open_gb:.2f} GB ({open_gb / plain_gb:.2f}×); "
            f"import {import_gb:.2f} GB ({import_gb / plain_gb:.2f}×)"
        )
    assert open_gb < 0.6 * plain_gb
    assert import_gb < 0.9 * plain_gb
