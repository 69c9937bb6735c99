"""No finished prompt is lost, and no key is written."""

import json

import pandas as pd
import psutil
import pytest

import workbench
from tests.engines.toy_server import MODEL, PROMPTS, Toy, arguments, compare, serving
from tests.support import SMALL_MODEL, wait_for
from workbench import jobs, store
from workbench.api.quality import quality_spec, rerun_spec
from workbench.cli import main
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.progress import Cancelled, Progress
from workbench.engines.torch.engine import TorchEngine
from workbench.engines.vllm.attached import AttachedEngine
from workbench.jobs.queue import environment_tag, worker_file
from workbench.quality.measure.kept import Kept
from workbench.quality.measure.passes import SENT_AGAIN, SENT_ALONE
from workbench.quality.measure.runner import run_quality
from workbench.store import archive, database, demo, schema

REPEATS = SENT_AGAIN + SENT_ALONE


def generated(toy):
    return toy.count("/v1/completions", max_tokens=24)


def after_one_batch(toy, action):
    """The second batch begins with its replays."""

    def fault(path, body, handler):
        second = generated(toy) >= 8 and body.get("prompt_logprobs")
        return second and action(handler)

    toy.fault = fault


def everything_written(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_failed_job_resumes_after_its_last_batch_and_stores_no_key(monkeypatch, home, capsys):
    monkeypatch.setenv("VLLM_API_KEY", "sk-very-secret")
    first, second = Toy(), Toy()

    def echo_the_key(handler):
        status = 500 if handler.headers["Authorization"] else 401
        return handler.reply(status, f"\x1b[2J{handler.headers}")

    after_one_batch(second, echo_the_key)
    with serving(first, second) as urls:
        assert main(arguments(urls)) == 1
        [job] = jobs.list_jobs()
        said = capsys.readouterr().err
        assert f"kv-workbench resume {job.job_id}" in said
        assert "\x1b" not in said
        assert "Bearer [hidden]" in job.error
        assert b"sk-very-secret" not in everything_written(home)

        second.fault = None
        assert main(["resume", job.job_id, "--json", "--fail-unless-within-margin"]) == 0
    assert json.loads(capsys.readouterr().out)["experiment_id"] == job.job_id
    assert (generated(first), generated(second)) == (16, 16 + REPEATS)
    assert not job.kept_folder.exists()
    assert main(["resume", job.job_id]) == 2

    both = workbench.experiment(job.job_id), compare(Toy(), Toy())
    ids = ["experiment_id", "run_id"]
    for table in ("tokens", "outputs"):
        pd.testing.assert_frame_equal(*(getattr(each, table).drop(columns=ids) for each in both))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["killed", "cancelled"])
def test_a_killed_or_cancelled_job_resumes(how):
    first, second = Toy(), Toy()

    def stop(handler):
        second.fault = None
        if how == "killed":
            psutil.Process(int(worker_file(environment_tag(), "pid").read_text())).kill()
        else:
            jobs.cancel(job_id)
        return not wait_for(lambda: not jobs.find_job(job_id).active)

    after_one_batch(second, stop)
    with serving(first, second) as urls:
        job_id = jobs.submit(quality_spec(MODEL, PROMPTS, None, urls=urls, max_tokens=24)).job_id
        wait_for(lambda: jobs.find_job(job_id).resumable)
        result = workbench.resume(job_id)
    assert result.summary()["verdict"].tolist() == ["within_margin"] * 2
    assert (generated(first), generated(second)) == (16, 16 + REPEATS)


def test_work_from_another_release_is_not_mixed_in(tmp_path):
    first, second = Toy(), Toy()
    after_one_batch(second, lambda handler: handler.reply(500, "down"))
    with serving(first, second) as urls:
        spec = quality_spec(MODEL, PROMPTS, None, urls=urls, max_tokens=24)
        with pytest.raises(WorkbenchError, match="down"):
            run_quality("a", spec, AttachedEngine(spec), Progress(), Kept(tmp_path / "kept"))
        second.fault, second.version = None, "0.36.0"
        run_quality("a", spec, AttachedEngine(spec), Progress(), Kept(tmp_path / "kept"))
    assert (generated(first), generated(second)) == (16, 8 + 16 + 2 * REPEATS)


