"""One set-up in the URL: Back undoes one action, and nothing outlives the choice it belongs to."""

import json
import re
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

import workbench
from tests.browser.test_memory_walks import choose, enter, paste, verdict
from tests.performance.test_traffic import metrics
from tests.support import go, running_app, settle
from workbench import cli
from workbench.core.load_kinds import LOAD_KINDS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KV_WORKBENCH_HOME", str(tmp_path_factory.mktemp("home")))
        with running_app() as address:
            yield address


def visit(page, address):
    page.goto(address)
    page.get_by_test_id("stTopNavLink").first.wait_for()
    settle(page)


def back(page):
    page.go_back()
    settle(page)


def query(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def entries(page):
    return page.evaluate("history.length")


def command(page):
    return page.get_by_test_id("stCode").last


def test_back_undoes_one_action(page, url):
    blank = entries(page)
    visit(page, f"{url}/memory")
    assert entries(page) == blank + 1 and "gpu" in query(page)
    enter(page, "Context (tokens)", 4096)
    paste(page, "vllm serve Qwen/Qwen3-32B -tp 2 --max-num-seqs 8")
    go(page, "Compare")
    go(page, "Speed")
    expect(page.get_by_role("button", name="--max-num-seqs 8")).to_be_visible()
    assert entries(page) == blank + 5 and query(page)["model"] == "Qwen/Qwen3-32B"

    back(page)
    back(page)
    expect(verdict(page)).to_contain_text("Qwen3-32B")
    back(page)
    expect(command(page)).to_have_text(re.compile(r"Llama-3.1-8B-Instruct --max-model-len 4096$"))
    back(page)
    expect(command(page)).to_have_text(re.compile(r"Llama-3.1-8B-Instruct$"))
    page.go_forward()
    expect(page.get_by_role("spinbutton", name="Context (tokens)")).to_have_value("4096")
    back(page)
    go(page, "Speed")
    assert not {"model", "max_model_len", "max_num_seqs"} & query(page).keys()


def test_a_choice_takes_along_what_belonged_to_it(page, url):
    visit(page, f"{url}/memory?claim=fixed_budget&kv_cache_memory_bytes=10737418240&block_size=32")
    page.get_by_role("button", name="Close the claim").click()
    expect(command(page)).to_have_text(re.compile(r"Instruct --block-size 32$"))

    visit(page, f"{url}/memory?model=Qwen/Qwen3-8B&weights_gib=16&quantization=fp8&block_size=32")
    enter(page, "GPUs (tensor parallel)", 2)
    expect(page.get_by_role("button", name=re.compile(r"weights of 8\.0\d GiB"))).to_be_visible()
    choose(page, "Model", "openai/gpt-oss-20b")
    expect(command(page)).to_contain_text("gpt-oss-20b --tensor-parallel-size 2 --block-size 32")
    assert not {"quantization", "weights_gib"} & query(page).keys()


@pytest.mark.parametrize("route", ["", "speed", "learn", "run"])
def test_each_flag_in_force_can_be_removed(page, url, route):
    visit(page, f"{url}/{route}?engine=vllm&max_num_seqs=77&block_size=32")
    page.get_by_role("button", name="--max-num-seqs 77").click()
    expect(page.get_by_role("button", name="--max-num-seqs 77")).to_have_count(0)
    assert "max_num_seqs" not in query(page) and query(page)["block_size"] == "32"


def test_a_paste_is_set_aside_when_the_model_changes(page, url):
    visit(page, f"{url}/memory")
    paste(page, "vllm serve Qwen/Qwen3-8B --max-model-len 4096")
    enter(page, "GPUs (tensor parallel)", 2)
    expect(page.get_by_text("This takes 2 GPUs in place of 1")).to_be_visible()
    choose(page, "Model", "Qwen/Qwen3-4B")
    expect(page.get_by_text("is set aside")).to_be_visible()
    expect(command(page)).to_contain_text("vllm serve Qwen/Qwen3-4B")


def test_a_stand_in_leaves_the_model_chosen(page, url):
    visit(page, f"{url}/live?engine=torch&model=meta-llama/Meta-Llama-3.1-70B")
    page.get_by_role("button", name="Use SmolLM2").click()
    expect(page.get_by_text("is a stand-in for")).to_be_visible()
    go(page, "Memory")
    expect(verdict(page)).to_contain_text("Llama-3.1-70B")


def test_an_inspected_server_goes_on_to_the_decision_with_only_what_was_seen(page, url):
    visit(page, f"{url}/inspect")
    page.get_by_role("tab", name="Saved metrics or a log").click()
    page.get_by_role("textbox", name="Metrics or log lines").fill(metrics([(19, 12, 0.97)]))
    page.get_by_role("button", name="Read it").click()
    decide = page.get_by_role("button", name="Decide for this server")
    expect(decide).to_be_disabled()
    choose(page, "Its GPU", "H100 SXM")
    expect(page.get_by_role("button", name="Size a fleet")).to_be_disabled()
    decide.click()
    expect(page.get_by_role("spinbutton", name="Prompt (tokens)")).to_have_value("3000")
    settle(page)
    assert query(page)["prefix_share"] == "0.25" and "request_rate" not in query(page)
    back(page)
    expect(page.get_by_text("The KV cache is the bottleneck")).to_be_visible()
    assert "input_len" not in query(page)


def advice(page):
    page.get_by_role("rowheader").first.wait_for()
    settle(page)
    return page.get_by_role("heading").first.inner_text()


def test_one_question_by_several_routes_gets_one_answer(page, url):
    visit(page, url)
    choose(page, "Model", "Qwen/Qwen3-32B")
    enter(page, "Requests a second", 20)
    enter(page, "an hour", 2)
    typed, kept = advice(page), urlsplit(page.url).query
    asked = LOAD_KINDS["chat"].load
    names = ("input_len", "output_len", "length_cv", "turns", "turn_len", "think_s")
    load = {name: getattr(asked, name) for name in names}
    load |= {"request_rate": 20, "ttft_ms": 2000, "tpot_ms": 50}
    assert typed == workbench.size("Qwen3-32B", "H100", prices={"H100": 2}, **load).sentence

    main = page.get_by_test_id("stMain")
    main.get_by_role("link", name="Speed").click()
    expect(page.get_by_text("This is one server of the fleet on Overview")).to_be_visible()
    settle(page)
    page.get_by_role("link", name="Overview").click()
    assert advice(page) == typed
    main.get_by_role("link", name="Memory").click()
    expect(page.get_by_text("Your own settings are unchanged")).to_be_visible()
    settle(page)
    page.get_by_role("link", name="Overview").click()
    assert advice(page) == typed and "max_model_len" not in query(page)
    choose(page, "Load", "Retrieval")
    assert "GPUs" in advice(page) != typed
    back(page)
    assert advice(page) == typed

    for route in ("size", "cost"):
        fresh = page.context.new_page()
        visit(fresh, f"{url}/{route}?{kept}")
        assert advice(fresh) == typed
        fresh.close()


def test_a_pasted_deployment_gets_the_fleet_that_the_shell_gives_it(page, url, tmp_path, capsys):
    compose = tmp_path / "compose.yaml"
    compose.write_text(
        "services:\n  llm:\n    image: vllm/vllm-openai\n    command: Qwen/Qwen3-32B "
        "--tensor-parallel-size 2 --max-model-len 32768 --max-num-seqs 8\n"
    )
    load = {"request_rate": 20, "input_len": 1000, "output_len": 300}
    load |= {"ttft_ms": 2000, "tpot_ms": 50}
    visit(page, f"{url}/?{urlencode(load)}")
    page.get_by_role("button", name="Paste a deployment").click()
    page.get_by_role("textbox", name="Command, deployment file or log").fill(compose.read_text())
    page.get_by_role("button", name="Read it").click()
    page.get_by_role("columnheader").filter(has_text="yours today").wait_for()
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in load.items()]
    cli.main(["size", "--from", str(compose), "--gpu", "H100", *flags, "--json"])
    assert advice(page) == json.loads(capsys.readouterr().out)["sentence"]
    with page.expect_download() as report:
        page.get_by_role("button", name="Report").click()
    assert advice(page) in report.value.path().read_text("utf-8")
