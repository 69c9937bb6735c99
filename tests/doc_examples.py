"""Runs a page's examples as a reader would: in order, in an empty folder and an empty home.

They run as written, apart from `SUBSTITUTIONS` and the stand-ins of `Reader`. `NOT_RUN` lists
what cannot run here at all.
"""

import functools
import inspect
import re
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer

import workbench
from tests.engines import toy_server
from tests.stand_ins import RECORDED, streaming_server
from tests.support import running_app, skip_outside_ci
from workbench import jobs
from workbench.cli import main
from workbench.jobs import queue, worker

NOT_RUN = {
    "--distributed-executor-backend ray": "It needs a Ray cluster",
    "uv run pytest": "It is this test suite",
    "jupyter lab": "It waits for a person. test_notebooks.py runs the notebooks",
    "--extra vllm streamlit": "It installs vLLM, and is otherwise the README's line",
}
SUBSTITUTIONS = {
    "lengths=8192+max": "lengths=1536",  # The tiny model has 2,048 positions.
    "count=6": "count=1",
    "--address 0.0.0.0": "--address 127.0.0.1",  # Tests listen on loopback only.
}
FEW_TOKENS = 8
FEW_TIMINGS = "--concurrencies 2 --contexts --input-len 20 --output-len 4 --repeats 1 --starts 1"
# Built from vLLM's message templates. It is no measurement.
SERVER_LOG = """\
Initializing a V1 LLM engine (v0.20.1) with config: model='Qwen/Qwen3-8B', max_seq_len=8192
Model loading took 15.27 GiB memory and 3.1 seconds
Available KV cache memory: 3.50 GiB
Maximum concurrency for 8,192 tokens per request: 3.11x
"""

_COMMAND = re.compile(r"((?:\w+=\S+ )*)uv run (?:--extra (\w+) )*kv-workbench (.*)")
_HUB_ID = re.compile(r"\b(?:Qwen|HuggingFaceTB|meta-llama)/[\w.-]+")
_URL = re.compile(r"https?://[^\s'\",]+")
_LOAD_A_MODEL = ("run", "diagnose", "calibrate", "doctor")
_KEEP_WARM = ("run", "diagnose", "cross-check", "resume", "bench")


def examples(doc):
    """The language and the text of each shell command, and of each block of Python or SQL."""
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", doc.read_text("utf-8")):
        if language == "sh":
            lines = re.sub(r"\\\n\s*", "", block).splitlines()
            yield from (("sh", line) for line in lines if line.strip())
        elif language not in ("json", "text"):
            yield language, block


def arguments(line):
    """What the line passes to `kv-workbench`, or None if it runs another program."""
    found = _COMMAND.fullmatch(line)
    return found and shlex.split(found[3], comments=True)


class ModelToy(toy_server.Toy):
    """The toy server with a real model's tokenizer, so that the torch engine can replay it."""

    def __init__(self, folder):
        super().__init__(models=[str(folder)])
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def answer(self, path, body):
        if path == "/detokenize":
            return {"prompt": self.tokenizer.decode(body["tokens"])}
        if path == "/tokenize":
            return {"tokens": self.tokenizer.encode(body.get("prompt") or _chat(body)).ids}
        return super().answer(path, body)


def _chat(body):
    """The tiny model's chat template."""
    said = [(each["role"], each.get("content") or "") for each in body["messages"]]
    if said[0][0] != "system":
        default = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
        said.insert(0, ("system", default))
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in said)
    return text + "<|im_start|>assistant\n" * body.get("add_generation_prompt", True)


