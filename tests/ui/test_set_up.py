"""What a change of the set-up keeps and drops, and what is said about it outside the pages."""

import json
import subprocess
import sys

import pytest

import workbench
from tests.support import open_page
from tests.ui.test_memory_page import COMPOSE, CRASHED, open_claim, paste, press, text_of
from workbench.api.deployments import read_deployments
from workbench.api.startups import import_log
from workbench.cli import main
from workbench.core.flags import VllmFlags
from workbench.ui.common.text import plain

YARN = '{"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}'


@pytest.mark.parametrize(
    ("model", "kept"), [("openai/gpt-oss-20b", False), ("Qwen/Qwen3-4B", True)]
)
def test_fp8_weights_stay_only_where_they_apply(model, kept):
    app = open_page("memory", model="Qwen3-8B", quantization="fp8", hf_overrides=YARN)
    app.selectbox(key="widget_model").set_value(model).run()
    assert ("--quantization" in app.code[-1].value) == kept
    assert "--hf-overrides" not in app.code[-1].value


@pytest.mark.parametrize("name", ["memory", "run", "live"])
def test_a_long_model_name_is_shown_whole(name):
    app = open_page(name, model="HuggingFaceTB/SmolLM2-135M-Instruct")
    shown = [caption.value for caption in app.sidebar.caption]
    assert plain("HuggingFaceTB/SmolLM2-135M-Instruct") in shown


def test_flags_pasted_without_a_model_wait_for_one():
    app = open_page("memory")
    paste(app, f"vllm serve $MODEL --hf-overrides '{YARN}'")
    app.selectbox(key="widget_model").set_value("Qwen/Qwen3-8B").run()
    assert "--hf-overrides" in app.code[0].value


def test_entered_weights_follow_the_dtype_and_come_back():
    app = open_page("memory", model="Qwen3-8B", weights_gib="16")
    app.radio(key="widget_quantization").set_value("fp8").run()
    assert "has 9.2 GiB of weights" in text_of(app.caption)
    app.button(key="remove_quantization").click().run()
    assert "has 16.0 GiB of weights" in text_of(app.caption)


def test_a_cleared_claim_takes_its_settings_but_not_the_users(monkeypatch):
    app = open_claim("fixed_budget", monkeypatch)
    app.number_input(key="widget_max_model_len").set_value(999).run()
    press(app, "Close the claim")
    assert app.code[-1].value.endswith("Instruct --max-model-len 999")


def test_a_deployment_is_set_aside_under_another_model():
    app = open_page("memory")
    paste(app, COMPOSE)
    app.selectbox(key="pasted_server").set_value(0).run()
    app.selectbox(key="widget_model").set_value("Qwen/Qwen3-8B").run()
    assert "were filled in" not in text_of(app.markdown)
    press(app, "Go back to its set-up")
    assert "were filled in" in text_of(app.markdown) and "Qwen3-4B" in text_of(app.success)


def test_a_diff_says_when_it_takes_more_gpus():
    small = read_deployments(COMPOSE)[0]
    assert small.diff(VllmFlags(tensor_parallel_size=2)).startswith("# This takes 2 GPUs in place")
    assert small.diff(VllmFlags(max_num_seqs=2)).startswith("---")


def test_a_plan_says_that_the_same_set_up_failed(capsys):
    import_log(CRASHED, gpu="L40S")
    plan = workbench.plan("Qwen3-4B", "L40S", vllm_version="0.20.1")
    assert "failed in pasted log" in repr(plan) and "failed in pasted log" in plan._repr_html_()
    command = ["plan", "Qwen3-4B", "--gpu", "L40S", "--vllm-version", "0.20.1"]
    main(command)
    assert "failed in pasted log" in capsys.readouterr().out
    main([*command, "--max-model-len", "4096", "--json"])
    assert json.loads(capsys.readouterr().out)["failed_before"] is None


@pytest.mark.parametrize("ask", [workbench.speed, workbench.recommend])
def test_speed_and_advice_say_that_the_same_set_up_failed(ask):
    import_log(CRASHED, gpu="L40S")
    question = {"vllm_version": "0.20.1", "input_len": 100, "output_len": 10}
    found = ask("Qwen3-4B", "L40S", **question)
    for shown in (repr(found), found._repr_html_(), str(found.to_dict())):
        assert "The set-up that you gave failed in pasted log" in shown
    assert "failed in" not in repr(ask("Qwen3-4B", "L40S", max_model_len=4096, **question))


def test_a_plan_leaves_a_store_without_start_ups_unloaded(home):
    (home / "spool").mkdir(parents=True, exist_ok=True)
    code = "import sys, workbench; workbench.plan('Qwen3-4B', 'L4'); print('duckdb' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_shell_and_the_import_tab_name_their_own_way_to_give_memory(capsys, monkeypatch):
    main(["plan", "Qwen3-4B", "--gpu", "Odd 9"])
    assert "--gpu-memory-gib" in capsys.readouterr().err

    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "0")
    app = open_page("results", results="Import")
    app.file_uploader[0].set_value([("a.log", CRASHED.encode(), "text/plain")]).run()
    app.text_input[0].set_value("Odd 9")
    press(app, "Import")
    assert "the field “GPU memory (GiB)”" in text_of(app.error)
    app.number_input[0].set_value(24.0)
    press(app, "Import")
    assert workbench.sql("SELECT gpu FROM startups")["gpu"].tolist() == ["Odd 9"]
