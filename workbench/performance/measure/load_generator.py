"""Streams a load at a server and times it as `vllm bench serve` does, without needing vLLM."""

import asyncio
import json
import random
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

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
TOKEN_IDS = range(1000, 30000)
# A token's event takes a few hundred bytes.
LIMITS = Limits(3600, 64 * 2**20)
_LONGEST_LINE_BYTES = 2**20
# vLLM closes a connection after five idle seconds, which a pause between turns would race with.
_KEEP_ALIVE = httpx.Limits(keepalive_expiry=2)

# A request's JSON.
Body = dict[str, Any]


@dataclass
class Turn:
    pause_s: float  # after the reply before it
    body: Body
    reply_ids: list[int] = field(default_factory=list)  # filled in where the body asks for them


class Script(NamedTuple):
    """A conversation, which starts at `at_s` or when a client is free. It may have one turn."""

    at_s: float
    turns: Iterable[Turn]


def body_for(model: str, prompt: list[int], max_tokens: int, cache_salt: str) -> Body:
    """Only requests with one salt can hit each other's prefixes."""
    streamed = {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    own = {"model": model, "prompt": prompt, "max_tokens": max_tokens, "cache_salt": cache_salt}
    return own | streamed | GREEDY


def request_bodies(model: str, step: SpeedLoad, seed: int) -> list[Body]:
    """The same seed gives every variant the same prompts."""
    chooser = random.Random(seed)

    def body() -> Body:
        prompt = chooser.choices(TOKEN_IDS, k=step.load.input_len)
        return body_for(model, prompt, step.load.output_len, secrets.token_hex(16))

    if step.sweep == "prefix_hit":
        return [body()] * step.requests
    return [body() for _ in range(step.requests)]


def send(
    client: Client, bodies: list[Body], concurrency: int, tick: Callable[[], None]
) -> LoadFigures:
    """Single requests, each as soon as a client is free."""
    return play(client, [Script(0, [Turn(0, body)]) for body in bodies], concurrency, tick)


def play(
    client: Client, scripts: list[Script], concurrency: int, tick: Callable[[], None]
) -> LoadFigures:
    """`tick` is called while waiting, and may raise to stop the load.

    A failed request is counted and never tried again, since a second try would change the load.
    """
    return asyncio.run(_play(client, scripts, concurrency, tick))


async def _play(
    client: Client, scripts: list[Script], concurrency: int, tick: Callable[[], None]
) -> LoadFigures:
    timings: list[Timing] = []
    headers = auth_headers(client.url) | PLAIN | {"Content-Type": "application/json"}
    tls, places = httpx.create_ssl_context(), asyncio.Semaphore(concurrency)

    def connection() -> httpx.AsyncClient:
        # One pool for each client: httpx searches a shared pool on every request.
        return httpx.AsyncClient(
            base_url=client.url,
            headers=headers,
            timeout=httpx.Timeout(None, connect=CONNECT_S),
            limits=_KEEP_ALIVE,
            trust_env=client.uses_proxy_settings,
            verify=tls,
        )

    async def converse(turns: Iterable[Turn]) -> None:
        http = idle.pop() if idle else connection()
        try:
            replied_s = time.perf_counter()
            for turn in turns:
                content = json.dumps(turn.body).encode()
                if turn.pause_s:
                    await asyncio.sleep(replied_s + turn.pause_s - time.perf_counter())
                timings.append(await _time_request(http, content, turn.reply_ids))
                replied_s = time.perf_counter()
        finally:
            idle.append(http)
            places.release()

    async def start_each() -> None:
        async with asyncio.TaskGroup() as under_way:
            for at_s, turns in scripts:
                if (early_s := started_s + at_s - time.perf_counter()) > 0:
                    await asyncio.sleep(early_s)
                await places.acquire()
                under_way.create_task(converse(turns))

    idle = [connection() for _ in range(min(concurrency, sum(not s.at_s for s in scripts)))]
    started_s, cpu_s = time.perf_counter(), time.thread_time()
    sending = asyncio.create_task(start_each())
    try:
        while not (await asyncio.wait([sending], timeout=0.5))[0]:
            tick()
        duration_s, cpu_s = time.perf_counter() - started_s, time.thread_time() - cpu_s
    finally:
        if sending.cancel():
            await asyncio.gather(sending, return_exceptions=True)
        await asyncio.gather(*(http.aclose() for http in idle))
    sending.result()
    figures = summarize(timings, duration_s)
    return figures | {"load_generator": BUILT_IN, "client_cpu_share": cpu_s / duration_s}


async def _time_request(http: httpx.AsyncClient, content: bytes, reply_ids: list[int]) -> Timing:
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
                        match chunk["choices"]:
                            case [{"token_ids": list(token_ids)}]:
                                reply_ids += token_ids
                    usage = chunk.get("usage") or usage
    except TimeoutError:
        return Timing(error=f"LimitError: {too_slow(LIMITS)}")
    except (httpx.HTTPError, ValueError) as problem:
        return Timing(error=quoted(f"{type(problem).__name__}: {problem}"))
    if len(times_s) < 2 or not usage:
        return Timing(error="The stream ended without tokens or without their count.")
    ttft_s, *gaps_s = (later - earlier for earlier, later in pairwise(times_s))
    return Timing(usage["prompt_tokens"], usage["completion_tokens"], ttft_s, gaps_s)
