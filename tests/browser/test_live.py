"""The Live page, on and off its happy path."""

import threading

import pytest
from playwright.sync_api import expect

from tests.engines.toy_server import MODEL, serving
from tests.engines.toy_streams import StreamingToy
from tests.support import choose, give_servers, go, settle
from workbench import jobs, store

pytestmark = pytest.mark.slow


def test_a_conversation_in_a_room(page, app_url):
    errors, gate = [], threading.Event()
    page.on("pageerror", errors.append)
    page.set_viewport_size({"width": 1366, "height": 650})
    box, texts = page.get_by_label("Message"), page.locator(".live .text")

    def press(name):
        page.get_by_role("button", name=name).first.click()

    def send(message):
        box.fill(message)
        box.press("Enter")
        box.press("Enter")

    with serving(StreamingToy(gate=gate), StreamingToy(differs_at=10, gate=gate)) as urls:
        page.goto(f"{app_url}/live?engine=attach&model={MODEL}&reply_tokens=8")
        give_servers(page, urls)

        # The split is marked while the servers are still writing.
        send("<b>Hi</b>")
        expect(page.locator(".badge")).to_have_text(["splits at token 2"] * 2)
        expect(page.locator(".asked")).to_have_text("<b>Hi</b>")
        page.get_by_role("button", name="Stop").dblclick()
        expect(page.locator(".description")).to_contain_text("At token 2, FP8 cache wrote")
        expect(page.locator(".facts")).to_have_text(["3 tokens · stopped"] * 2)
        expect(page.locator(".timing").first).to_contain_text("first token in")
        gate.set()

        page.locator(".token.split").last.click()
        expect(page.locator(".reader .name")).to_have_text(["BF16", "FP8 cache"])
        for part in (box, texts.first, texts.last, page.locator(".candidate").last):
            expect(part).to_be_in_viewport(ratio=0.98)
        press("Continue from here")
        expect(page.locator(".token.forced")).to_have_count(2)
        expect(page.locator(".description")).to_contain_text("the same 10 tokens")

        # Back to the first turn, and on from the other reply, blind.
        page.locator(".chip").first.click()
        press("Go on from this")
        expect(page.locator(".column").last).to_contain_text("The chat goes on from this")
        picked = texts.last.inner_text()
        page.get_by_text("Blind vote").click()
        settle(page)
        send("More")
        expect(page.get_by_role("button", name="Reveal")).to_be_disabled()
        markup = page.locator(".live").inner_html().lower()
        assert not any(word in markup for word in ("bf16", "fp8", "baseline", "#0072b2", " ms"))
        press("Vote for B")
        press("Reveal")
        expect(page.locator(".column").last).to_contain_text("1 vote")
        voted = page.locator(".code").last.inner_text().partition(",")[0]
        assert store.read("live_votes")["variant"].tolist() == [voted]
        assert picked in store.read("live_turns", message="More")["spec_json"][0]

        press("Get a full verdict")
        page.wait_for_url("**/run*")
        settle(page)
        [verdict] = [job for job in jobs.list_jobs() if job.kind == "quality"]
        jobs.cancel(verdict.job_id)
        go(page, "Live")
        expect(page.locator(".chip")).to_have_count(3)
        page.reload()
        expect(page.locator(".chip")).to_have_count(3)
        press("New chat")
        expect(page.locator(".example").first).to_be_visible()

        page.get_by_text("Earlier chats").click()
        choose(page, "Open", "Hi")
        expect(page.locator(".chip")).to_have_count(3)
        press("Delete")
        press("Delete this chat")
        expect(page.locator(".example").first).to_be_visible()
        assert store.read("live_turns").empty
    jobs.release()
    assert errors == []
