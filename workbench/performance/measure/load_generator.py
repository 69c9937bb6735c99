"""Streams a load at a server and times it as `vllm bench serve` does, without needing vLLM."""

import asyncio
import json
import random
import secrets
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import httpx

from workbench.core.outside_text import quoted
from workbench.engines.vllm.client import GREEDY, Client
from workbench.engines.vllm.connection import (
    CONNECT_S,
    PLAIN,
    Limits,
    check_not_compressed,
    too_large,
    too_slow,
)
from workbench.engines.vllm.transport import auth_headers
from workbench.performance.analysis.latency import Timing, summarize
from workbench.performance.measure.spec import SpeedLoad
from workbench.performance.points import LoadFigures

BUILT_IN = "built-in"
# Ordinary tokens in every vocabulary in use: past the control and byte tokens, below 32,000.
_TOKEN_IDS = range(1000, 30000)
# A token's event takes a few hundred bytes.
LIMITS = Limits(3600, 64 * 2**20)
_LONGEST_LINE_BYTES = 2**20

# A request's JSON.
Body = dict[str, Any]


def request_bodies(model: str, step: SpeedLoad, seed: int) -> list[Body]:
    """The same seed gives every variant the same prompts."""
    chooser = random.Random(seed)
    shared = {
        "model": model,
        "max_tokens": step.load.output_len,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }

    def body() -> Body:
        # A salt that the server has never seen rules out a prefix-cache hit.
        prompt = chooser.choices(_TOKEN_IDS, k=step.load.input_len)
        return shared | GREEDY | {"prompt": prompt, "cache_salt": secrets.token_hex(16)}

    if step.sweep == "prefix_hit":
        return [body()] * step.requests
    return [body() for _ in range(step.requests)]


def send(
    client: Client, bodies: list[Body], concurrency: int, tick: Callable[[], None]
) -> LoadFigures:
    """`tick` is called while waiting, and may raise to stop the load.

    A failed request is counted and never tried again, since a second try would change the load.
    """
    return asyncio.run(_send(client, bodies, concurrency, tick))


async def _send(
    client: Client, bodies: list[Body], concurrency: int, tick: Callable[[], None]
) -> LoadFigures:
    timings: list[Timing] = []

    async def one_client(http: httpx.AsyncClient, queue: Iterator[bytes]) -> None:
        async with http:
            for content in queue:
                timings.append(await _time_request(http, content))

    queue = iter([json.dumps(body).encode() for body in bodies])
    headers = auth_headers(client.url) | PLAIN | {"Content-Type": "application/json"}
    tls = httpx.create_ssl_context()
    # One connection pool for each client: httpx searches a shared pool on every request.
    connections = [
        httpx.AsyncClient(
            base_url=client.url,
            headers=headers,
            timeout=httpx.Timeout(None, connect=CONNECT_S),
            trust_env=client.uses_proxy_settings,
            verify=tls,
        )
        for _ in range(concurrency)
    ]
    started_s, cpu_s = time.perf_counter(), time.thread_time()
    clients = asyncio.gather(*(one_client(http, queue) for http in connections))
    try:
        while not (await asyncio.wait([clients], timeout=0.5))[0]:
            tick()
        duration_s = time.perf_counter() - started_s
    finally:
        if clients.cancel():
            await asyncio.gather(clients, return_exceptions=True)
    clients.result()
    return summarize(timings, duration_s) | {
        "load_generator": BUILT_IN,
        "client_cpu_share": (time.thread_time() - cpu_s) / duration_s,
    }


async def _time_request(http: httpx.AsyncClient, content: bytes) -> Timing:
    times_s, usage = [time.perf_counter()], None
    try:
        async with (
            asyncio.timeout(LIMITS.total_s),
            http.stream("POST", "/v1/completions", content=content) as reply,
        ):
            check_not_compressed(reply)
            if not reply.is_success:
                said = (await anext(reply.aiter_bytes(4096), b"")).decode(errors="replace")
                return Timing(error=f"HTTP {reply.status_code}: {quoted(said)}")
            # Split as bytes: generated text may hold characters that count as line ends in text.
            pending = b""
            async for data in reply.aiter_bytes():
                *lines, pending = (pending + data).split(b"\n")
                if reply.num_bytes_downloaded > LIMITS.size_bytes:
                    raise too_large(LIMITS)
                if len(pending) > _LONGEST_LINE_BYTES:
                    return Timing(error="The answer is not a stream of events.")
                for line in lines:
                    if not line.startswith(b"data:") or line[5:].strip() == b"[DONE]":
                        continue
                    chunk = json.loads(line[5:])
                    if chunk.get("error"):
                        return Timing(error=quoted(json.dumps(chunk["error"])))
                    if chunk.get("choices"):
                        times_s.append(time.perf_counter())
                    usage = chunk.get("usage") or usage
    except TimeoutError:
        return Timing(error=f"LimitError: {too_slow(LIMITS)}")
    except (httpx.HTTPError, ValueError) as problem:
        return Timing(error=quoted(f"{type(problem).__name__}: {problem}"))
    if len(times_s) < 2 or not usage:
        return Timing(error="The stream ended without tokens or without their count.")
    ttft_s, *gaps_s = (later - earlier for earlier, later in pairwise(times_s))
    return Timing(usage["prompt_tokens"], usage["completion_tokens"], ttft_s, gaps_s)
