"""`bench`, `diagnose`, `calibrate`, `jobs` and `export`, as a shell calls them."""

import json
import tomllib

import pytest

import workbench
from tests.released.support import PROMPTS, restore
from tests.stand_ins import save_tiny_model, streaming_server
from tests.support import ROOT, SMALL_MODEL, skip_outside_ci, wait_for
from workbench.cli import main

slow = pytest.mark.slow


@pytest.fixture
def shell(capsys):
    def call(*words, status=0):
        """Returns standard output, as a value with --json, or standard error after a failure."""
        capsys.readouterr()
        ended = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert ended == status, printed.err
        if status:
            return printed.err
        return json.loads(printed.out) if "--json" in words else printed.out

    return call


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@slow
def test_bench_sends_the_loads_that_its_flags_ask_for(shell):
    words = ["bench", SMALL_MODEL, "--load-generator=built-in", "--gpu=L4", "--name=mine"]
    words += ["--concurrencies", 2, "--contexts", 300, "--input-len=20", "--output-len=4"]
    words += ["--requests-per-client=3", "--repeats=1", "--keep-warm"]
    with streaming_server() as plain, streaming_server() as fp8:
        words += ["--url", plain.url, "--url", fp8.url]
        answer = shell(*words, "--json")
        assert {(len(body["prompt"]), body["max_tokens"]) for body in fp8.bodies} >= {
            (20, 4),
            (300, 4),
        }
        printed = shell(*words)
    loads = {(p["variant"], p["concurrency"], p["completed_requests"]) for p in answer["points"]}
    assert loads == {(v, *load) for v in ("bf16/bf16", "bf16/fp8") for load in ((2, 6), (1, 3))}
    stored = shell("results", "--json")[1]
    assert stored["experiment_id"] == answer["experiment_id"]
    assert (stored["name"], stored["device"], stored["kind"]) == ("mine", "L4", "speed")
    assert "Medians of the repeats" in printed and "bf16/fp8" in printed


@slow
def test_diagnose_tries_each_layer_and_gives_a_recipe(shell, tiny_model):
    words = ["diagnose", tiny_model, "--prompts", PROMPTS, "--max-tokens=4", "--keep-warm"]
    words += ["--variant=bf16/bf16", "--variant=bf16/fp8,scales=0.001"]
    answer = shell(*words, "--json")
    _, saturated, recipe = answer["variants"]
    assert recipe["mean_kl"] < saturated["mean_kl"] / 10
    result = workbench.experiment(answer["experiment_id"])
    assert result.cache_trials["layer"].dropna().tolist() == [0, 1]
    assert result.cache_ranges["saturated_share"].min() > 0.3
    assert answer["diagnosis"][-1] in shell(*words)


@slow
def test_calibrate_writes_a_scale_for_each_head_and_never_overwrites(shell, tiny_model, tmp_path):
    from safetensors.torch import load_file

    try:
        import llmcompressor  # noqa: F401
    except ImportError:
        skip_outside_ci("calibration needs llm-compressor")
    folder = tmp_path / "scaled"
    words = ["calibrate", tiny_model, folder, "--prompts", PROMPTS, "--granularity=head"]
    assert shell(*words, "--json") == {"folder": str(folder)}
    tensors = load_file(folder / "model.safetensors")
    scales = [each for name, each in tensors.items() if name.endswith(("k_scale", "v_scale"))]
    assert [each.numel() for each in scales] == [2] * 4
    assert all(each.min() > 0 and each.max() < 0.1 for each in scales)
    assert "is in use" in shell(*words, status=2)


@slow
def test_jobs_cancels_a_running_job_and_releases_the_engine(shell, tiny_model, monkeypatch):
    from workbench import jobs
    from workbench.api.quality import quality_spec

    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "300")
    job = jobs.submit(quality_spec(tiny_model, "all", None, engine="torch", max_tokens=1500))
    try:
        wait_for(lambda: shell("jobs", "--json")[0]["phase"] == "generate", 300)
        shell("jobs", "--cancel", job.job_id)
        wait_for(lambda: "[Cancelled]" in shell("jobs"))
        shell("run", tiny_model, "--engine=torch", "--text=Hi", "--max-tokens=2", "--keep-warm")
        wait_for(jobs.warm_engines)
    finally:
        shell("jobs", "--release")
    wait_for(lambda: not jobs.warm_engines())


def test_jobs_lists_the_newest_first(shell, home):
    assert shell("jobs") == "No jobs yet.\n"
    ids = restore(home)
    lines = shell("jobs").splitlines()
    assert [line.split()[0] for line in lines] == [
        ids[k] for k in ("speed", "diagnosis", "quality")
    ]
    assert all("[Done]" in line for line in lines)


def test_an_export_is_imported_whole_on_another_machine(shell, home, tmp_path, monkeypatch):
    experiment_id = restore(home)["quality"]
    before = workbench.experiment(experiment_id).tokens
    monkeypatch.chdir(tmp_path)
    assert shell("export", experiment_id) == f"Wrote {experiment_id}.kvwb\n"
    assert shell("export", "latest", "-o", "last.kvwb", "--json") == {"path": "last.kvwb"}
    assert "folder that exists" in shell("export", "latest", "-o", "no/such.kvwb", status=2)
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / "another"))
    assert shell("import", f"{experiment_id}.kvwb", "--json")["stored"]
    assert workbench.experiment(experiment_id).tokens.equals(before)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["bench", SMALL_MODEL, "--concurrencies", "--contexts"], "nothing to measure"),
        (["bench", SMALL_MODEL, "--repeats=0"], "repeats"),
        (["diagnose", SMALL_MODEL, "--prompts=nowhere"], "neither a file nor a set"),
        (["calibrate", SMALL_MODEL, "scaled", "--prompts=nowhere"], "neither a file nor a set"),
        (["jobs", "--cancel=unknown"], "no job 'unknown'"),
        (["export", "unknown"], "chat or inspection 'unknown'"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_queues_nothing(shell, words, cause):
    assert cause in shell(*words, status=2)
    assert shell("jobs", "--json") == []


def test_the_version_needs_no_command(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["--version"])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert (ended.value.code, capsys.readouterr().out) == (
        0,
        f"kv-workbench {project['version']}\n",
    )
