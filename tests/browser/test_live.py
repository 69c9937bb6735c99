"""The Live page, on and off its happy path."""

import threading

import pytest
from playwright.sync_api import expect

import workbench
from tests.engines.toy_server import MODEL, serving
from tests.engines.toy_streams import StreamingToy
from tests.support import choose, give_servers, go, running_app, settle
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
        expect(page.locator(".token.forced")).to_have_count(0)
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


def test_a_chat_survives_reloads_a_restart_and_a_second_tab(page, tmp_path):
    errors, toys = [], (StreamingToy(), StreamingToy(differs_at=13))
    other = page.context.new_page()
    for tab in (page, other):
        tab.on("pageerror", errors.append)
        tab.set_viewport_size({"width": 1366, "height": 650})
    box = page.get_by_label("Message")

    def press(name, tab=page):
        tab.get_by_role("button", name=name).first.click()

    def send(message, turns, tab=page):
        tab.get_by_label("Message").fill(message)
        expect(tab.get_by_role("button", name="Send")).to_be_enabled()
        press("Send", tab)
        expect(tab.locator(".chip")).to_have_count(turns)
        expect(tab.locator(".description")).to_be_visible()

    def set_system(text):
        page.get_by_text("System prompt and sampling").click()
        page.get_by_label("System prompt", exact=True).fill(text)
        page.get_by_label("System prompt", exact=True).blur()
        settle(page)

    with serving(*toys) as urls:
        with running_app() as url:
            # Before there is a chat, the tab keeps what was typed.
            page.goto(f"{url}/live?engine=attach&model={MODEL}&reply_tokens=8")
            give_servers(page, urls)
            set_system("Be brief.")
            box.fill("x" * 3000)
            page.wait_for_function("sessionStorage['live-system'] === 'Be brief.'")
            page.reload()
            give_servers(page, urls)
            press("Send")
            expect(page.locator(".status .error")).to_contain_text("3,009 tokens long")
            expect(box).to_have_value("x" * 3000)

            send("Hi", turns=1)
            press("Go on from this")
            expect(page.locator(".column").last).to_contain_text("The chat goes on from this")
            picked = page.locator(".live .text").last.inner_text()
            page.locator(".token.split").last.click()
            expect(page.locator(".reader .written .word")).to_have_count(2)
            page.screenshot(path=tmp_path / "live.png")
            chat = "/live?chat=" + store.read("live_turns")["conversation_id"][0]

        # Another app, and a link that names only the chat.
        with running_app() as url:
            page.goto(url + chat)
            page.get_by_text("Blind vote").click()
            settle(page)
            send("More", turns=2)
            context = [*f"Be brief.Hi{picked}More".encode()]
            assert [toy.count("/v1/completions", prompt=context, max_tokens=8) for toy in toys] == [
                1,
                1,
            ]

            press("Vote for A")
            expect(page.get_by_role("button", name="Vote for A · 1")).to_be_visible()
            other.goto(url + chat)
            press("Vote for A · 1", other)
            expect(page.get_by_role("button", name="Vote for A · 2")).to_be_visible()
            press("Reveal", other)
            expect(page.locator(".column").first).to_contain_text("2 votes")
            send("Third", turns=3, tab=other)
            expect(page.locator(".asked")).to_have_text("Third")

            page.locator(".chip").first.click()
            page.wait_for_url("**turn=*")
            box.fill("Half a thought")
            page.reload()
            expect(page.locator(".asked")).to_have_text("Hi")
            expect(box).to_have_value("Half a thought")

            page.get_by_text("Earlier chats").click()
            settle(page)
            press("New chat")
            expect(page.locator(".example").first).to_be_visible()
            settle(page)
            page.go_back()
            expect(page.locator(".chip")).to_have_count(3)
            page.go_forward()
            expect(page.locator(".example").first).to_be_visible()
            choose(page, "Open", "Hi")
            with page.expect_download() as download:
                press("Export")
            press("Delete")
            press("Delete this chat")
            expect(other.locator(".status .error")).to_contain_text("was deleted")
            expect(other.locator(".chip")).to_have_count(0)
            assert store.read("live_turns").empty and store.read("live_choices").empty

            workbench.import_file(download.value.path())
            other.goto(url + chat)
            expect(other.locator(".chip")).to_have_count(3)
    jobs.release()
    assert errors == []
