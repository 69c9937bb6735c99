"""Cheap things to run the product on: a tiny random model, and a server that replays a stream."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import ROOT, SMALL_MODEL

RECORDED = ROOT / "tests/fixtures/speed"


def save_tiny_model(folder):
    """Two random layers of two KV heads, with the small model's tokenizer and chat template."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@contextmanager
def streaming_server():
    """Answers every completion with four recorded tokens. Has `url`, and the `bodies` it got."""
    replies = {
        "/v1/models": json.dumps({"data": [{"id": SMALL_MODEL, "max_model_len": 2048}]}),
        "/version": '{"version": "0.32.0"}',
        "/metrics": (RECORDED / "metrics.txt").read_text("utf-8"),
        "/tokenize": json.dumps({"tokens": [1] * 128}),
        "/v1/completions": (RECORDED / "stream.txt").read_text("utf-8"),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path == "/v1/completions":
                server.bodies.append(json.loads(sent))
            self.send_response(200 if self.path in replies else 404)
            self.end_headers()
            self.wfile.write(replies.get(self.path, "").encode())

        do_POST = do_GET

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.bodies = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
