import pytest
import streamlit as st

from tests.support import open_page
from workbench.api import finding_out
from workbench.ui.run import job_panel

HUGE = "Qwen/Qwen3-Coder-480B-A35B-Instruct"


@pytest.fixture(autouse=True)
def no_links(monkeypatch):
    # A page that runs alone has no other page to link to.
    monkeypatch.setattr(st, "page_link", lambda *_, **__: None)


def text_of(*elements):
    return " ".join(each.value for each in elements).replace("\\", "").replace("\u2060", "")


def test_a_kind_of_load_stands_in_the_url_as_its_figures():
    app = open_page("overview", load="own", concurrency="3")
    app.selectbox(key="widget_load").set_value("agent").run()
    assert "Coding agent assumes 32 conversations at once" in text_of(*app.caption)
    app.session_state["more_open"] = True
    app.selectbox(key="widget_load").set_value("own").run()
    app.session_state["more_open"] = True
    app.number_input(key="widget_length_cv").set_value(50).run()
    assert app.query_params["length_cv"] in ("0.5", ["0.5"])


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"model": "![x](y)"}, "not a catalogue name"),
        ({"gpu": "mine"}, "Enter its memory"),
        ({"gpu": "mine", "gpu_memory_gib": "48"}, "bandwidth"),
        ({"input_len": "many"}, "input_len must be a number"),
        ({"gpu_per_hour": "-1"}, "gpu_per_hour must be a number"),
        ({"input_len": "9000000"}, "longer than its limit"),
        ({"model": "gpt-oss-20b", "gpu": "T4"}, "MXFP4"),
    ],
)
def test_an_odd_question_is_told_why_it_has_no_answer(query, words):
    app = open_page("overview", **query)
    assert words in text_of(*app.error, *app.warning, *app.info, *app.markdown)


def test_run_uses_a_stand_in_only_when_asked_and_names_it(monkeypatch):
    launched = []
    monkeypatch.setattr(job_panel, "launch", launched.append)
    query = {"model": HUGE, "engine": "torch", "workload": "Prompt set"}
    app = open_page("run", **query, stand_in_for="Qwen/Qwen3-8B")
    assert f"{HUGE} is too large" in text_of(*app.warning)
    assert f"kv-workbench run {HUGE}" in text_of(*app.code)
    app = open_page("run", **query, stand_in_for=HUGE)
    next(button for button in app.button if button.label == "Compare").click().run()
    assert [(s.model, s.name) for s in launched] == [(finding_out.STAND_IN, f"Stand-in for {HUGE}")]
    assert app.selectbox(key="widget_model").value == HUGE


def test_utilization_is_typed_as_a_percentage():
    app = open_page("memory", gpu_memory_utilization="0.85")
    app.session_state["more_flags"] = True
    field = app.run().number_input(key="widget_gpu_memory_utilization")
    assert field.value == 85
    app.session_state["more_flags"] = True
    assert "--gpu-memory-utilization 0.925" in field.set_value(92.5).run().code[-1].value


def test_a_fleet_is_ranked_by_the_prices_in_its_link():
    link = {"other_gpus": "L40S", "price_h100_sxm": "3", "price_l40s": "1", "request_rate": "0.5"}
    app = open_page("overview", model="Qwen3-4B", output_len="20", **link)
    assert "FP8 saves no GPUs here: this load needs 1 L40S GPU" in text_of(*app.markdown)
    assert app.code[0].value.startswith("vllm serve Qwen/Qwen3-4B") and not app.error


def test_any_kind_of_load_can_have_a_rate():
    app = open_page("overview", request_rate="0.5")
    app.selectbox(key="widget_load").set_value("retrieval").run()
    assert "this load needs" in text_of(*app.markdown)
    assert "Retrieval assumes prompts of" in text_of(*app.caption)


def test_a_card_of_unknown_bandwidth_asks_for_it():
    app = open_page("overview", gpu="Mine", gpu_memory_gib="48", price_mine="2")
    assert "memory bandwidth of Mine is unknown" in text_of(*app.error)
    app.number_input(key="widget_bandwidth_gb_s").set_value(900).run()
    assert "Use FP8 weights" in text_of(*app.markdown) and not app.error


def test_a_trace_stands_in_the_url_and_can_be_left(monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "0")
    rows = "".join(f"{n % 5},{n // 5},{300 * (1 + n // 5)},20\n" for n in range(20))
    app = open_page("overview", input_len="9", output_len="9")

    def upload(text):
        app.session_state["more_open"] = True
        app.run().file_uploader[0].set_value(("day.csv", text.encode(), "text/csv"))
        app.session_state["more_open"] = True
        app.run()

    upload("input,output\nmany,1")
    assert "day.csv line 2" in text_of(*app.error) and "trace" not in app.query_params
    upload(f"session,turn,input,output\n{rows}")
    link = {
        key: value[0] if isinstance(value, list) else value
        for key, value in app.query_params.items()
    }
    assert "the 20 requests of day.csv" in text_of(*open_page("overview", **link).caption)
    charts = open_page("speed", **link, speed_view="Conversations")
    assert len(charts.get("plotly_chart")) == 2 and "are found in" in text_of(*charts.subheader)
    gone = open_page("overview", **link | {"trace": "../results"})
    assert "was not uploaded here" in text_of(*gone.warning) and gone.code
