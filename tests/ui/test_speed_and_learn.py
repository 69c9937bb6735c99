import json

import pytest
from streamlit.testing.v1 import AppTest

from tests.support import ROOT, open_page
from workbench.api.benchmarks import import_benchmark
from workbench.api.measurements import stored_points
from workbench.performance.predict.comparison import SpeedComparison
from workbench.performance.published import published_comparisons

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"


def traces(app):
    return {t["name"]: t for t in json.loads(app.get("plotly_chart")[0].proto.spec)["data"]}


def text_of(elements):
    return " ".join(element.value for element in elements).replace("\\", "")


def import_two_lengths(model=LLAMA, **changes):
    line = json.loads((ROOT / "tests/fixtures/speed/appended.json").read_text().splitlines()[0])
    text = "".join(json.dumps(line | {"total_input_tokens": n} | changes) for n in (4000, 8000))
    return import_benchmark(text, "a.json", model=model, gpu="H100", variant="bf16/bf16")


def test_three_origins_share_a_colour_and_differ_in_style():
    import_two_lengths()
    import_two_lengths(model="Qwen/Qwen3-8B", duration=3)
    drawn = traces(open_page("speed"))
    own = [drawn[f"BF16, {origin}"] for origin in ("predicted", "imported", "published fit")]
    assert len({trace["line"]["color"] for trace in own}) == 1
    assert len({trace["line"]["dash"] for trace in own}) == 3
    assert own[1]["x"] == [1004, 2004]


@pytest.mark.parametrize(
    ("page", "view", "words"),
    [
        ("speed", "Concurrency", "highest with FP8 weights and cache"),
        ("speed", "Bandwidth", "of the card's peak"),
        ("speed", "Measurements", "Nothing has been measured yet"),
        ("learn", "Reloading a cache", "from CPU memory beats that"),
        ("learn", "Prefix check", "Upload prompts"),
        ("learn", "API caching", "It pays from the first reuse"),
    ],
)
def test_each_view_leads_with_its_answer(page, view, words):
    app = open_page(page, **{f"{page}_view": view})
    assert words in text_of(app.subheader)
    assert not app.error


def test_the_context_view_simulates_no_conversations_and_still_says_what_does_not_fit(monkeypatch):
    monkeypatch.setattr(SpeedComparison, "speeds", property(lambda _: pytest.fail("simulated")))
    app = open_page("speed", gpu="T4")
    assert "does not fit in memory" in text_of(app.info)
    assert "see Concurrency and Conversations" in text_of(app.caption)


def test_the_advice_of_two_public_reports():
    hopper = open_page("speed", model="Qwen3.6-27B-FP8", gpu="H100", input_len="32768")
    assert "At head size 256" in text_of(hopper.info)
    assert " tokens |" in text_of(hopper.markdown)
    a100 = text_of(open_page("speed", gpu="A100", enforce_eager="true", concurrency="1").info)
    assert "buys capacity" in a100 and "eager-mode timings" in a100


def test_a_published_comparison_opens_beside_the_prediction():
    app = open_page("speed", speed_view="Published")
    title = next(each.title for each in published_comparisons() if each.gpu == "RTX 5090")
    app.button(key=title).click().run()
    assert traces(app)["FP8 weights, published"]["y"] == [464, 1718, 3176]


def test_a_link_to_an_experiment_opens_its_measurements():
    app = open_page("speed", speed_experiment=import_two_lengths().experiment_id)
    assert text_of(app.subheader).startswith("Imported: bf16/bf16 reaches 14.3 output tokens")


def test_a_presets_prices_can_be_edited():
    app = open_page("learn", learn_view="API caching", preset="Gemini 3.8 Flash")
    assert "from 0.74 uses" in text_of(app.subheader)
    app.number_input(key="widget_storage_per_million_hour").set_value(1.35).run()
    assert "from 2.00 uses" in text_of(app.subheader)


def test_a_new_link_drops_the_experiments_chosen_beside_the_last():
    first, second, third = (import_two_lengths(duration=n).experiment_id for n in (1, 2, 3))
    app = open_page("speed", speed_experiment=first, also=second, experiment="demo")
    assert app.multiselect[0].value == [first, second]
    app.query_params.clear()
    assert app.run().multiselect[0].value == [first, second]
    app.query_params.clear()
    app.query_params["speed_experiment"] = third
    assert app.run().multiselect[0].value == [third]


def test_an_experiment_without_points_is_not_swapped_for_another():
    import_two_lengths()
    app = open_page("speed", speed_experiment="gone")
    assert "gone has no speed results" in text_of(app.warning)
    assert not app.get("plotly_chart")


def test_the_speculation_what_if_stays_out_of_the_flags():
    app = open_page("speed")
    app.number_input(key="widget_what_if_draft_tokens").set_value(3).run()
    assert "Speculation is a what-if: 3 draft tokens" in text_of(app.info)
    assert "speculative_config" not in app.query_params


def test_speed_says_when_one_gpu_is_assumed():
    import_two_lengths()
    point = stored_points()[0]
    load = {"input_len": point["input_tokens"], "output_len": point["output_tokens"]}
    query = {key: str(round(value)) for key, value in load.items()}
    app = open_page("speed", concurrency=str(point["concurrency"]), **query)
    assert "so one is assumed" in text_of(app.markdown)


def test_the_speed_forms_choices_come_back_from_its_url():
    def page():
        import streamlit as st

        from workbench.api.launch import engine_fields
        from workbench.ui.run.speed_form import speed_form

        fields = engine_fields(variants="bf16/bf16", urls=["http://127.0.0.1:9"])
        st.session_state["spec"] = speed_form(fields)

    first, second = (AppTest.from_function(page, default_timeout=120) for _ in range(2))
    first.run().multiselect(key="widget_bench_contexts").set_value([]).run()
    first.multiselect(key="widget_bench_concurrencies").set_value(["2", "4"]).run()
    first.number_input(key="widget_bench_repeats").set_value(5).run()
    first.number_input(key="widget_bench_gpus").set_value(4).run()
    second.query_params.update(first.query_params)
    spec = second.run().button[0].click().run().session_state["spec"]
    assert (spec.concurrencies, spec.contexts, spec.repeats) == ([2, 4], [], 5)
    assert spec.gpu_count(spec.parsed_variants[0]) == 4


@pytest.mark.parametrize(
    ("view", "words"),
    [("Context", "(fp16/fp8) is out"), ("Concurrency", "highest with FP8 weights,")],
)
@pytest.mark.slow
def test_speed_does_not_promote_a_cache_that_will_not_start(view, words):
    app = open_page("speed", model="Qwen3-4B", gpu="T4", speed_view=view)
    assert words in text_of(app.subheader)
    assert "fp8/fp8 (will not start)" in text_of(app.markdown)
