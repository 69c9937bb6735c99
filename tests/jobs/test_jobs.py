"""The queue and its worker, as real processes."""

import json
import subprocess
import sys

import psutil
import pytest

import workbench
from tests.support import SMALL_MODEL, wait_for
from workbench import jobs, store
from workbench.api.quality import quality_spec
from workbench.cli import main
from workbench.jobs.queue import environment_tag, worker_file


def submit(prompts=("Hello",), max_tokens=2, **options):
    spec = quality_spec(
        SMALL_MODEL, prompts, None, engine="torch", max_tokens=max_tokens, **options
    )
    return jobs.submit(spec).job_id


def worker():
    return psutil.Process(int(worker_file(environment_tag(), "pid").read_text()))


def ended(job_id):
    return wait_for(lambda: not (job := jobs.find_job(job_id)).active and job, 300)


@pytest.mark.slow
def test_jobs_take_turns_in_a_worker_that_stays_warm_until_released(monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "120")
    first, dropped, second = submit(), submit(), submit(["Another"])
    jobs.cancel(dropped)
    process = worker()

    def all_done():
        states = [job.state for job in jobs.list_jobs()]
        assert states.count("running") <= 1
        return states == ["done", "cancelled", "done"]

    wait_for(all_done, 300)
    assert store.read("experiments")["experiment_id"].tolist() == [first, second]
    assert "] load" in jobs.find_job(first).log_tail()
    assert "] load" not in jobs.find_job(second).log_tail()
    assert jobs.warm_engines() == [f"{SMALL_MODEL} in torch"]
    jobs.release()
    process.wait(30)
    assert jobs.warm_engines() == []


@pytest.mark.slow
def test_a_killed_worker_fails_its_job_keeps_its_runs_and_is_replaced():
    doomed, waiting = submit("writing", 48), submit()
    wait_for(lambda: jobs.find_job(doomed).detail == "bf16/fp8", 300)
    assert jobs.find_job(doomed).remaining_s > 0
    worker().kill()
    assert "worker process died" in ended(doomed).error
    assert ended(waiting).state == "done"
    assert store.read("runs", experiment_id=doomed)["variant"].tolist() == ["bf16/bf16"]
    # It leaves by itself when idle.
    worker().wait(60)


@pytest.mark.slow
def test_cancel_and_time_out_stop_a_job_and_the_queue_goes_on():
    cancelled, timed, last = submit("all", 500), submit("all", 500, timeout_s=1), submit()
    wait_for(lambda: jobs.find_job(cancelled).phase == "generate", 300)
    jobs.cancel(cancelled)
    assert ended(cancelled).state == "cancelled"
    assert (ended(timed).state, ended(timed).error) == (
        "failed",
        "Stopped at the time limit of 1 s.",
    )
    assert ended(last).state == "done"


@pytest.mark.slow
def test_a_job_outlives_its_submitter_and_keeps_to_its_environment(monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", "float32")
    command = [
        sys.executable,
        "-m",
        "workbench",
        "run",
        SMALL_MODEL,
        "--text",
        "Hi",
        "--max-tokens=2",
    ]
    submitter = subprocess.Popen(command)
    (first,) = wait_for(jobs.list_jobs)
    submitter.kill()
    submitter.wait()
    monkeypatch.setenv("KV_WORKBENCH_ARITHMETIC", "model")
    second = submit()
    assert [ended(job_id).state for job_id in (first.job_id, second)] == ["done", "done"]
    backends = store.read("runs", position=0)["backend"].tolist()
    assert backends == ["emulation in float32", "emulation in bfloat16"]


@pytest.mark.slow
def test_the_run_command_and_its_gate(tmp_path, capsys):
    prompts = tmp_path / "prompts.csv"
    prompts.write_text("prompt\n" + "".join(f"Describe the number {n}.\n" for n in range(6)))
    variants = ["bf16/bf16", "bf16/fp8,scales=0.005"]
    arguments = [SMALL_MODEL, "--engine", "torch", "--prompts", str(prompts), "--max-tokens", "12"]
    arguments += [f"--variant={name}" for name in variants]
    assert main(["run", *arguments, "--fail-on-degraded", "--json"]) == 3
    answer = json.loads(capsys.readouterr().out)
    control, saturated = answer["variants"]
    assert [control["name"], saturated["name"]] == variants
    assert control["mean_kl"] < 0.01 < saturated["mean_kl"]
    assert control["top1_agreement"] > saturated["top1_agreement"]
    assert [control["verdict"], saturated["verdict"]] == ["inconclusive", "degraded"]
    assert jobs.warm_engines() == []
    result = workbench.experiment(answer["experiment_id"])
    assert "The FP8 cache (scales=0.005) drifts past your margin" in result._repr_html_()


@pytest.mark.slow
def test_a_refusal_in_the_worker_exits_2(capsys):
    assert main(["run", SMALL_MODEL, "--engine=torch", "--variant=bf16/fp8,skip=99"]) == 2
    assert "layers are 0 to 29" in capsys.readouterr().err
