"""`inspect`, on made-up metrics and logs, and on a real server whose cache runs out."""

import json
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

import workbench
from tests.engines.toy_server import Toy, serving
from tests.support import SMALL_MODEL, cpu_vllm_environment, open_page, wait_for
from workbench.api import snapshots
from workbench.api.inspection import traffic_in
from workbench.cli import main
from workbench.engines.vllm.client import Client


def metrics(engines=((8, 0, 0.3),), requests=1000, preemptions=0, dtype="auto", old=False, **more):
    """Each engine is (running, waiting, use), and has had `requests` of 3,000 + 200 tokens."""
    use, prefix = ("gpu_cache", "gpu_prefix") if old else ("kv_cache", "prefix")
    lines = []
    for number, (running, waiting, share) in enumerate(engines):
        own = f'engine="{number}",model_name="{more.get("model", "Qwen/Qwen3-8B")}"'
        values = {
            "num_requests_running": running,
            "num_requests_waiting": waiting,
            f"{use}_usage_perc": share,
            "num_preemptions_total": preemptions,
            f"{prefix}_cache_queries_total": 3000 * requests,
            f"{prefix}_cache_hits_total": 750 * requests,
            "request_prompt_tokens_sum": 3000 * requests,
            "request_prompt_tokens_count": requests,
            "request_generation_tokens_sum": 200 * requests,
            "request_generation_tokens_count": requests,
            "request_queue_time_seconds_sum": more.get("queue_s", 0) * requests,
            "request_queue_time_seconds_count": requests,
        }
        lines += [f"vllm:{name}{{{own}}} {float(value)}" for name, value in values.items()]
        for bound, share in {"2000.0": 0, "5000.0": 1, "+Inf": 1}.items():
            lines.append(
                f'vllm:request_prompt_tokens_bucket{{{own},le="{bound}"}} {share * requests}'
            )
        config = f'block_size="16",cache_dtype="{dtype}",num_gpu_blocks="{4000 * len(engines)}"'
        lines.append(f'vllm:cache_config_info{{{config},engine="{number}"}} 1.0')
    return "\n".join(lines) + "\n"


@pytest.fixture
def inspected(tmp_path):
    def of(text, *gpu, **options):
        (tmp_path / "saved.txt").write_text(text, encoding="utf-8")
        return workbench.inspect(tmp_path / "saved.txt", *gpu, **options)

    return of


def test_a_server_too_large_for_the_gpus_given_is_asked_for_its_split(inspected):
    dump = metrics(model="Qwen/Qwen3-32B")
    said = inspected(dump, "L40S").fp8_cache[-1].text
    assert "do not fit on 1× L40S" in said and "give its tensor-parallel size" in said
    assert "Predicted on 2× L40S" in repr(inspected(dump, "L40S", tensor_parallel_size=2))
    assert "flags given here" in repr(inspected(dump, "L40S", tensor_parallel_size=3))


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("engines", [1, 3])
def test_figures_add_up_over_engines_under_either_name(inspected, engines, old):
    found = inspected(metrics([(8, 0, 0.3)] * engines, preemptions=2, old=old)).to_dict()
    assert (found["kv_tokens"], found["preemptions"]) == (64_000 * engines, 2 * engines)
    assert (found["mean_input_len"], found["mean_output_len"]) == (3000, 200)
    assert (found["prefix_hit_share"], found["model"]) == (0.25, "Qwen/Qwen3-8B")


@pytest.mark.parametrize(
    ("text", "bottleneck"),
    [
        (metrics([(19, 12, 0.97)]), "cache"),
        (metrics(preemptions=40), "cache"),
        (metrics([(2, 0, 0.1), (19, 12, 0.97)]), "cache"),
        # The full engine is not the one with the queue.
        (metrics([(2, 9, 0.1), (19, 0, 0.97)]), "other"),
        (metrics([(4, 30, 0.2)]), "other"),
        (metrics(preemptions=1), "none"),
        (metrics([(0, 0, 0)], requests=0), "unknown"),
        (metrics([(0, 0, 0)], queue_s=4), "unknown"),
        ("vllm:num_preemptions_total 0\n", "unknown"),
    ],
    ids=range(9),
)
def test_the_bottleneck(inspected, text, bottleneck):
    found = inspected(text)
    assert found.bottleneck == bottleneck
    assert found.sentence in repr(found)


