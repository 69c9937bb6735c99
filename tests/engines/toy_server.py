"""A stand-in for vLLM that can be broken on purpose. Its tokens are bytes, and it writes letters.

The form of its replies is that of the recorded ones; `test_attached` holds the client to those.
"""

import json
import math
import random
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from workbench.api.quality import experiment, quality_spec
from workbench.core.progress import Progress
from workbench.engines.vllm.attached import AttachedEngine
from workbench.quality.measure.runner import run_quality

MODEL = "Qwen/Qwen3-0.6B"
PROMPTS = [f"Prompt number {n}." for n in range(16)]


class Toy:
    def __init__(self, models=(MODEL,), version="0.35.0", writes=None, logprob=None, fault=None):
        """`writes` is the only text that it knows, and `logprob(position, value)` changes one.

        `fault(path, body, handler)` may answer in its place, and then returns True.
        """
        self.models, self.version, self.writes, self.fault = models, version, writes, fault
        self.logprob = logprob or (lambda position, value: value)
        self.requests = []
        # What its metrics say. None hides them. `serving` fills in "" by the toy's place.
        self.cache_dtype = ""
        # What its tool parser makes of any chat request.
        self.message = {"content": "No call."}

    def count(self, path, **fields):
        matching = (body for each, body in self.requests if each == path)
        return sum(all(body.get(k) == v for k, v in fields.items()) for body in matching)

    def top(self, context, actual=None):
        best = ord(self.writes) if self.writes else 97 + (context[-1] + len(context)) % 26
        top = {best + rank: math.log(0.9) - 4 * rank for rank in range(3)}
        top.setdefault(actual or best, -20.0)
        return best, {key: self.logprob(len(context), value) for key, value in top.items()}

    def complete(self, body):
        prompt, written, tops = body["prompt"], [], []
        chance = random.Random(body.get("seed"))
        for _ in range(0 if self.writes == "" else body["max_tokens"]):
            best, top = self.top(prompt + written)
            if body.get("temperature"):
                best = chance.choices(list(top), [math.exp(value) for value in top.values()])[0]
            written.append(best)
            tops.append({f"token_id:{key}": value for key, value in top.items()})
        choice = {"text": bytes(written).decode(), "token_ids": written, "finish_reason": "length"}
        choice["logprobs"] = {"top_logprobs": tops} if body.get("logprobs") else None
        if body.get("prompt_logprobs"):
            replayed = [self.top(prompt[:n], prompt[n])[1] for n in range(1, len(prompt))]
            choice["prompt_logprobs"] = [None] + [
                {str(key): {"logprob": value} for key, value in top.items()} for top in replayed
            ]
        return {"choices": [choice]}

    def answer(self, path, body):
        match path:
            case "/v1/models":
                named = [each if isinstance(each, dict) else {"id": each} for each in self.models]
                return {"data": [{"root": m["id"], "max_model_len": 2048} | m for m in named]}
            case "/version":
                return {"version": self.version}
            case "/metrics" if self.cache_dtype:
                return f'vllm:cache_config_info{{cache_dtype="{self.cache_dtype}"}} 1.0\n'
            case "/tokenize":
                text = body.get("prompt") or "".join(m["content"] for m in body["messages"])
                return {"tokens": list(text.encode())}
            case "/detokenize":
                return {"prompt": bytes(body["tokens"]).decode(errors="replace")}
            case "/v1/completions":
                return self.complete(body)
            case "/v1/chat/completions":
                return {"choices": [{"message": self.message, "finish_reason": "stop"}]}
        return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        toy = self.server.toy
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        toy.requests.append((self.path, body))
        if not (toy.fault and toy.fault(self.path, body, self)):
            answer = toy.answer(self.path, body)
            text = answer if isinstance(answer, str) else json.dumps(answer)
            self.reply(200 if answer else 404, text)

    do_POST = do_GET

    def reply(self, status, text, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(text.encode())} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())
        return True

    def log_message(self, *words):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    block_on_close = False


@contextmanager
def serving(*toys):
    """Yields the URL of each. Unless told otherwise, all but the first report an FP8 cache."""
    servers = [Server(("127.0.0.1", 0), Handler) for _ in toys]
    for server, toy in zip(servers, toys, strict=True):
        server.toy = toy
        if toy.cache_dtype == "":
            toy.cache_dtype = "auto" if toy is toys[0] else "fp8"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield [f"http://127.0.0.1:{server.server_port}" for server in servers]
    finally:
        for server in servers:
            server.shutdown()
            server.server_close()


def compare(*toys, variants=("bf16/bf16", "bf16/fp8"), model=MODEL, prompts=PROMPTS, **options):
    """In this process, without the job queue."""
    with serving(*toys) as urls:
        options = {"max_tokens": 24, "top_k": 3} | options
        spec = quality_spec(model, prompts, variants, urls=urls, **options)
        run_quality("toy", spec, AttachedEngine(spec), Progress())
    return experiment("toy")


def arguments(urls, variants=("bf16/bf16", "bf16/fp8")):
    """The same comparison as a command line."""
    options = [f"--url={url}" for url in urls] + [f"--variant={name}" for name in variants]
    options += [f"--text={text}" for text in PROMPTS]
    return ["run", MODEL, *options, "--max-tokens=24", "--top-k=3", "--json"]
