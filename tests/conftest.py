import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import running_app, skip_outside_ci

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers fill the cores. More threads each would only spin while they wait for one.
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_xdist_auto_num_workers(config):
    """Unasked, only the whole fast set runs in parallel. Others time things, or fill the cores."""
    whole = config.option.markexpr.startswith("not slow") and not config.option.file_or_dir
    return min(os.cpu_count() or 1, 4) if whole else 0


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cpu_vllm" in item.fixturenames:
            item.add_marker("serves")


def pytest_collection_finish():
    # The garbage collector would otherwise walk all of torch and transformers again and again.
    gc.freeze()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets its own empty state, and any worker that it starts leaves soon after."""
    monkeypatch.setenv("KV_WORKBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("KV_WORKBENCH_IDLE_S", "5")
    return tmp_path / "home"


def vllm_python(name):
    path = os.environ.get(f"KV_TEST_VLLM_{name}")
    if not path or not Path(path).exists():
        skip_outside_ci(f'no {name.lower()} vLLM build: run eval "$(.ci/vllm-envs)"')
    return path


@pytest.fixture(scope="session")
def official_vllm():
    """The Python of an environment with official vLLM 0.36."""
    return vllm_python("OFFICIAL")


@pytest.fixture(scope="session")
def cpu_vllm():
    """The Python of an environment with a vLLM that serves on the CPU."""
    return vllm_python("CPU")


# Not for the session: Playwright keeps an event loop running, which would stop `asyncio.run`.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        skip_outside_ci("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=quiet)
        yield chromium
        chromium.close()


@pytest.fixture
def app_url(home):
    with running_app() as url:
        yield url


@pytest.fixture
def page(browser):
    """A browser tab. The test fails if it asks for anything off this machine."""
    context = browser.new_context(viewport={"width": 1440, "height": 1000})
    context.set_default_timeout(60_000)
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    context.route(lambda url: url.startswith("http") and "//127.0.0.1:" not in url, refuse)
    yield context.new_page()
    context.close()
    assert outside == []
