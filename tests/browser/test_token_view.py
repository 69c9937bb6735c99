import pytest
from playwright.sync_api import expect

import workbench
from tests.made_up import save_comparison
from tests.support import settle

pytestmark = pytest.mark.slow
MARKUP = "<s></script><img src=//a.invalid/x onerror=document.title=1> ![i](//a.invalid/y) **b**"
TEXT = f"ab 한글\t👩‍🚀\n{MARKUP}"


def check_view(page, view):
    tokens = view.locator(".kv-replay").first.locator(".kv-token")
    expect(tokens.first).to_be_visible()
    cells = tokens.all_text_contents()
    assert cells[:8] == ["a", "b", "·", "한", "글", "→", "👩‍🚀", "↵\n"]
    assert "".join(cells[8:]) == MARKUP.replace(" ", "·")
    assert view.locator("img, s").count() == 0
    assert view.locator(".kv-replay .kv-flip").all_text_contents() == ["b", "글"]
    assert view.locator(".kv-common").all_text_contents() == ["a", "a"]
    assert view.locator(".kv-split").all_text_contents() == ["b", "c"]

    tokens.first.click()
    detail = view.locator(".kv-detail")
    expect(detail).to_contain_text("Token 1: same top token")
    expect(detail).to_contain_text("2.0 times as likely as the second")
    for key, number in [("n", 2), ("N", 9), ("n", 2), ("p", 9)]:
        page.keyboard.press(key)
        expect(detail).to_contain_text(f"Token {number}: the top token flipped")
    expect(detail.locator(".kv-candidate", has_text="part of 글")).to_have_count(2)
    page.keyboard.press("ArrowRight")
    expect(view.locator(".kv-selected")).to_have_text("→")


def test_on_the_compare_page(page, app_url):
    save_comparison(TEXT, flips=[1, 8])
    page.goto(f"{app_url}/compare")
    settle(page)
    check_view(page, page.locator(".kv-view"))


def test_in_a_notebook_cell(page):
    page.set_content(workbench.experiment(save_comparison(TEXT, [1, 8])).token_view()._repr_html_())
    check_view(page, page.frame_locator("iframe").locator(".kv-view"))


def test_part_of_a_character_shows_its_bytes_and_what_it_could_become(page):
    view = workbench.experiment(save_comparison("ab", [1])).token_view()
    view.data["vocabulary"] |= {"99": " <0xEC><0x95>", "100": "<0x88>"}
    page.set_content(view.fragment)
    expect(page.locator(".kv-detail")).to_contain_text("·‹EC 95 앀…앿›")
    expect(page.locator(".kv-detail")).to_contain_text("‹88›")
