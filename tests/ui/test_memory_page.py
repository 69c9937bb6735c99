import re

import pytest

from tests.support import open_page
from workbench.api.claims import claims

VIEWS = (
    *("Breakdown", "Context", "Users", "Layers", "Formula"),
    *("What if: attention", "What if: no paging", "Which GPUs"),
)


def text_of(elements):
    return " ".join(each.value for each in elements).replace("\\", "").replace("\u2060", "")


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_follows_the_answer(view):
    model = "Qwen3.6-27B-FP8"
    app = open_page("memory", model=model, gpu="H200", max_model_len="8192", memory_view=view)
    assert "fits: the cache holds" in text_of(app.success)
    assert app.segmented_control[0].value == view
    assert not app.error


def test_a_claim_loads_its_settings_beside_our_figures():
    app = open_page("memory")
    app.selectbox(key="widget_claim").set_value("fp8_weights").run()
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
        ({"memory_view": "What if: no paging", "length_mix": "lots"}, "tokens:share"),
    ],
)
def test_a_bad_url_gets_a_message(query, words):
    app = open_page("memory", **query)
    assert words in text_of([*app.error, *app.warning, *app.info])


def test_send_to_run_keeps_an_nvfp4_cache(monkeypatch):
    sent = {}
    monkeypatch.setattr("streamlit.switch_page", lambda _, query_params: sent.update(query_params))
    app = open_page("memory", model="Qwen3-8B", gpu="B200", kv_cache_dtype="nvfp4")
    next(button for button in app.button if button.label == "Send to Run").click().run()
    assert re.findall(r"\w+/\w+", str(sent["variants"])) == ["bf16/bf16", "bf16/nvfp4"]
