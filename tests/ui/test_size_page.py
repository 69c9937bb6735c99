import pytest

from tests.support import open_page
from tests.ui.test_speed_and_cost import text_of


def test_the_page_ranks_by_the_prices_in_its_link():
    link = {"other_gpus": "L40S", "price_h100_sxm": "3", "price_l40s": "1", "request_rate": "0.5"}
    app = open_page("size", model="Qwen3-4B", output_len="20", **link)
    assert "FP8 saves no GPUs here: this load needs 1 L40S GPU" in text_of(app.subheader)
    assert app.code[-1].value.startswith("vllm serve Qwen/Qwen3-4B")
    assert app.get("plotly_chart") and not app.error


@pytest.mark.parametrize(
    ("view", "words"),
    [("Context", "(fp16/fp8) is out"), ("Concurrency", "highest with FP8 weights,")],
)
def test_speed_does_not_promote_a_cache_that_will_not_start(view, words):
    app = open_page("speed", model="Qwen3-4B", gpu="T4", speed_view=view)
    assert words in text_of(app.subheader)
    assert "fp8/fp8 (will not start)" in text_of(app.markdown)
