import re

import pytest

from tests.secrets.planted import FILES, leaked, planted
from tests.support import open_page
from workbench.api.claims import claims
from workbench.api.kept_startups import list_startups
from workbench.api.startups import import_log

VIEWS = ("Breakdown", "Context", "Users", "Layers", "Formula", "Which GPUs")


def text_of(elements):
    return " ".join(each.value for each in elements).replace("\\", "")


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_follows_the_answer(view):
    model = "Qwen3.6-27B-FP8"
    app = open_page("memory", model=model, gpu="H200", max_model_len="8192", memory_view=view)
    assert "fits: the cache holds" in text_of(app.success)
    assert app.segmented_control[0].value == view
    assert not app.error


@pytest.mark.parametrize("view", ["What if: attention", "What if: no paging"])
def test_a_what_if_is_drawn_on_learn(view):
    app = open_page("learn", model="Qwen3.6-27B-FP8", gpu="H200", learn_view=view)
    assert app.get("plotly_chart") and not app.error


def open_claim(key, monkeypatch):
    sent = {}
    monkeypatch.setattr("streamlit.switch_page", lambda _, query_params: sent.update(query_params))
    learn = open_page("learn", learn_view="Published claims", learn_claim=key)
    press(learn, "Open it with its own settings")
    return open_page("memory", **sent)


def test_a_claim_loads_its_settings_beside_our_figures(monkeypatch):
    app = open_claim("fp8_weights", monkeypatch)
    assert "RTX 5090 fits: the cache holds 17.5" in text_of(app.success)
    assert len(app.dataframe[0].value) == len(claims()["fp8_weights"].figures)


def test_another_card_drops_the_memory_given_for_the_last():
    app = open_page("memory", gpu="H100", gpu_memory_gib="10")
    assert app.error
    assert app.selectbox(key="widget_gpu").set_value("H200 SXM").run().success


def test_a_suggestion_can_be_applied():
    app = open_page("memory", model="Qwen3-14B", gpu="H100", tensor_parallel_size="5")
    assert "tensor-parallel size of 5 is invalid" in text_of(app.error)
    app.button(key="apply_0").click().run()
    assert app.code[0].value == "vllm serve Qwen/Qwen3-14B --tensor-parallel-size 4"
    assert app.success


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"max_model_len": "many"}, "--max-model-len"),
        ({"model": "![x](y)"}, "not a catalogue name"),
        ({"vllm_version": "new"}, "not a vLLM version"),
        ({"kv_cache_dtype": "fp7"}, "fp7"),
        ({"gpu_memory_gib": "nan"}, "gpu_memory_gib"),
        ({"gpu": "mine"}, "Enter its memory"),
        ({"learn_view": "What if: no paging", "length_mix": "lots"}, "tokens:share"),
    ],
)
def test_a_bad_url_gets_a_message(query, words):
    app = open_page("learn" if "learn_view" in query else "memory", **query)
    assert words in text_of([*app.error, *app.warning, *app.info])


def test_send_to_run_keeps_an_nvfp4_cache(monkeypatch):
    sent = {}
    monkeypatch.setattr("streamlit.switch_page", lambda _, query_params: sent.update(query_params))
    app = open_page("memory", model="Qwen3-8B", gpu="B200", kv_cache_dtype="nvfp4")
    next(button for button in app.button if button.label == "Send to Run").click().run()
    assert re.findall(r"\w+/\w+", str(sent["variants"])) == ["bf16/bf16", "bf16/nvfp4"]


# Built from the message templates in vLLM's source. It is not a measurement.
CRASHED = """\
INFO non-default args: {'model_tag': 'Qwen/Qwen3-4B'}
INFO Initializing a V1 LLM engine (v0.20.1) with config: model='Qwen/Qwen3-4B', max_seq_len=40960
INFO Application startup complete.
ERROR EngineCore encountered a fatal error.
ERROR torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB.
"""
COMPOSE = """\
services:
  small:
    image: vllm/vllm-openai:v0.20.1
    command: Qwen/Qwen3-4B --port 9
  large:
    image: vllm/vllm-openai:v0.20.1
    deploy:
      replicas: 3
    command:
      - Qwen/Qwen3-14B
      - --max-model-len=4096
"""


@pytest.fixture
def writable(monkeypatch):
    monkeypatch.setenv("KV_WORKBENCH_READ_ONLY", "0")


def press(app, label):
    next(button for button in app.button if button.label == label).click().run()
    assert not app.exception


def paste(app, text="", file=None):
    app.session_state["paste_open"] = True
    app.run()
    app.text_area[0].set_value(text)
    if file:
        app.main.file_uploader[0].set_value((*file, "text/plain"))
    press(app, "Read it")


