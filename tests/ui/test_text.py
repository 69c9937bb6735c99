import re

from workbench.ui.common.text import cited, plain


def test_nothing_is_added_to_a_command():
    assert plain("vllm serve --port 1 at 12:30:45").replace("\\", "") == (
        "vllm serve --port 1 at 12:30:45"
    )


def test_only_a_source_gets_links():
    source = "A post (https://a.invalid/b_c), and arXiv 2309.06180."
    assert re.findall(r"\]\((.*?)\)", cited(source)) == [
        "https://a.invalid/b_c",
        "https://arxiv.org/abs/2309.06180",
    ]
    assert "https://" not in plain(source).replace("\\", "")
