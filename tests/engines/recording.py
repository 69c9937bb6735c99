"""Real replies of a vLLM server: a stand-in that plays them back, and the script that records them.

To record again, with a server of the small model running on loopback:
    python -m tests.engines.recording http://127.0.0.1:8000
"""

import json
import os
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from tests.support import SMALL_MODEL
from workbench.api.quality import experiment, quality_spec
from workbench.core.progress import Progress
from workbench.engines.vllm.attached import AttachedEngine
from workbench.quality.measure.runner import run_quality

RECORDING = Path(__file__).with_name("recorded_replies.jsonl")
PROMPTS = ["Repeat this word: 한국", "Name a colour."]


def run_attached(urls, variants=("bf16/bf16", "bf16/fp8"), adjust=None):
    spec = quality_spec(SMALL_MODEL, PROMPTS, variants, urls=urls, max_tokens=6, top_k=3)
    engine = AttachedEngine(spec)
    if adjust:
        adjust(engine)
    run_quality("attached", spec, engine, Progress())
    return experiment("attached")


def request_key(path, body):
    fields = {name: value for name, value in (body or {}).items() if name != "cache_salt"}
    return f"{path} {json.dumps(fields, sort_keys=True, ensure_ascii=False)}"


def recorded_replies():
    return dict(map(json.loads, RECORDING.read_text(encoding="utf-8").splitlines()))


@contextmanager
def serving(answer):
    """Serve `answer(path, body, headers) -> (status, text)` on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = answer(self.path, json.loads(sent or "null"), self.headers)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

        def log_message(self, *words):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def record(real_url):
    replies = {}

    def forward(path, body, headers):
        key = request_key(path, body)
        if key not in replies:
            reply = httpx.request(
                "POST" if body else "GET", real_url + path, json=body, timeout=300
            )
            lines = reply.raise_for_status().text.splitlines()
            kept = [line for line in lines if path != "/metrics" or "cache_config_info" in line]
            replies[key] = "\n".join(kept)
        return 200, replies[key]

    with tempfile.TemporaryDirectory() as home, serving(forward) as a, serving(forward) as b:
        os.environ["KV_WORKBENCH_HOME"] = home
        run_attached([a, b])
    lines = [json.dumps(pair, ensure_ascii=False) + "\n" for pair in sorted(replies.items())]
    RECORDING.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    record(sys.argv[1])