def test_counts_go_on_through_a_restart(inspected):
    dumps = [(1000, 50), (1100, 53), (30, 1), (90, 2)]
    found = inspected("".join(metrics(requests=n, preemptions=times) for n, times in dumps))
    assert (found.traffic.requests, found.traffic.preemptions) == (190, 5)
    assert "traffic_restarted" in [note.code for note in found.warnings]


def test_an_fp8_cache_is_offered_once_and_sized_for_the_model(inspected):
    def pool(**options):
        return inspected(metrics([(19, 12, 0.97)], **options)).fp8_cache[0]

    assert pool().values["fp8_tokens"] == 128_000
    assert 64_000 < pool(model="Qwen/Qwen3.6-27B").values["fp8_tokens"] < 115_000
    assert pool(model="my-alias").values["exact"] is False
    assert pool(dtype="fp8_e4m3").key == "observed_fp8.already"


def test_the_load_goes_on_to_a_prediction(inspected):
    found = inspected(metrics([(19, 41, 0.97)]), "H100")
    load = {"input_len": 3000, "output_len": 200, "concurrency": 60, "prefix_share": 0.25}
    assert found.load_options == load
    assert workbench.speed("Qwen3-8B", "H100", **found.load_options).fits
    plain, fp8 = found.fp8_cache[-1].values["tokens_per_s"]
    assert fp8 > 1.1 * plain


def test_a_logs_lines_give_the_same_answer(inspected):
    def line(second, engine, waiting, use, more=""):
        return (
            f"\x1b[0;36m(APIServer pid=1)\x1b[0m INFO 03-02 10:00:{second} [loggers.py:1] Engine "
            f"00{engine}: Avg prompt throughput: 1500.0 tokens/s, Avg generation throughput: 200.0 "
            f"tokens/s, Running: 9 reqs, Waiting: {waiting} reqs, Finished: 10 reqs, {more}GPU KV "
            f"cache usage: {use}%, Prefix cache hit rate: 50.0%, MM cache hit rate: 1%\n"
        )

    log = line(10, 0, 0, 40) + line(10, 1, 0, 50)
    log += line(20, 0, 0, 40) + line(20, 1, 7, 99.5, "Preemptions: 3, ")
    found = inspected(log).to_dict()
    assert (found["bottleneck"], found["preemptions"], found["engines"]) == ("cache", 3, 2)
    assert (found["mean_input_len"], found["mean_output_len"]) == (3000, 200)
    assert (found["request_rate"], found["kv_tokens"]) == (2, None)
    older = (
        "INFO 03-02 10:00:10 metrics.py:1] Avg prompt throughput: 0.0 tokens/s, Avg generation "
        "throughput: 9.0 tokens/s, Running: 2 reqs, Swapped: 0 reqs, Pending: 40 reqs, GPU KV "
        "cache usage: 12.0%, CPU KV cache usage: 0.0%."
    )
    found = inspected(older).to_dict()
    assert (found["bottleneck"], found["preemptions"], found["load"]) == ("other", None, None)


def statistics_log(*states, written=0):
    """Each state is (running, waiting, use in per cent), ten seconds after the last."""
    return "".join(
        f"INFO 03-02 10:{step // 6:02}:{step % 6}0 [loggers.py:1] Engine 000: Avg prompt "
        f"throughput: 700.0 tokens/s, Avg generation throughput: {written} tokens/s, Running: "
        f"{running} reqs, Waiting: {waiting} reqs, GPU KV cache usage: {use}%\n"
        for step, (running, waiting, use) in enumerate(states)
    )


