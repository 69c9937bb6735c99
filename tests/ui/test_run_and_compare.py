import pandas as pd
import pytest

from tests.made_up import save_comparison
from tests.support import open_page
from workbench import catalog, jobs
from workbench.api import jobs as api_jobs
from workbench.api import launch
from workbench.api.quality import quality_spec
from workbench.views.quality.tool_failures import ToolFailures


def texts(elements):
    return " ".join(element.value for element in elements).replace("\\", "")


def button(app, label):
    return next(each for each in app.button if each.label == label)


@pytest.fixture
def submitted(monkeypatch):
    specs = []

    def submit(spec):
        specs.append(spec)
        return jobs.Job("0", spec.kind, "", 0, "")

    monkeypatch.setattr(jobs, "submit", submit)
    return specs


def test_four_pairs_are_one_click_away(submitted):
    app = open_page("run", workload="Prompt set", engine="torch")
    button(app, "All four pairs").click().run()
    button(app, "Compare").click().run()
    (spec,) = submitted
    assert spec.variants == ["bf16/bf16", "bf16/fp8", "fp8/bf16", "fp8/fp8"]
    assert (len(spec.prompts), spec.chat_template) == (16, True)


def test_a_url_restores_the_workload(submitted):
    query = {"prompt_set": "needles", "needle_lengths": "600 max", "needle_count": "3"}
    app = open_page("run", workload="Prompt set", max_tokens="9", chat_template="False", **query)
    button(app, "Compare").click().run()
    (spec,) = submitted
    assert (spec.needles[0].lengths, spec.needles[0].count) == ([600, "max"], 3)
    assert (spec.max_tokens, spec.chat_template) == (9, False)


def test_margins_can_be_set_at_launch(submitted):
    app = open_page("run", workload="Prompt set", margin_kl_nats="0.002")
    button(app, "Compare").click().run()
    button(app, "Reset").click().run()
    button(app, "Compare").click().run()
    assert [spec.margins.kl_nats for spec in submitted] == [0.002, 0.01]


def test_shares_are_typed_as_percentages(submitted):
    app = open_page("run", workload="Prompt set")
    inputs = {each.label: each for each in app.number_input}
    assert inputs["Clear flips (%)"].value == 2
    inputs["Level of intervals (%)"].set_value(99.9).run()
    button(app, "Compare").click().run()
    assert submitted[0].margins.confidence == 0.999
    app = open_page("compare", experiment="demo", section="Verdicts", margin_confidence="0.999")
    assert "99.9% intervals" in texts(app.caption)


def test_a_request_that_already_waits_is_not_queued_again(monkeypatch):
    monkeypatch.setattr(jobs.queue, "_alive", lambda tag: True)

    def submit(prompt):
        return api_jobs.submit(quality_spec("a/b", [prompt], None, engine="torch")).job_id

    first = submit("one")
    assert submit("one") == first != submit("two")
    api_jobs.cancel(first)
    assert submit("one") != first


def test_a_gpu_without_vllm_gets_the_command(monkeypatch):
    monkeypatch.setattr(catalog, "detect_gpus", lambda: [catalog.find_gpu("H100")])
    monkeypatch.setattr(launch, "launch_command", lambda: None)
    assert "--extra vllm" in texts(open_page("run").code)


def test_an_fp8_checkpoint_starts_from_fp8_weights():
    app = open_page("run", engine="vllm", model="Qwen/Qwen3-30B-A3B-FP8")
    assert app.multiselect[0].value == ["fp8/bf16", "fp8/fp8"]


def test_a_family_with_known_collapses_is_warned_of():
    assert "collapse" in texts(open_page("run", model="Qwen/Qwen2.5-7B-Instruct").warning)


def test_the_form_is_held_to_the_allow_list(submitted):
    app = open_page("run", engine="vllm", workload="Prompt set")
    app.sidebar.text_input[0].set_value("--middleware a.b").run()
    assert "not allowed here" in texts(app.error)
    app.sidebar.text_input[0].set_value("-tp 2").run()
    button(app, "Compare").click().run()
    assert submitted[0].extra_args == ["-tp", "2"]


def test_a_read_only_app_cannot_launch(monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "1")
    assert button(open_page("run"), "Compare").disabled


def section(name):
    """Of a comparison in which one top token of nine differs."""
    app = open_page("compare", section=name, experiment=save_comparison("some text", [3]))
    assert "At token 4, the FP8 cache wrote" in texts(app.subheader)
    return app


def test_verdicts_shows_each_variants_figures_and_charts():
    app = section("Verdicts")
    assert "| BF16 (bf16/bf16), control | 100.0% |" in texts(app.markdown)
    assert "| FP8 cache (bf16/fp8) | 88.9% |" in texts(app.markdown)
    assert app.get("plotly_chart")


def test_tasks_shows_scores_or_says_how_to_get_some():
    unchecked = section("Tasks")
    assert "checked answer" in texts(unchecked.info) and not unchecked.dataframe
    checked = open_page("compare", section="Tasks", experiment="demo")
    assert "| arithmetic |" in texts(checked.markdown) and not checked.info


def test_why_points_to_a_diagnosis_and_speaks_of_long_contexts_only_for_them(monkeypatch):
    app = section("Why")
    assert "Find the cause" in texts(app.info)
    assert "These prompts reach 9 tokens" in texts(app.caption) and not app.get("plotly_chart")
    monkeypatch.setattr("workbench.ui.compare.quality_sections._LONG_CONTEXT_TOKENS", 9)
    app.run()
    assert "not a measurement" in texts(app.caption) and len(app.get("plotly_chart")) == 1


def test_engine_shows_what_each_variant_ran_on():
    table = section("Engine").dataframe[0].value.set_index("Setting")
    assert table.loc["KV dtype asked for"].to_dict() == {
        "1. BF16 (bf16/bf16)": "bf16",
        "2. FP8 cache (bf16/fp8)": "fp8",
    }
    assert set(table.loc["Backend"]) == {"unknown"}


def test_margins_in_the_url_change_the_verdict():
    query = {"experiment": "demo", "section": "Verdicts"}
    assert "past your margin" in texts(open_page("compare", **query).subheader)
    wide = open_page("compare", margin_kl_nats="1", margin_flip_share="0.5", **query)
    assert "past your margin" not in texts(wide.subheader)


def test_a_failed_call_is_shown_whole(monkeypatch):
    call = {"Variant": "FP8 cache", "Prompt": 2, "Context (tokens)": 4096, "Baseline": "right"}
    call |= {"Fault": "Wrong value", "In": "edit.old", "Expected": "a⟦  ⟧b", "Written": "a⟦ ⟧b"}
    failures = ToolFailures(pd.DataFrame([{"FP8 cache": "4 of 9"}]), pd.DataFrame([call] * 4))
    monkeypatch.setattr("workbench.ui.compare.tool_failures.failures_of", lambda _: failures)
    app = open_page("compare", section="Tasks", experiment="demo")
    assert [code.value for code in app.code] == ["a⟦  ⟧b", "a⟦ ⟧b"] * 3
    assert "All 4 failed calls" in [each.label for each in app.expander]