def test_a_set_up_that_crashed_is_never_green(writable):
    app = open_page("memory", gpu="L40S")
    paste(app, CRASHED)
    assert not app.success and "failed in your log" in text_of(app.error)
    app.selectbox(key="log_gpu").set_value("L40S").run()
    press(app, "Store it")
    app.button(key="fix_0").click().run()
    assert app.success and "--gpu-memory-utilization 0.85" in app.code[-1].value

    # The log spells out the context that this leaves at its default.
    same = {"model": "Qwen3-4B", "gpu": "L40S", "vllm_version": "0.20.1"}
    later = open_page("memory", **same)
    assert not later.success and "failed in pasted log" in text_of(later.error)
    assert open_page("memory", **same, max_model_len="4096").success


def test_a_logs_fixes_go_when_the_model_changes():
    app = open_page("memory", gpu="L40S")
    paste(app, CRASHED)
    app.selectbox(key="widget_model").set_value("Qwen/Qwen3-8B").run()
    assert "fix_0" not in [button.key for button in app.button]
    press(app, "Go back to the log's set-up")
    assert app.button(key="fix_0") and not app.success


def test_a_deployment_offers_its_servers_and_takes_changes_as_a_diff():
    app = open_page("memory")
    paste(app, COMPOSE)
    assert "Nothing is filled in" in text_of(app.markdown) and "model" not in app.query_params
    app.selectbox(key="pasted_server").set_value(1).run()
    assert "Qwen3-14B" in text_of(app.success) and "3 replicas" in text_of(app.caption)
    app.number_input(key="widget_max_model_len").set_value(8192).run()
    assert "+      - --max-model-len=8192" in app.code[-1].value


def test_a_deployment_asks_for_the_file_and_the_value_that_it_lacks():
    app = open_page("memory")
    paste(app, "vllm serve Qwen/Qwen3-14B --config /etc/site.yaml -tp $CARDS")
    [asked] = [each for each in app.file_uploader if "site" in each.label]
    asked.set_value(("any.yaml", b"max-model-len: 6000", "text/plain")).run()
    assert "depends on CARDS" in text_of(app.warning) and "model" not in app.query_params
    app.text_input(key="pasted_flag_tensor_parallel_size").set_value("two").run()
    assert "must be a whole number" in text_of(app.error)
    app.text_input(key="pasted_flag_tensor_parallel_size").set_value("2").run()
    assert "--max-model-len 6000 --tensor-parallel-size 2" in app.code[-2].value
    assert "-tp 2" in app.code[-1].value and not app.error


def test_a_pasted_secret_reaches_neither_the_page_nor_its_address():
    text, marks = planted(FILES["serve.sh"], 0)
    app = open_page("memory")
    paste(app, text)
    app.number_input(key="widget_max_model_len").set_value(8192).run()
    command, diff = (each.value for each in app.code[-2:])
    assert "--tool-call-parser hermes" in command and "--max-model-len 8192 # [hidden]" in diff
    assert "kv-transfer-config" in str(app.query_params) and "stands for" in text_of(app.caption)
    assert not leaked(marks, app.query_params, *(getattr(each, "proto", "") for each in app._tree))


def test_each_input_replaces_the_one_before(writable):
    app = open_page("memory")
    paste(app, "vllm serve Qwen/Qwen3-8B")
    named = CRASHED.replace("GiB.", "GiB. NVIDIA L40S")
    paste(app, file=("old.log", named.encode()))
    paste(app, named.replace("4B", "8B"))
    stored = list_startups()[["name", "model"]].to_numpy().tolist()
    assert stored == [["pasted log", "Qwen/Qwen3-8B"], ["old.log", "Qwen/Qwen3-4B"]]


def test_an_uploads_encoding_is_shown_and_can_be_named():
    app = open_page("memory")
    paste(app, file=("compose.yml", COMPOSE.replace("small", "małą").encode("cp1250")))
    assert "was read as" in text_of(app.warning)
    next(each for each in app.text_input if each.label == "Encoding").set_value("cp1250").run()
    assert app.selectbox(key="pasted_server").options[0].startswith("małą")


def test_results_corrects_and_deletes_a_start_up(writable):
    import_log(CRASHED, gpu="H100")
    app = open_page("results", results="Start-ups")
    app.selectbox[1].set_value("L4")
    press(app, "Correct it")
    assert list_startups()["gpu"].tolist() == ["L4"]
    press(app, "Delete this start-up")
    assert list_startups().empty


def test_a_log_without_a_known_model_says_which_one_is_assumed():
    app = open_page("memory", gpu="L40S")
    paste(app, CRASHED.replace("Qwen/Qwen3-4B", "/models/mine"))
    app.selectbox(key="widget_model").set_value("Qwen/Qwen3-8B").run()
    assert not app.success and "If your log is of this model" in text_of(app.error)
    assert "If the log is of **Qwen/Qwen3-8B**" in text_of(app.markdown)