@pytest.mark.slow
def test_the_torch_engine_resumes_with_exact_kl(tmp_path, monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", "float32")
    phases = []

    class Stopping(Progress):
        def phase(self, phase, detail=""):
            phases.append((phase, detail))
            if phases[-1] == ("replay", "bf16/fp8") and phases.count(phases[-1]) == 1:
                raise Cancelled("stop")

    spec = quality_spec(SMALL_MODEL, PROMPTS[:3], None, engine="torch", max_tokens=12)
    engine, kept = TorchEngine(SMALL_MODEL), Kept(tmp_path / "kept")
    with pytest.raises(Cancelled):
        run_quality("resumed", spec, engine, Stopping(), kept)
    run_quality("resumed", spec, engine, Stopping(), kept)
    assert phases.count(("generate", "bf16/bf16")) == 1
    run_quality("whole", spec, engine, Progress())
    resumed, whole = (workbench.experiment(name).tokens["kl_nats"] for name in ("resumed", "whole"))
    assert resumed.tolist() == pytest.approx(whole.tolist(), rel=0.1, abs=1e-4)


@pytest.mark.slow
def test_a_damaged_store_is_found_first_and_never_costs_the_run(home, capsys):
    first, second = Toy(), Toy()
    store.check()
    healthy = database.path().read_bytes()
    with serving(first, second) as urls:
        database.path().write_bytes(b"not a database" * 1000)
        assert main(arguments(urls)) == 1
        assert "rename it" in capsys.readouterr().err
        assert first.requests == []

        database.path().write_bytes(healthy)
        after_one_batch(second, lambda _: database.path().write_bytes(b"damage" * 9000) is None)
        assert main(arguments(urls)) == 1
        assert "rename it" in capsys.readouterr().err
        database.path().rename(home / "damaged.duckdb")
        result = workbench.resume(jobs.list_jobs()[0].job_id)
    assert result.summary()["verdict"].tolist() == ["within_margin"] * 2
    assert (generated(first), generated(second)) == (16, 16 + REPEATS)


@pytest.mark.parametrize(
    "words",
    ["--api-key sk-K", "--api-key=sk-K", "--api_key sk-K", "--api-k sk-K", "--hf-token sk-K"],
)
@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_key_among_the_arguments_is_refused_before_it_is_written(command, words, home, capsys):
    urls = ["--url=http://127.0.0.1:1", "--variant=bf16/bf16"]
    assert main([command, MODEL, *urls, f"--vllm-args={words}"]) == 2
    said = capsys.readouterr().err
    assert "arguments are stored" in said
    assert "sk-K" not in said
    assert b"sk-K" not in everything_written(home)


def test_keys_that_version_1_stored_are_removed():
    words = ["--seed", "1", "--api-key", 'k"1', "k2", "--hf-token=k3", "--api-server-count", "2"]
    request = {"name": '"--api-key","kept"', "extra_args": words, "urls": ["http://a"]}
    with schema.in_memory(1) as connection:
        connection.execute(
            "INSERT INTO experiments (experiment_id, created_at, kind, model, origin, spec_json) "
            "VALUES ('a', now(), 'quality', 'm', 'measured', ?)",
            [json.dumps(request, separators=(",", ":"))],
        )
        schema.migrate(connection, 1, 2)
        [(stored,)] = connection.execute("SELECT spec_json FROM experiments").fetchall()
    words[3:6] = ["[hidden]", "--hf-token=[hidden]"]
    assert json.loads(stored) == request


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"urls": ["http://127.0.0.1:1"] * 4}, "not trusted"),
        ({"trust_remote_code": True}, "not trusted"),
        ({"extra_args": ["--middleware", "evil.module"]}, "a value that was not kept"),
        ({"extra_args": ["--trust-remote-code"]}, "not allowed here"),
        ({}, None),
    ],
)
def test_an_imported_request_cannot_name_servers_or_code(change, words, tmp_path):
    _, tables = archive.unpack(demo.FILE.read_bytes(), "demo")
    [info] = tables["experiments"].to_pylist()
    request = json.loads(info["spec_json"]) | {"engine": "vllm"}
    changed = [info | {"spec_json": json.dumps(request | change)}]
    tables["experiments"] = tables["experiments"].from_pylist(changed, tables["experiments"].schema)
    (tmp_path / "sent.kvwb").write_bytes(archive.pack(tables))
    experiment_id = workbench.import_file(tmp_path / "sent.kvwb")["experiment_id"]
    if words is None:
        assert rerun_spec(experiment_id).model == info["model"]
        return
    with pytest.raises(InputError, match=words):
        rerun_spec(experiment_id)


@pytest.mark.parametrize(
    ("log", "words"), [("OSError: [Errno 28] No space left on device", "disk"), ("", "memory")]
)
def test_a_dead_workers_cause_is_told_from_what_it_left(log, words):
    job = jobs.Job("a", "quality", "title", 0, "gone", state="running")
    job.folder.mkdir(parents=True)
    job.save()
    (job.folder.parent / "worker.log").write_text(log)
    error = jobs.find_job("a").error
    assert [word for word in ("disk", "memory") if word in error] == [words]
