import contextlib
import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import InputError
from workbench.cli import main
from workbench.quality.prompts import prompt_file
from workbench.quality.prompts.prompt_file import read_prompt_file

BOTH = ["Add 1, 2; then stop", "서울은 어디?"]
A, B = BOTH


def read(text, name, **options):
    return read_prompt_file(text.encode(), name, **options)


def texts(file):
    return [prompt.messages[-1]["content"] for prompt in file.prompts]


def lines(*values):
    return "\n".join(map(json.dumps, values))


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", f"\n{A}  \n\n\n{B}"),
        ("a.txt", f"{A}\n---\n\n{B}\n---\n"),
        ("a.txt", f"My list\nNo.|Prompt\n1|{A}\n2|{B}"),
        ("a.csv", f"```csv\nprompt\n{A}\n{B}\n```\n"),
        ("a.txt", f"My list\t\nid\tPrompt\n1\t{A}\n2\t{B}"),
        ("a.txt", lines({"prompt": A}, {"prompt": B})),
        ("a.csv", f"prompt\n{A}\n{B}"),
        ("a.csv", f'"{A}"\n{B}'),
        ("a.csv", f'Prompts\n\nprompt\n"{A}"\n\n{B}'),
        ("a.csv", f'sep=;\nTest set;;\n;;\nID; PROMPT ;\n1;"{A}";\n;;\n2;{B};'),
        ("a.csv", f'id , prompt , kind\n1 , "{A}" , question\n2 , {B} , text'),
        ("a.csv", f'id,prompt\n1,"{A}"\nid,prompt\n2,{B}'),
        ("a.csv", f'번호,질문\n1,"{A}"\n2,{B}'),
        ("a.tsv", f"question\tid\n{A}\n{B}\t2"),
        ("a.json", json.dumps(BOTH, indent=1)),
        ("a.json", json.dumps({"version": 1, "prompts": BOTH})),
        ("a.json", json.dumps({"data": [{"Prompt": A}, {"text": B}]})),
        ("a.json", json.dumps([[user(A)], [user(B)]])),
        ("a.json", json.dumps({"prompt": A}, indent=2) + json.dumps({"prompt": B}, indent=2)),
        ("a.jsonl", lines(A, B)),
        ("a.jsonl", lines(user(A), user(B))),
        ("a.jsonl", lines({"body": {"messages": [user(A)]}}, {"messages": None, "prompt": B})),
        ("a.jsonl", lines(*({"conversations": [{"from": "Human", "value": t}]} for t in BOTH))),
        ("a.jsonl", lines(*({"messages": [user([{"type": "text", "text": t}])]} for t in BOTH))),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_the_same_prompts_from_every_form(name, text):
    assert [prompt.messages for prompt in read(text, name).prompts] == [[user(A)], [user(B)]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,prompt\n1,Hello, you", "line 2 has 3 cells"),
        ("a.csv", 'id,prompt\n1,"Open\n2,Next', "line 2: a quote is not closed"),
        ("a.csv", "id,prompt\n1,a\n\n2,", "line 4: 'prompt' is empty"),
        ("a.csv", "id,body\n1,a", "line 1: no column is named 'prompt'.*'id', 'body'"),
        ("a.csv", "prompt,Prompt\na,b", "line 1: two columns"),
        ("a.csv", "question,query\na,b", "line 2: both 'question' and 'query'"),
        ("a.csv", "prompt\n", "no prompts"),
        ("a.txt", "Title\n=====\na\nb", "line 2 may underline a title"),
        ("a.jsonl", '{"prompt": "a"}\n\n{"prompt": b}', "line 3 is not valid JSON"),
        ("a.jsonl", '{"prompt": "a", "prompt": "b"}', "line 1 gives the key 'prompt' two values"),
        ("a.json", '[\n"a",\n{"title": "b"}]', "line 3, item 2 has no field named prompt"),
        ("a.json", '[{"prompt": 5}]', "expected text, and found 5"),
        ("a.jsonl", lines([{"role": "judge", "content": "a"}]), "message 1: the role 'judge'"),
        ("a.jsonl", lines([user([{"type": "image_url"}])]), "a part of type 'image_url'"),
    ],
)
def test_an_ambiguous_file_names_the_cause_and_the_line(name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name)


def test_what_is_left_out_is_said():
    file = read("Title\nid,body,answer\n1,a,4\nid,body,answer", "a.csv", field="Body")
    assert (texts(file), file.prompts[0].expected) == (["a"], "4")
    assert ["title" in file.notes[0], "Line 4" in file.notes[1], "'id'" in file.notes[2]] == [
        True
    ] * 3


def test_plain_text_keeps_lines_that_look_like_something_else():
    asked = ["[INST] hi", "Question", '"Hello" in French?', "# not a comment", "a\u2028b"]
    assert texts(read("\n".join(asked), "a.txt")) == asked
    assert texts(read('prompt\n"Hello" in French?', "a.csv")) == ['"Hello" in French?']


