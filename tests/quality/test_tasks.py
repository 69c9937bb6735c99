import pytest

from tests.engines.toy_server import PROMPTS, Toy, compare
from workbench.core.prompt import Prompt
from workbench.quality.analysis.collapse import collapse_of
from workbench.quality.analysis.tasks import expectation_problem, is_correct
from workbench.quality.prompts.prompt_sets import prompt_set

TOOLS = prompt_set("tools")[0].tools
TIMER = {"name": "set_timer", "arguments": {"minutes": 15}}
CLAMP = {"name": "clamp", "parameters": ["x", "low"]}


@pytest.mark.parametrize(
    ("task", "expected", "output", "right"),
    [
        ("arithmetic", "4324", "9,002 - 4,678 = **4,324**.", True),
        ("arithmetic", "4324", "4324 is wrong, it is 4224", False),
        ("arithmetic", "-12", "It is −12 degrees", True),
        ("arithmetic", "12", "It is -12", False),
        ("arithmetic", "6000", "답은 6,000원입니다.", True),
        ("arithmetic", "42", "42.0", True),
        ("Arithmetic", "12", "Not 12. It is 15", False),
        (" ARITHMETIC ", "12", "Not 12. It is 15", False),
        ("Tool Call", TIMER, '{"name": "set_timer", "parameters": {"minutes": 15}}', True),
        ("geography", "Paris", "It is Paris.", True),
        ("arithmetic", "42", "<think>so 42", False),
        ("arithmetic", "42", "<think>maybe 41</think>42", True),
        ("code", CLAMP, "```python\ndef clamp(x, low):\n    return x\n```\nDone.", True),
        ("code", CLAMP, "def clamp(x, low):\n    return x", True),
        ("code", CLAMP, "```\ndef clamp(x):\n    return x\n```", False),
        ("code", CLAMP, "```python\ndef clamp(x, low):\n    return max(x,", False),
        ("code", CLAMP, "```python\n# def clamp(x, low): pass\n```", False),
        ("code", {"name": "S", "methods": ["a", "b"]}, "class S:\n  def a(self): ...", False),
        (
            "tool_call",
            TIMER,
            '<tool_call>{"name": "set_timer", "arguments": {"minutes": 15}}',
            True,
        ),
        ("tool_call", TIMER, '{"name": "set_timer", "parameters": {"minutes": 15}}', True),
        ("tool_call", TIMER, '[TOOL_CALLS]set_timer[ARGS]{"minutes": 15}', True),
        (
            "tool_call",
            TIMER,
            "<function=set_timer><parameter=minutes>\n15\n</parameter></function>",
            True,
        ),
        ("tool_call", TIMER, '{"name": "set_timer", "arguments": {"minutes": "15"}}', False),
        ("tool_call", TIMER, '{"name": "set_timer", "arguments": {"minutes": 51}}', False),
        ("tool_call", TIMER, '{"name": "set_timer", "arguments": {"minutes": 15, "x": 1}}', False),
        ("tool_call", TIMER, '{"name": "set_timer", "arguments": {"minutes": 15}', False),
        ("tool_call", TIMER, '{"name": "read_file", "arguments": {"minutes": 15}}', False),
        ("needle", ["123456", "654321"], "654321 and 123456.", True),
        ("needle", ["123456", "654321"], "123456", False),
        ("needle", ["123456"], "1234567", False),
        (None, "Paris", "It is PARIS.", True),
        (None, "no", "I do not know", False),
        (None, "3", "about 3.5", False),
        (None, "서울", "수도는 서울입니다", True),
        ("writing", None, "anything", None),
    ],
)
def test_scoring(task, expected, output, right):
    prompt = Prompt.from_text("?", task=task, expected=expected, tools=TOOLS)
    assert is_correct(prompt, output) is right


def test_generated_code_is_never_run(tmp_path):
    output = f"open({str(tmp_path / 'ran')!r}, 'w')\ndef clamp(x, low): pass"
    assert is_correct(Prompt.from_text("?", task="code", expected=CLAMP), output)
    assert not (tmp_path / "ran").exists()


def test_an_answer_that_can_never_be_met_is_named():
    assert "no number" in expectation_problem(
        Prompt.from_text("?", task="arithmetic", expected="x")
    )
    assert all(expectation_problem(prompt) is None for prompt in prompt_set("all"))


@pytest.mark.parametrize(
    ("text", "token_ids", "kind"),
    [
        (" \n", [1], "empty"),
        ("Sure " + "#" * 40, [1, 2], "one symbol"),
        ("! " * 30, [1, 2], "one symbol"),
        ("words", [9, 8] + [1, 2, 3] * 8, "loop"),
        ("words", [1, 2, 3] * 3, None),
        ("words", [1, 2, 3] * 8 + [4, 5], None),
        ("Title\n" + "-" * 25 + "\nA paragraph of ordinary text follows the rule.", [1, 2], None),
    ],
)
def test_collapse(text, token_ids, kind):
    assert collapse_of(text, token_ids) == kind


@pytest.mark.parametrize("task", ["arithmatic", "Aritmetic", "toolcall", "tool_calls", "cdoe"])
def test_a_near_miss_of_a_task_is_refused_with_the_known_ones(task):
    problem = expectation_problem(Prompt.from_text("?", task=task, expected="12"))
    assert repr(task) in problem and "arithmetic, code, tool_call" in problem
    assert expectation_problem(Prompt.from_text("?", task=task)) is None


def test_a_category_of_ones_own_is_scored_as_text_and_the_run_says_so():
    tasks = ["geography", "decode", " Arithmetic", None]
    prompts = [Prompt.from_text(PROMPTS[0], task=task, expected="1") for task in tasks]
    result = compare(Toy(), Toy(), prompts=prompts)
    assert result.prompts["task"].tolist() == ["geography", "decode", "arithmetic", "answer"]
    assert any("No task is named 'geography', 'decode', so" in text for text in result.warnings)