class Reader(ExitStack):
    """Follows one page.

    | The page has | It gets |
    |---|---|
    | A model whose weights are loaded | A tiny random one, in FP8 if the name says so |
    | A comparison | `FEW_TOKENS`, and an engine that stays warm for the next |
    | A vLLM server, launched or running | A toy on loopback; for timings, a recorded stream |
    | A file that the reader brings | `SERVER_LOG`, or a recorded result or metrics |
    | `JOB`, `ID` | A comparison that has failed; the last start-up that was imported |
    """

    def __init__(self, tiny, tiny_fp8):
        super().__init__()
        self.tiny, self.tiny_fp8, self.names = tiny, tiny_fp8, {}
        self.enter_context(_workers_in_this_process())
        self.toys = [ModelToy(tiny) for _ in range(4)]
        self.toy_urls = self.enter_context(toy_server.serving(*self.toys))
        self.recorded_urls = [self.enter_context(streaming_server()).url for _ in range(2)]
        Path("data").mkdir()  # as in a checkout
        Path("server.log").write_text(SERVER_LOG)
        shutil.copy(RECORDED / "detailed.json", "result.json")
        shutil.copy(RECORDED / "metrics.txt", "metrics.txt")

    def follow(self, language, text):
        if any(words in text for words in NOT_RUN):
            return
        for written, stand_in in SUBSTITUTIONS.items():
            text = text.replace(written, stand_in)
        with pytest.MonkeyPatch.context() as patch:
            if language == "python":
                self._python(text, patch)
            elif language == "sql":
                workbench.sql(text)
            elif found := _COMMAND.fullmatch(text):
                for setting in found[1].split():
                    patch.setenv(*setting.split("=", 1))
                self._command(arguments(text), extra=found[2])
            elif text.startswith("uv run streamlit run app.py"):
                with running_app():
                    pass
            else:
                assert language == "sh" and text.startswith("printf "), f"Cannot run: {text}"
                subprocess.run(["sh", "-c", text], check=True)

    def _python(self, code, patch):
        assert not _URL.search(code), "Give a server a stand-in"
        for name in ("run", "diagnose", "chat"):
            patch.setattr(workbench, name, self._on_tiny(getattr(workbench, name)))
        exec(code, self.names)

    def _on_tiny(self, function):
        @functools.wraps(function)
        def call(*given, **keywords):
            bound = inspect.signature(function).bind(*given, **keywords)
            bound.arguments.update(model=self.tiny, max_tokens=FEW_TOKENS, engine="torch")
            return function(*bound.args, **bound.kwargs)

        return call

    def _command(self, words, extra):
        name = words[0]
        if name == "app":
            with running_app([Path(sys.executable).with_name("kv-workbench"), *words, "--port"]):
                return
        if extra == "calibrate":
            _require("llmcompressor")
        if name in _LOAD_A_MODEL:
            words = [_HUB_ID.sub(self._checkpoint, word) for word in words]
        words = self._with_servers(words, launches=extra == "vllm" or "vllm" in words)
        placeholders = {"JOB": self._failed_job, "ID": _last_startup}
        words = [placeholders[word]() if word in placeholders else word for word in words]
        if name in ("run", "diagnose"):
            words += [f"--max-tokens={FEW_TOKENS}", *["--engine=torch"] * _is_local(words)]
        if name == "bench":
            words += [*FEW_TIMINGS.split(), "--load-generator=built-in"]
        words += ["--keep-warm"] * (name in _KEEP_WARM)
        assert main(words) == 0, shlex.join(words)

    def _checkpoint(self, found):
        return str(self.tiny_fp8 if found[0].endswith("-FP8") else self.tiny)

    def _with_servers(self, words, launches):
        urls = iter(self.toy_urls if words[0] == "run" else self.recorded_urls)
        words = [_URL.sub(lambda _: next(urls), word) for word in words]
        if launches and words[0] in ("run", "bench") and "--url" not in words:
            words = [word for word in words if word != "--enforce-eager"]
            words += [f"--url={next(urls)}" for _ in range(words.count("--variant") or 2)]
        return words

    def _failed_job(self):
        def refuse(path, body, handler):
            return path == "/v1/completions" and handler.reply(400, "{}")

        self.toys[1].fault = refuse
        urls = [f"--url={url}" for url in self.toy_urls[:2]]
        assert main(["run", str(self.tiny), "--text=Hello", *urls])
        self.toys[1].fault = None
        return jobs.list_jobs()[0].job_id


@contextmanager
def _workers_in_this_process():
    """Threads take the place of worker processes, each of which would import torch afresh."""
    threads = []

    def alive(tag):
        return queue.worker_file(tag, "pid").exists()

    def serve(tag):
        serving = worker.Worker(tag)
        try:
            serving.serve()
        finally:
            # The system frees a process's lock on the device. A thread's would block the next job.
            serving.device.release(force=True)

    def start(tag):
        if not alive(tag):
            queue.worker_file(tag, "pid").write_text("0")
            threads.append(threading.Thread(target=serve, args=[tag], daemon=True))
            threads[-1].start()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "_alive", alive)
        patch.setattr(queue, "ensure_worker", start)
        patch.setattr(worker, "_output_to", nullcontext)
        try:
            yield
        finally:
            jobs.release()
            for thread in threads:
                thread.join(60)


def _is_local(words):
    return words[0] == "run" and not any(word.startswith("--url") for word in words)


def _last_startup():
    return workbench.list_startups()["startup_id"].iloc[0]


def _require(module):
    if not find_spec(module):
        skip_outside_ci(f"this page needs {module}")
