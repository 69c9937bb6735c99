"""Tool calls: every one is checked, exactly, and a failure is shown where it is."""

import json

import pytest

from tests.engines.toy_server import MODEL, Toy, compare
from tests.support import open_page
from workbench.api.quality import quality_spec
from workbench.core.errors import InputError
from workbench.core.prompt import Prompt
from workbench.quality.analysis.tasks import expectation_problem, is_correct, tool_fault
from workbench.views.quality import quality_tables
from workbench.views.quality.quality_text import comparison_text
from workbench.views.quality.tool_failures import marked

TEXT = {"type": "string"}
SCHEMA = {
    "type": "object",
    "properties": {"path": TEXT, "old": TEXT, "all": {"type": "boolean", "default": False}},
    "required": ["path", "old"],
}
TOOLS = [{"type": "function", "function": {"name": "edit", "parameters": SCHEMA}}]
RIGHT = {"path": "src/App.py", "old": "if x:\n    return userId"}
OTHER = {"path": "b.py", "old": "  pass"}
FOLDED = {"path": "SRC/app.PY", "old": "if x: return USERID"}


def call(arguments, name="edit"):
    return {"name": name, "arguments": arguments}


def tagged(*calls):
    return "\n".join(f"<tool_call>\n{json.dumps(each)}\n</tool_call>" for each in calls)