def test_limits(monkeypatch):
    long = "x" * 200_000
    assert texts(read(f"id,prompt\n1,{long}", "a.csv")) == [long]
    with pytest.raises(InputError, match=r"a.txt line 2: the prompt is too long, at 4,000,001"):
        read("a\n" + "x" * 4_000_001, "a.txt")
    monkeypatch.setattr(prompt_file, "MAX_PROMPTS", 2)
    with pytest.raises(InputError, match="limit of 2 prompts"):
        read("a\nb\nc", "a.txt")


def test_answers_context_and_system_prompts():
    file = read(
        lines(
            {"instruction": "Sum", "input": "1 2", "system": "Be brief", "expected": 0},
            {"context": "Ann is 3.", "question": "Age?", "answer": "Read it.\n#### 3"},
            {"prompt": "Name both", "Expected Answer": ["a", 2]},
        ),
        "a.jsonl",
    )
    assert texts(file) == ["Sum\n\n1 2", "Ann is 3.\n\nAge?", "Name both"]
    assert file.prompts[0].messages[0] == {"role": "system", "content": "Be brief"}
    assert [prompt.expected for prompt in file.prompts] == ["0", "3", ["a", "2"]]
    assert file.notes == []


SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "weather", "parameters": SCHEMA}
CALL = {"name": "weather", "arguments": '{"city": "서울"}'}
TRANSCRIPT = [
    user("Rain?"),
    {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
    {"role": "tool", "content": "dry"},
    {"role": "assistant", "content": "No."},
]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": TRANSCRIPT, "tools": [{"type": "function", "function": TOOL}]},
        {
            "functions": [TOOL],
            "messages": [
                user("Rain?"),
                {"role": "assistant", "content": None, "function_call": CALL},
                {"role": "function", "content": "dry"},
                TRANSCRIPT[-1],
            ],
        },
        {
            "tools": json.dumps([TOOL]),
            "conversations": [
                {"from": "human", "value": "Rain?"},
                {
                    "from": "function_call",
                    "value": '{"name":"weather","arguments":{"city":"서울"}}',
                },
                {"from": "observation", "value": "dry"},
                {"from": "gpt", "value": "No."},
            ],
        },
        {
            "tools": [{"name": "weather", "input_schema": SCHEMA}],
            "messages": [
                user("Rain?"),
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "name": "weather", "input": {"city": "서울"}}],
                },
                user([{"type": "tool_result", "content": "dry"}]),
                TRANSCRIPT[-1],
            ],
        },
    ],
    ids=["openai", "functions", "sharegpt", "content blocks"],
)
def test_a_transcript_keeps_every_turn_and_its_tools(record):
    [prompt] = read(lines(record), "a.jsonl").prompts
    assert prompt.messages == TRANSCRIPT
    assert prompt.tools == [{"type": "function", "function": TOOL}]


def test_an_expected_call_is_scored_as_one():
    [prompt] = read(
        lines({"prompt": "Rain?", "tools": [TOOL], "expected": '{"name": "weather"}'}), "a.jsonl"
    ).prompts
    assert (prompt.task, prompt.expected) == ("tool_call", {"name": "weather"})


cells = st.text("ab 한글,;\t\"'\n|=\\", min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(cells, min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp949"]),
    st.sampled_from([[], [["Our prompts", ""], []]]),
    st.sampled_from(["prompt", "Prompt", "PROMPT"]),
)
def test_any_table_that_a_spreadsheet_saves(prompts, delimiter, encoding, above, header):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([*above, ["번호", header], *enumerate(prompts)])
    assert texts(read_prompt_file(file.getvalue().encode(encoding), "a.csv")) == prompts


keys = st.sampled_from(
    [
        "prompt",
        "messages",
        "role",
        "content",
        "tools",
        "tool_calls",
        "type",
        "name",
        "body",
        "data",
        "expected",
    ]
)
values = st.none() | st.integers() | st.sampled_from(["user", "assistant", "tool", "tool_use", ""])
documents = st.recursive(
    values, lambda c: st.lists(c, max_size=3) | st.dictionaries(keys, c), max_leaves=12
)


@given(st.binary() | cells.map(str.encode) | documents.map(lambda d: json.dumps(d).encode()))
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.json"])
def test_any_file_gives_prompts_or_a_message(name, data):
    with contextlib.suppress(InputError):
        assert all(isinstance(text, str) for text in texts(read_prompt_file(data, name)))


def test_the_command(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("id,prompt\n1,\x1b[31mred")
    assert main(["prompts", str(tmp_path / "a.csv"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == [{"messages": [user("\x1b[31mred")]}]
    assert main(["prompts", str(tmp_path / "a.csv")]) == 0
    assert "user: \\x1b[31mred" in capsys.readouterr().out
    assert main(["prompts", str(tmp_path / "none.csv")]) == 2


def test_a_terminal_without_unicode_loses_no_character(tmp_path):
    file = tmp_path / "a.txt"
    file.write_text("Zoë 안녕 🙂", encoding="utf-8")

    def printed(*options):
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as output:
            assert main(["prompts", str(file), *options]) == 0
        return output.buffer.getvalue().decode("ascii")

    assert json.loads(printed("--json"))[0]["messages"][0]["content"] == "Zoë 안녕 🙂"
    assert r"Zo\xeb \uc548" in printed()
