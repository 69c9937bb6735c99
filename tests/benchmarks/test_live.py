"""How soon the Live page shows a warm engine's tokens, beside that engine with no page."""

import statistics
import time

import pytest

from tests.support import SMALL_MODEL, running_app
from workbench import jobs
from workbench.core.progress import Progress
from workbench.engines.warm.pool import EnginePool
from workbench.engines.warm.stage import Stage
from workbench.quality.live.runner import TurnRunner
from workbench.quality.live.spec import LiveSpec

pytestmark = pytest.mark.benchmark
MESSAGE = "Write a short story about a lighthouse keeper."
TOKENS = 64
REPEATS = 3
# Seconds from Enter until every column has a token, and until the text is shaded and described.
WATCH = """(room) => {
    const columns = () => [...room.querySelectorAll(".turn:not([hidden]) .text")];
    const until = (condition) => new Promise((resolve) => {
        const watcher = new MutationObserver(() => {
            if (!condition()) return;
            watcher.disconnect();
            requestAnimationFrame(() => resolve(performance.now()));
        });
        watcher.observe(room, { childList: true, subtree: true });
    });
    window.timed = new Promise((resolve) => addEventListener("keydown", async () => {
        const start = performance.now();
        const ends = await Promise.all([
            until(() => columns().length && columns().every((text) => text.children.length)),
            until(() => room.querySelector(".turn:not([hidden]) .description")),
        ]);
        resolve(ends.map((end) => (end - start) / 1000));
    }, { once: true, capture: true }));
}"""


def on_the_page_s(page):
    page.get_by_label("Message").fill(MESSAGE)
    page.locator(".live .progress").wait_for(state="detached", timeout=300_000)
    page.wait_for_timeout(1500)
    page.locator(".live").evaluate(WATCH)
    page.get_by_label("Message").press("Enter")
    first_s, whole_s = page.evaluate("window.timed")
    assert page.locator(".text .token").count() == 2 * TOKENS
    page.get_by_role("button", name="New chat").click()
    page.locator(".example").first.wait_for()
    page.wait_for_timeout(1000)
    return first_s, whole_s


def test_first_tokens_and_the_whole_turn(page, monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "300")
    spec = LiveSpec(model=SMALL_MODEL, engine="torch", message=MESSAGE, max_tokens=TOKENS)
    stage = Stage(spec, EnginePool().engine(spec), Progress())

    def in_the_engine_s():
        start = time.perf_counter()
        TurnRunner(spec, stage, Progress()).run()
        return time.perf_counter() - start

    with running_app() as url:
        page.goto(f"{url}/live?engine=torch&reply_tokens={TOKENS}")
        try:
            # They take turns, so that a drift favours neither. The first of each warms up.
            rounds = [(*on_the_page_s(page), in_the_engine_s()) for _ in range(1 + REPEATS)]
        finally:
            jobs.release()
    first_s, whole_s, engine_s = map(statistics.median, zip(*rounds[1:], strict=True))
    print(
        f"\nFirst tokens after {first_s:.2f} s, {first_s / whole_s:.0%} of the whole {whole_s:.2f} "
        f"s, which is {whole_s / engine_s:.2f} times the engine's {engine_s:.2f} s."
    )
    assert first_s <= min(whole_s, engine_s) / 5
    assert whole_s <= 1.25 * engine_s