def xml(arguments):
    parts = (f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function=edit>\n{''.join(parts)}</function>\n</tool_call>"


def asking(expected, text="?"):
    return Prompt.from_text(text, task="tool_call", expected=expected, tools=TOOLS)


ONE, TWO = call(RIGHT), [call(RIGHT), call(OTHER)]


@pytest.mark.parametrize(
    ("expected", "output", "exact", "loose"),
    [
        (ONE, tagged(ONE), None, None),
        (ONE, f"A set is {{1, 2}}. {tagged(ONE)} Done {{ok}}.", None, None),
        (ONE, tagged(call(json.dumps(RIGHT))), None, None),
        (ONE, f"I will edit {{path}}. {tagged(ONE)}", None, None),
        (ONE, f"to=functions.edit json{json.dumps(RIGHT)}", None, None),
        (ONE, tagged(call(FOLDED)), "wrong_argument", None),
        (ONE, tagged(call(RIGHT | {"all": True})), "extra_argument", None),
        (ONE, tagged(call(RIGHT | {"all": False})), None, None),
        (ONE, tagged(call({"path": "src/App.py"})), "missing_argument", "missing_argument"),
        (call({"path": "src/App.py"}), tagged(ONE), None, None),
        (call(RIGHT | {"all": True}), tagged(call(RIGHT | {"all": 1})), *["wrong_argument"] * 2),
        ("edit", tagged(call({"path": 1, "old": ""})), "schema", "schema"),
        (ONE, tagged(call(RIGHT, "read")), "wrong_tool", "wrong_tool"),
        (ONE, tagged(*TWO), "extra_call", None),
        (ONE, tagged(ONE, call({})), "extra_call", "schema"),
        (ONE, tagged(ONE, call({}, "made_up")), "extra_call", "extra_call"),
        (TWO, tagged(*reversed(TWO)), None, None),
        (TWO, f"[TOOL_CALLS]{json.dumps(TWO)}", None, None),
        (["edit", ONE], tagged(*TWO), None, None),
        (TWO, tagged(ONE), "missing_call", "missing_call"),
        (TWO, tagged(ONE, call(OTHER | {"old": "pass"})), "wrong_argument", None),
        (TWO, xml(RIGHT) + xml(OTHER), None, None),
        (call(OTHER), xml(OTHER | {"old": "pass"}), "wrong_argument", None),
        (ONE, tagged(ONE) + '<tool_call>{"name": "edit",}</tool_call>', "malformed", "malformed"),
        (ONE, "I would rather not.", "no_call", "no_call"),
        (ONE, f"<think>{tagged(ONE)}", "no_call", "no_call"),
    ],
)
def test_the_first_fault_is_named(expected, output, exact, loose):
    found = [tool_fault(asking(expected), output, loose=each) for each in (False, True)]
    assert [fault and fault.kind for fault in found] == [exact, loose]
    assert is_correct(asking(expected), output) is (exact is None)


@pytest.mark.parametrize(
    ("first", "second", "whole_at"),
    [
        (tagged(ONE), tagged(call(OTHER)), "}}"),
        (xml(RIGHT), xml(OTHER), "</function>"),
        (json.dumps(ONE), json.dumps(call(OTHER)), "}}"),
        (f"[TOOL_CALLS]edit{json.dumps(RIGHT)}", f"[TOOL_CALLS]edit{json.dumps(OTHER)}", "}"),
    ],
)
def test_a_valid_call_and_then_a_cut_one_fails_wherever_the_cut_falls(first, second, whole_at):
    for stop in range(len("[TOOL_CALLS]"), second.index(whole_at) + len(whole_at)):
        assert tool_fault(asking(ONE), f"{first}\n{second[:stop]}", loose=True).kind == "cut"


@pytest.mark.parametrize("expected", [[], [ONE, {}], call([1]), call("not JSON")])
def test_an_expected_call_that_cannot_be_met_is_named(expected):
    assert expectation_problem(asking(expected))


@pytest.mark.parametrize(
    ("content", "arguments", "finish_reason", "kind"),
    [
        ("", [json.dumps(RIGHT)], "tool_calls", None),
        ("", [json.dumps(RIGHT)], "length", "cut"),
        ("", ['{"path": "a'], "tool_calls", "malformed"),
        ('<tool_call>{"name": "ed', [json.dumps(RIGHT)], "tool_calls", "cut"),
        (tagged(ONE), [], "stop", "unparsed"),
    ],
)
def test_a_servers_reply_is_scored_as_its_parser_read_it(content, arguments, finish_reason, kind):
    reply = {"content": content, "calls": [*map(call, arguments)], "finish_reason": finish_reason}
    fault = tool_fault(asking(ONE), reply)
    assert (fault and fault.kind) == kind


def test_the_part_that_differs_is_marked():
    assert marked("a userId b", "a userID b") == ("a userI⟦d⟧ b", "a userI⟦D⟧ b")
    assert marked("  x", " x") == (" ⟦ ⟧x", " ⟦⟧x")
    assert marked("a" * 500 + "b", "a" * 500 + "c")[1] == f"…{'a' * 60}⟦c⟧"


def parsing(arguments):
    toy = Toy()
    function = {"name": "edit", "arguments": json.dumps(arguments)}
    toy.message = {"content": None, "tool_calls": [{"function": function}]}
    return toy


def test_failures_through_chat_completions_show_by_depth_in_the_shell_and_a_notebook():
    toys = parsing(RIGHT), parsing(RIGHT | {"old": "if x:\n    return <b>"})
    prompts = [asking(ONE), asking(ONE, "long " * 220), Prompt.from_text("No tools")]
    result = compare(*toys, prompts=prompts, chat_completions=True)
    assert [toy.count("/v1/chat/completions", tools=TOOLS) for toy in toys] == [2, 2]
    failures = result.tool_failures()
    assert failures._repr_html_() in result._repr_html_()
    assert failures.by_depth.values.tolist() == [
        ["up to 1,024", "0 of 1", "1 of 1"],
        ["up to 2,048", "0 of 1", "1 of 1"],
    ]
    text = comparison_text(result)
    assert "An argument differs (edit.old). The baseline got it right." in text
    assert 'return ⟦userId⟧"' in text and 'return ⟦<b>⟧"' in text
    assert "⟦&lt;b&gt;⟧" in failures._repr_html_()
    assert "userId" in quality_tables.changed_answers(result)["Expected"].iloc[0]
    assert quality_tables.checked_answers(result)["Result"].tolist() == ["right", "wrong"] * 2
    page = open_page("compare", experiment="toy", section="Tasks")
    assert any("⟦userId⟧" in block.value for block in page.code)


def test_half_a_character_in_a_call_is_stored_as_its_escape():
    toys = parsing(RIGHT), parsing(RIGHT | {"\ud800": "\ud801"})
    outputs = compare(*toys, prompts=[asking(ONE)], chat_completions=True).outputs
    assert outputs["call_argument"].dropna().tolist() == ["\\ud800"]


def test_loose_arguments_are_a_choice_of_the_run():
    options = {"prompts": [asking(ONE)], "chat_completions": True, "tool_arguments": "loose"}
    assert compare(parsing(RIGHT), parsing(FOLDED), **options).outputs["correct"].all()


@pytest.mark.parametrize(
    ("prompts", "options", "words"),
    [
        ("tools", {"engine": "torch", "chat_completions": True}, "needs the vllm engine"),
        ("tools", {"engine": "vllm", "chat_completions": True}, "--tool-call-parser"),
        ("tools", {"engine": "vllm", "tool_call_parser": "--port=1"}, "tool_call_parser"),
        ("quick", {"engine": "vllm", "tool_call_parser": "hermes"}, "no prompt has tools"),
        ("agent,depth=1", {}, "An example: agent,"),
    ],
)
def test_bad_requests_name_their_cause(prompts, options, words):
    with pytest.raises(InputError, match=words):
        quality_spec(MODEL, prompts, None, **options)
