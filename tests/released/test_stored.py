"""A store, exports and job folders that the release wrote."""

import json

import pytest
import streamlit as st

import workbench
from tests.released.support import KINDS, Queued, command_json, no_worker, open_page, restore
from tests.support import wait_for


def rows_of(experiment_id, kind):
    """What a user reads of an experiment."""
    if kind in ("speed", "imported"):
        return workbench.measurements(experiment_id).table
    return workbench.experiment(experiment_id).summary()[["name", "mean_kl", "top1_agreement"]]


def released_request(home, kind):
    """As the release wrote it, both in `spec_json` and in a waiting job's folder."""
    return (home / f"{kind}.json").read_text("utf-8")


def holds(now, released):
    """True when `now` has everything that was released, whatever else it has."""
    if isinstance(released, dict):
        return all(key in now and holds(now[key], item) for key, item in released.items())
    if isinstance(released, list):
        return len(now) == len(released) and all(map(holds, now, released))
    return now == released


@pytest.mark.slow
def test_each_kind_opens_from_the_store_and_from_its_export(home, tmp_path, monkeypatch):
    ids = restore(home)
    stored = {kind: rows_of(ids[kind], kind) for kind in KINDS}
    assert stored["quality"]["name"].tolist() == ["bf16/bf16", "bf16/fp8"]
    assert len(workbench.experiment(ids["diagnosis"]).cache_ranges) == 30 * 3 * 2
    plans = [
        workbench.plan("Qwen3-8B", "RTX 4090", vllm_version="0.20.1", measured_overhead=measured)
        for measured in (False, True)
    ]
    assert plans[0].kv_pool_gib != plans[1].kv_pool_gib

    monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / "another"))
    for kind in KINDS:
        imported = workbench.import_file(home / f"{kind}.kvwb")
        assert (imported["experiment_id"], imported["stored"]) == (ids[kind], True)
        assert len(stored[kind]) and rows_of(ids[kind], kind).equals(stored[kind])
    assert set(workbench.list_experiments(search="한글", tags=["kept"])["name"]) == set(KINDS)


@pytest.mark.parametrize("kind", ["quality", "diagnosis", "speed"])
def test_a_stored_request_runs_again_as_it_was(kind, home, monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "0")
    monkeypatch.setattr(st, "page_link", lambda *_, **__: None)
    experiment_id = restore(home)[kind]
    app = open_page("results", {"experiment": experiment_id})
    with no_worker(home) as job:
        next(each for each in app.button if each.label == "Run again").click().run()
    assert holds(job["spec"], json.loads(released_request(home, kind)))


def test_finished_jobs_are_listed_as_they_ended(home):
    restore(home)
    states = [json.loads(path.read_text()) for path in home.glob("jobs/*/state.json")]
    assert len(states) == 3
    assert holds(command_json("jobs"), sorted(states, key=lambda job: -job["submitted_at"]))


@pytest.mark.slow
def test_a_job_that_the_release_left_in_the_queue_is_run(home):
    job_id = restore(home)["quality"]
    folder = home / "jobs" / job_id
    state = json.loads((folder / "state.json").read_text())
    folder = folder.rename(folder.with_name("waiting"))
    (folder / "spec.json").write_text(released_request(home, "quality"), "utf-8")
    # Only a worker with its submitter's environment takes a job.
    with no_worker(home) as ours, pytest.raises(Queued):
        workbench.run(engine="torch")
    state |= {"job_id": "waiting", "state": "queued", "environment": ours["state"]["environment"]}
    (folder / "state.json").write_text(json.dumps(state))

    def ending():
        [job] = [job for job in command_json("jobs") if job["job_id"] == "waiting"]
        return job["state"] not in ("queued", "running") and (job["state"], job["error"])

    assert wait_for(ending, 300) == ("done", None)
    again, before = workbench.experiment("waiting"), workbench.experiment(job_id)
    assert again.prompts["prompt_sha256"].tolist() == before.prompts["prompt_sha256"].tolist()
    assert again.margins.kl_nats == 0.02