@pytest.mark.parametrize(
    ("states", "written", "key"),
    [
        ([(1, 0, 97), (1, 0, 99), (0, 1, 0)] * 2, 0, "traffic.dropped"),
        # No line caught it full, but nothing was written, so it cannot have finished.
        ([(1, 0, 40), (1, 0, 75), (0, 1, 0)] * 2, 0, "traffic.dropped"),
        ([(3, 0, 96), (2, 1, 55)] * 3, 30, "traffic.dropped"),
        # A few drops in a long log still count.
        ([(3, 0, 96), (2, 1, 55)] * 3 + [(1, 0, 20)] * 60, 30, "traffic.dropped"),
        ([(1, 0, 97), (0, 0, 0)] * 3, 30, "traffic.keeps_up"),
        ([(8, 2, 30), (7, 5, 25)] * 3, 30, "traffic.queued"),
        ([(0, 1, 0)], 0, "traffic.stalled"),
    ],
    ids=range(7),
)
def test_a_request_that_is_dropped_and_read_again_is_put_down_to_the_cache(
    inspected, states, written, key
):
    assert inspected(statistics_log(*states, written=written)).traffic.finding[1].key == key


def test_a_hit_share_is_not_handed_on_as_if_no_cache_could_change_it(inspected):
    evicted = inspected(metrics(), "H100")
    assert evicted.to_dict()["prefix_hit_share_may_rise"]
    assert "observed_fp8.hits_unknown" in [note.key for note in evicted.fp8_cache]
    assert all(words in repr(evicted) for words in ("--turns", "--trace", "gain from more hits"))
    # Ten requests have not filled 64,000 tokens, so nothing was evicted.
    kept_all = inspected(metrics(requests=10), "H100")
    assert not kept_all.traffic.hits_may_rise and "--turns" not in repr(kept_all)


def test_snapshots_are_kept_once_and_open_again(inspected):
    for _ in range(2):
        found = inspected(metrics() + metrics([(9, 3, 0.95)], requests=1200))
    assert list(workbench.sql("FROM server_snapshots ORDER BY position")["waiting"]) == [0, 3]
    [stored] = snapshots.stored_inspections()
    assert snapshots.stored_traffic(stored.inspection_id) == ("saved.txt", found.traffic)
    page = open_page("inspect_server", inspection=stored.inspection_id)
    assert "is the bottleneck" in page.error[0].value


def test_an_inspection_is_deleted_alone_and_can_be_kept_again(inspected):
    inspected(metrics(requests=100))
    inspected(metrics(requests=200))
    newer, older = snapshots.stored_inspections()
    page = open_page("inspect_server", inspection=older.inspection_id)
    # An open reader keeps the deletion in the spool, where it counts all the same.
    with workbench.connect():
        page.button(f"delete-{older.inspection_id}").click().run()
        assert not page.exception and snapshots.stored_inspections() == [newer]
    assert snapshots.stored_inspections() == [newer]
    inspected(metrics(requests=100))
    assert len(snapshots.stored_inspections()) == 2


@pytest.fixture
def server():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            text = metrics(requests=100 * len(asked), model="alias")
            if self.path != "/metrics":
                text = json.dumps({"data": [{"id": "alias", "root": "Qwen/Qwen3-8B"}]})
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}", asked
        http.shutdown()


