"""Links that people have kept: the routes, and every parameter of their URLs."""

from urllib.parse import parse_qsl, urlsplit

import pytest
import streamlit as st

from tests.released.support import open_page, restore
from tests.released.test_arguments import FLAGS, MARGINS

pytestmark = pytest.mark.slow

SETUP = "model=Qwen/Qwen3-4B&gpu=L40S&gpu_memory_gib=40&vllm_version=0.30.0&weights_gib=9"
LOAD = "input_len=777&output_len=55&concurrency=3"
EACH_FLAG = "&".join(f"{k}={' '.join(v) if isinstance(v, list) else v}" for k, v in FLAGS.items())
EACH_MARGIN = "&".join(f"margin_{name}={value}" for name, value in MARGINS.items())
# A link, and the parameters that each must change what it shows. Names in braces stand for ids.
LINKS = {
    "memory": f"{SETUP}&{EACH_FLAG}&claim=latent&memory_view=Context&memory_view=Users"
    "&memory_view=Layers&memory_view=Formula&memory_view=What if: attention"
    "&memory_view=What if: no paging&memory_view=Which GPUs",
    "memory?model=Qwen/Qwen3-8B&gpu=RTX 4090&vllm_version=0.20.1": "measured_overhead=True",
    "memory?memory_view=Context": "users=9",
    "memory?memory_view=What if: no paging": "length_mix=100:50 900:50",
    "speed": f"{SETUP}&{LOAD}&tensor_parallel_size=2&enforce_eager=True&what_if_draft_tokens=2"
    "&speed_view=Concurrency&speed_view=Bandwidth&speed_view=Recommendation"
    "&speed_view=Measurements&speed_view=Published&speed_experiment={speed}",
    "speed?what_if_draft_tokens=2": "acceptance_rate=0.3",
    "speed?gpu=Mine&gpu_memory_gib=48": "bandwidth_gb_s=900&bf16_tflops=100",
    "speed?gpu=Mine&gpu_memory_gib=48&bandwidth_gb_s=900": "rates_of=Another",
    "speed?speed_view=Concurrency": "speed_figure=Time to first token"
    "&speed_figure=Time per output token",
    "speed?speed_view=Recommendation": "priority=ttft&priority=tpot",
    "speed?speed_experiment={speed}": "also={imported}",
    "cost": f"{SETUP}&{LOAD}&gpu_per_hour=7&busy_percent=40&min_tokens_per_s=33"
    "&cost_view=Reloading a cache&cost_view=Prefix check&cost_view=API caching",
    "cost?cost_view=Reloading a cache": "cpu_gb_s=11&ssd_gb_s=2",
    "cost?cost_view=API caching": "preset=Gemini 3.8 Flash&prefix_tokens=99&fresh_tokens=9"
    "&requests_per_hour=2&input_per_million=9&cached_per_million=0.01&write_per_million=11"
    "&storage_per_million_hour=3&minimum_tokens=9000&expiry_minutes=1",
    "run?engine=torch": f"model=Qwen/Qwen3-0.6B&engine=vllm&engine=attach&{EACH_MARGIN}"
    "&variants=bf16/bf16 fp8/fp8&max_tokens=9&thinking=on&thinking=off&chat_template=False"
    "&workload=Prompt set&workload=Upload&workload=Speed&job={quality}",
    "run?engine=vllm": "max_model_len=4096",
    "run?workload=Prompt set": "prompt_set=code",
    "run?workload=Prompt set&prompt_set=needles": "needle_lengths=600 max&needle_depths=0.5"
    "&needle_count=3&needle_language=ko",
    "run?engine=vllm&workload=Speed": "bench_concurrencies=2 4&bench_contexts=none&bench_name=mine"
    "&bench_repeats=5&bench_generator=built-in&bench_input_len=7&bench_requests=9"
    "&bench_output_len=11&bench_prefix_tokens=99&bench_starts=3",
    "run?engine=attach&workload=Speed": "bench_gpu=L4&bench_gpus=4",
    "compare?experiment={quality}": f"experiment=demo&{EACH_MARGIN}&section=Verdicts&section=Tasks"
    "&section=Why&section=Engine",
    "compare?experiment=demo": "run=2&prompt=11",
    "results": "experiment=demo&search=diagnosis&only_tag=kept&only_model=Qwen/Qwen3-8B"
    "&only_kind=speed&only_origin=measured&only_verdict=degraded"
    "&results=Two runs&results=SQL&results=Import",
    "results?results=Two runs": "first=demo-2&second=demo-3",
    "results?results=SQL": "sql=SELECT 7&source=demo"
    "&saved=Mean KL of each variant, beside its control",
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


def test_the_routes(page, app_url):
    page.goto(app_url)
    links = page.get_by_test_id("stTopNavLink")
    links.first.wait_for()
    routes = {urlsplit(href).path for href in links.evaluate_all("all => all.map(a => a.href)")}
    assert routes >= {"/", "/memory", "/speed", "/cost", "/run", "/compare", "/results"}
