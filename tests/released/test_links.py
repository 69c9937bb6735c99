"""Links that people have kept: every page opens, with the settings that its URL holds."""

from urllib.parse import parse_qsl

import pytest
import streamlit as st
from playwright.sync_api import expect

from tests.released.support import open_page, restore
from tests.released.test_arguments import FLAGS

pytestmark = pytest.mark.slow

SETUP = "model=Qwen/Qwen3-4B&gpu=L40S&gpu_memory_gib=40&vllm_version=0.30.0&weights_gib=9"
LOAD = "input_len=777&output_len=55&concurrency=3"
EACH_FLAG = "&".join(f"{k}={' '.join(v) if isinstance(v, list) else v}" for k, v in FLAGS.items())
# Pages, and the parameters that each must change what it shows. Names in braces stand for ids.
LINKS = {
    "memory": f"{SETUP}&{EACH_FLAG}",
    "run": "model=Qwen/Qwen3-0.6B&variants=bf16/bf16 fp8/fp8",
    "compare?experiment={quality}": "experiment=demo",
    "results": "experiment=demo",
}
SHOWN = [
    "selectbox",
    "multiselect",
    "radio",
    "checkbox",
    "number_input",
    "text_input",
    "text_area",
    "button_group",
    "subheader",
    "markdown",
    "caption",
    "code",
]


def shown(page, query):
    app = open_page(page, query)
    return [str(element.value) for kind in SHOWN for element in app.get(kind)]


@pytest.mark.parametrize("link", LINKS)
def test_each_parameter_changes_what_a_page_shows(link, home, monkeypatch):
    # A page that runs alone has no other page to link to.
    monkeypatch.setattr(st.delta_generator.DeltaGenerator, "page_link", lambda *_, **__: None)
    monkeypatch.setattr(st, "page_link", lambda *_, **__: None)
    ids = {f"{{{kind}}}": experiment_id for kind, experiment_id in restore(home).items()}

    def pairs(query):
        return [(key, ids.get(value, value)) for key, value in parse_qsl(query)]

    page, _, query = link.partition("?")
    base = dict(pairs(query))
    plain = shown(page, base)
    assert shown(page, base) == plain
    for key, value in pairs(LINKS[link]):
        assert shown(page, base | {key: value}) != plain, f"{key}={value}"


@pytest.mark.parametrize("route", ["", "speed", "size", "cost"])
def test_a_link_to_a_load_opens_with_its_model_and_load(route, page, app_url):
    page.goto(f"{app_url}/{route}?model=Qwen/Qwen3-4B&gpu=L40S&{LOAD}")
    expect(page.locator("input[value='777']").first).to_be_attached(timeout=60_000)
    expect(page.get_by_text("Page not found")).to_have_count(0)
    assert "Qwen3-4B" in page.content()