def test_watching_only_reads(server, capsys):
    url, asked = server
    main(["inspect", f"{url}/metrics", "--watch-s", "0.3", "--interval-s", "0.1", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["model"], found["bottleneck"]) == ("Qwen/Qwen3-8B", "none")
    assert found["load"]["request_rate"] > 0
    assert set(asked) == {"/metrics", "/v1/models", "/version"}


def test_a_watch_says_when_readings_fail(capsys):
    def fault(path, body, handler):
        is_first = toy.count("/metrics") == 1
        return path == "/metrics" and handler.reply(200 if is_first else 500, metrics())

    with serving(toy := Toy(fault=fault)) as [url]:
        main(["inspect", url, "--watch-s", "0.2", "--interval-s", "0.1"])
    printed, drawn = capsys.readouterr()
    failed = toy.count("/metrics") - 1
    assert f"{failed} of {failed + 1} readings failed" in printed
    assert drawn.count("no reading: ") == failed > 0
    [kept] = snapshots.stored_inspections()
    assert "answered 500" in snapshots.stored_traffic(kept.inspection_id)[1].gaps.text


@pytest.mark.parametrize(("full", "bottleneck"), [(97.5, "cache"), (40.0, "other")])
def test_a_request_that_is_dropped_and_read_again_is_the_caches_doing(full, bottleneck):
    line = "Avg prompt throughput: 9.0 tokens/s, Running: {}, Waiting: {}, KV cache usage: {}%\n"
    log = (line.format(2, 0, full) + line.format(1, 1, 12.0)) * 3
    assert traffic_in(log, "log").finding[0] == bottleneck


@pytest.mark.parametrize("read_only", [False, True])
def test_a_visitor_cannot_make_the_app_fetch(server, monkeypatch, read_only):
    url, asked = server
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "0")
    page = open_page("inspect_server")
    page.text_input[0].set_value(url)
    page.button[0].click()
    # As a browser could, which sent the form although it is disabled.
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", str(read_only))
    page.run()
    assert not page.exception
    assert bool(asked) == bool(page.success) == (not read_only)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("hello", "neither"), (metrics() + metrics(model="other").split("vllm:cache")[0], "several")],
    ids=["prose", "two models"],
)
def test_other_files_are_refused(inspected, text, cause):
    with pytest.raises(workbench.InputError, match=cause):
        inspected(text)


@pytest.mark.slow
def test_a_real_server_whose_cache_runs_out(cpu_vllm, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    command = [cpu_vllm, "-m", "vllm.entrypoints.openai.api_server", "--model", SMALL_MODEL]
    command += ["--host", "127.0.0.1", "--port", url.rpartition(":")[2], "--enforce-eager"]
    # Five blocks of 128 tokens, of which vLLM keeps one: four requests start, and two can finish.
    command += ["--max-model-len", "256", "--num-gpu-blocks-override", "5"]
    command += ["--kv-cache-memory-bytes", str(2**26), "--gpu-memory-utilization", "0.1"]
    environment = os.environ | cpu_vllm_environment(cpu_vllm) | {"VLLM_LOG_STATS_INTERVAL": "0.2"}

    def complete(number):
        body = {"prompt": [100 + number] * 120, "max_tokens": 16, "ignore_eos": True}
        httpx.post(
            f"{url}/v1/completions", json=body, timeout=600, trust_env=False
        ).raise_for_status()

    log = tmp_path / "server.log"
    with log.open("w") as output, closing(Client(url)) as client:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            wait_for(lambda: client.healthy() or server.poll() is not None, 900)
            assert workbench.inspect(url).bottleneck == "unknown", log.read_text()
            complete(0)
            assert workbench.inspect(url).bottleneck == "none"
            with ThreadPoolExecutor(6) as clients:
                list(clients.map(complete, range(1, 7)))
            found = workbench.inspect(url).to_dict()
        finally:
            server.terminate()
            server.wait()
    assert (found["bottleneck"], found["model"]) == ("cache", SMALL_MODEL)
    assert (found["mean_input_len"], found["mean_output_len"]) == (120, 16)
    assert found["preemptions"] >= 1 and 512 <= found["kv_tokens"] <= 640
    logged = workbench.inspect(log).to_dict()
    assert (logged["model"], logged["kv_tokens"]) == (SMALL_MODEL, found["kv_tokens"])
    assert logged["peak_cache_use"] >= 0.5
