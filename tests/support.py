"""Helpers that tests of several packages share."""

import os
import socket
import subprocess
import sys
import time
import types
import typing
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parent.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_app(command=None, cwd=ROOT):
    """Serve the app on a free loopback port. The port is added to the end of `command`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = command or [sys.executable, "-m", "streamlit", "run", "app.py", "--server.port"]
    environment = os.environ | {"STREAMLIT_SERVER_HEADLESS": "true"}
    process = subprocess.Popen([*command, str(port)], cwd=cwd, env=environment)
    try:
        wait_for(lambda: listening(port) or process.poll() is not None)
        assert process.poll() is None, "the app did not start"
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def settle(page):
    """Wait until Streamlit has finished, and check that it drew the page and no traceback."""
    page.wait_for_timeout(400)
    page.wait_for_selector('[data-testid="stApp"][data-test-script-state="notRunning"]')
    page.wait_for_selector('[data-testid="stSkeleton"]', state="detached")
    assert page.get_by_test_id("stException").all_inner_texts() == []
    assert page.get_by_text("Page not found").count() == 0


def go(page, name):
    """Open a page from the bar at the top."""
    page.get_by_test_id("stTopNavLink").filter(has_text=name).click()
    page.wait_for_url(f"**/{name.lower()}*")
    settle(page)


def choose(page, label, typed):
    box = page.get_by_role("combobox", name=label).first
    # A scroll closes the list.
    box.scroll_into_view_if_needed()
    settle(page)
    box.fill(typed)
    page.get_by_role("option").first.click()
    settle(page)


def give_servers(page, urls):
    """On Live. What is typed while the page is first drawn can be lost, so wait for its end."""
    page.locator(".live textarea:disabled").wait_for()
    for position, url in enumerate(urls):
        settle(page)
        field = page.get_by_label("URL of the").nth(position)
        field.fill(url)
        field.press("Enter")
    page.locator(".live textarea:enabled").wait_for()
    settle(page)


def open_page(name, **query):
    """Run one page without a browser. `app.py` is an ASGI app, which AppTest cannot run."""
    from streamlit.testing.v1 import AppTest

    app = AppTest.from_file(str(ROOT / "pages" / f"{name}.py"), default_timeout=120)
    app.query_params.update(query)
    app.run()
    assert not app.exception
    return app


def cpu_vllm_environment(python):
    """Settings under which the product launches the CPU build of vLLM."""
    return {
        "KV_WORKBENCH_VLLM_COMMAND": f"{python} -m vllm.entrypoints.openai.api_server --model",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }


def group_members(group_id):
    """The live processes of a process group."""
    members = []
    for process in psutil.process_iter(["status"]):
        with suppress(OSError):
            if (
                process.info["status"] != psutil.STATUS_ZOMBIE
                and os.getpgid(process.pid) == group_id
            ):
                members.append(process)
    return members


def assert_row_fits_table(row_type, table):
    """A TypedDict has the table's columns, each with the kind of value that the column holds."""
    import pyarrow as pa

    from workbench.store import schema

    kinds = {
        str: pa.types.is_string,
        bool: pa.types.is_boolean,
        int: pa.types.is_integer,
        float: pa.types.is_floating,
        datetime: pa.types.is_timestamp,
        list: pa.types.is_list,
    }
    layout, hints = schema.layouts()[table], typing.get_type_hints(row_type)
    assert set(hints) == set(layout.names)
    for name, hint in hints.items():
        united = typing.get_origin(hint) in (typing.Union, types.UnionType)
        options = set(typing.get_args(hint)) if united else {hint}
        [kind] = (typing.get_origin(each) or each for each in options - {types.NoneType})
        assert kinds[str if kind is typing.Literal else kind](layout.field(name).type), name
        assert layout.field(name).nullable or types.NoneType not in options, name
