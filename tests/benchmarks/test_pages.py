"""How fast pages answer, beside a trivial Streamlit page with one Plotly chart."""

import statistics
import sys
import time

import pytest

from tests.made_up import save_comparison
from tests.support import running_app, settle

pytestmark = pytest.mark.benchmark
TRIVIAL_PAGE = """
import plotly.graph_objects as go
import streamlit as st

size = st.sidebar.number_input("Size", value=4096)
st.subheader(f"The size is {size}")
st.plotly_chart(go.Figure(go.Bar(x=["a", "b"], y=[size, 1000], text=[size, 1000])))
"""
# Streamlit's default, which this project's own configuration turns off.
COLLECTING = "--runner.postScriptGC=true"
# Milliseconds from Enter until the script has ended and the page, chart included, shows other text.
REDRAW = """() => {
    const drawing = () => document.querySelector('[data-testid="stMain"]').textContent;
    const before = drawing();
    window.redrawn = new Promise((resolve, reject) => addEventListener("keydown", () => {
        setTimeout(reject, 20000);
        const start = performance.now();
        const look = () => {
            const idle = document.querySelector('[data-test-script-state="notRunning"]');
            const done = () => resolve(performance.now() - start);
            // One more frame, in which Plotly draws.
            if (idle && drawing() !== before) requestAnimationFrame(() => setTimeout(done));
            else requestAnimationFrame(look);
        };
        look();
    }, { once: true, capture: true }));
}"""
CLICK = """async (token) => {
    const start = performance.now();
    token.click();
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - start;
}"""


@pytest.fixture
def trivial_command(tmp_path):
    script = tmp_path / "trivial.py"
    script.write_text(TRIVIAL_PAGE)
    return [sys.executable, "-m", "streamlit", "run", str(script), COLLECTING, "--server.port"]


def redraw_ms(page, url, label):
    page.goto(url)
    page.locator(".js-plotly-plot .main-svg").first.wait_for()
    times = []
    for step in range(1, 22):
        settle(page)
        field = page.get_by_role("spinbutton", name=label)
        field.fill(str(4096 * (step + 1)))
        page.evaluate(REDRAW)
        field.press("Enter")
        times.append(page.evaluate("window.redrawn"))
    return statistics.median(times)


def test_redraw(page, trivial_command):
    with running_app(trivial_command) as url:
        trivial_ms = redraw_ms(page, url, "Size")
    with running_app([word for word in trivial_command if word != COLLECTING]) as url:
        tuned_ms = redraw_ms(page, url, "Size")
    labels = {"memory": "Context (tokens)", "speed": "Prompt (tokens)"}
    with running_app() as url:
        ratios = {
            name: round(redraw_ms(page, f"{url}/{name}", label) / trivial_ms, 2)
            for name, label in labels.items()
        }
    print(f"\ntrivial redraw {trivial_ms:.0f} ms; ratios {ratios}")
    against_tuned = {name: round(each * trivial_ms / tuned_ms, 2) for name, each in ratios.items()}
    print(f"with our configuration it takes {tuned_ms:.0f} ms; ratios {against_tuned}")
    assert max(ratios.values()) <= 2


def first_page_s(browser, command, last_element):
    """From the command to the whole page, with a cold server and a cold browser cache."""
    with browser.new_context() as context:
        page = context.new_page()
        start = time.perf_counter()
        with running_app(command) as url:
            page.goto(url)
            page.locator(last_element).first.wait_for()
            return time.perf_counter() - start


def test_first_page(browser, trivial_command):
    starts = [(trivial_command, ".js-plotly-plot .main-svg"), (None, "text=This machine")]
    rounds = [[first_page_s(browser, *start) for start in starts] for _ in range(5)]
    trivial_s, ours_s = map(statistics.median, zip(*rounds, strict=True))
    print(f"\nfirst page: trivial {trivial_s:.1f} s, ours {ours_s / trivial_s:.2f}×")
    assert ours_s / trivial_s <= 1.5


def test_token_view_at_20000_tokens(page, trivial_command):
    with running_app(trivial_command) as url:
        trivial_ms = redraw_ms(page, url, "Size")
    text = ("A line of ordinary words, long enough to wrap in its box.\n" * 400)[:20_000]
    opened_s = {}
    with running_app() as url:
        for length in (100, 101, 20_000):
            save_comparison(text[:length], list(range(7, length, 50)), f"length-{length}")
            start = time.perf_counter()
            page.goto(f"{url}/compare?experiment=length-{length}")
            page.locator(".kv-selected").wait_for()
            opened_s[length] = time.perf_counter() - start
        settle(page)
        tokens = page.locator(".kv-token")
        assert tokens.count() == 2 * 20_000
        click_ms = statistics.median(tokens.nth(n).evaluate(CLICK) for n in range(5, 20_000, 2000))
    print(
        f"\n20,000 tokens: {opened_s[20_000]:.1f} s, {opened_s[20_000] / opened_s[101]:.1f}× "
        f"a hundred; a click takes {click_ms:.0f} ms, {click_ms / trivial_ms:.2f}× a trivial redraw"
    )
    assert click_ms / trivial_ms <= 2
