"""Parquet, Excel and the usual evaluation sets."""

import io
import json
from datetime import date

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from workbench import InputError, read_prompts
from workbench.cli import main
from workbench.quality.analysis.tasks import _calls
from workbench.quality.prompts import prompt_binary
from workbench.quality.prompts.prompt_file import read_prompt_file

PROPERTIES = {
    "type": {"type": "String"},
    "sides": {"type": "tuple", "items": {"type": "float"}},
    "extra": {"type": "any"},
}
QUESTION = {
    "id": "shapes_0",
    "question": [[{"role": "user", "content": "Area of a 2 by 3.5 box?"}]],
    "function": [{"name": "geo.area", "parameters": {"type": "dict", "properties": PROPERTIES}}],
}


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file, compression="zstd")
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def pairs(file):
    return [(prompt.messages[-1]["content"], prompt.expected) for prompt in file.prompts]


def test_parquet_with_gaps_and_other_columns():
    rows = [
        {"Question": "6 × 7?", "answer": 42.0, "at": date(2024, 1, 2), "image": b"\xff"},
        {"Question": "안녕?", "answer": float("nan"), "at": None, "image": None},
    ]
    file = read_prompt_file(parquet(rows), "download")
    assert pairs(file) == [("6 × 7?", "42"), ("안녕?", None)]
    assert file.notes == ["Fields that were not used: 'at', 'image'."]


def test_tools_in_parquet_do_not_gain_each_others_parameters():
    rows = [
        {
            "messages": [{"role": "user", "content": "Go."}],
            "tools": [{"name": "f", "parameters": {"properties": {key: {"type": "string"}}}}],
        }
        for key in "ab"
    ]
    first = read_prompt_file(parquet(rows), "a.parquet").prompts[0]
    assert first.tools[0]["function"]["parameters"] == {"properties": {"a": {"type": "string"}}}


def test_a_workbook_with_a_cover_sheet_and_a_title():
    rows = [["Set 3"], [], [None, "Prompt", "Answer"], [None, 'Say\t"a",\nthen b', 0.1 + 0.2]]
    rows += [[None, "When?", date(2024, 1, 2), "a remark"]]
    file = read_prompt_file(workbook(Cover=[["Read me"]], Set=rows), "a.xlsx")
    assert pairs(file) == [('Say\t"a",\nthen b', "0.3"), ("When?", "2024-01-02")]
    assert file.prompts[1].label == "a.xlsx row 5"
    assert "'Cover'" in file.notes[0]


def test_a_workbook_without_a_header():
    file = read_prompt_file(workbook(A=[["Well, why is it so?"], ["Yes, and then?"]]), "a.xlsx")
    assert pairs(file) == [("Well, why is it so?", None), ("Yes, and then?", None)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: parquet([{"prompt": "a"}] * 100_001), "limit of 100,000 prompts"),
        (lambda: parquet([{"prompt": "a" * 20_000}] * 100), "unpacks to more"),
        (lambda: workbook(A=[["prompt"], *[["a" * 20_000]] * 100]), "unpacks to more"),
        (lambda: parquet([{"prompt": "a"}])[:-9], "Parquet file that cannot be read"),
        (lambda: workbook(A=[["prompt"]])[:-9], "workbook that cannot be read"),
        (lambda: workbook(), "holds no prompts"),
    ],
)
def test_refusals(make, message, monkeypatch):
    monkeypatch.setattr(prompt_binary, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match=message):
        read_prompt_file(make(), "a")


def test_bfcl_is_scored_by_its_answer_file(tmp_path):
    truth = [{"geo.area": {"type": ["box"], "sides": [[2, 3.5]], "extra": ["", 1]}}]
    answers = tmp_path / "possible_answer" / "a.json"
    answers.parent.mkdir()
    answers.write_text(json.dumps({"id": "shapes_0", "ground_truth": truth}))
    (tmp_path / "a.json").write_text(json.dumps(QUESTION))
    [prompt] = read_prompts(tmp_path / "a.json")
    assert prompt.task == "tool_call"
    assert prompt.expected == {"name": "geo.area"}
    call = '{"name": "geo.area", "arguments": {"type": "box", "sides": [2, X], "extra": 1}}'
    assert _calls(call.replace("X", "3.5"), prompt)
    assert not _calls(call.replace("X", '"wide"'), prompt)
    with pytest.raises(InputError, match="answer of BFCL, without its question"):
        read_prompts(answers)


def test_bfcl_with_several_calls():
    truth = [{"geo.area": {"type": [shape]}} for shape in ("box", "disc")]
    data = json.dumps(QUESTION | {"ground_truth": truth}).encode()
    [prompt] = read_prompt_file(data, "a.json").prompts
    assert [call["arguments"] for call in prompt.expected] == [{"type": "box"}, {"type": "disc"}]


@pytest.mark.parametrize("key", ["turns", "prompt"])
def test_mt_bench(key):
    row = {"category": "math", key: ["Halve 9.", "Again."], "reference": ["It is 4.5", "2.25"]}
    for data in (parquet([row] * 2), f"{json.dumps(row)}\n".encode() * 2):
        file = read_prompt_file(data, "question.jsonl")
        assert pairs(file) == [("Halve 9.", None)] * 2
        assert "Only the first turn" in file.notes[0]


def test_an_option_is_named_as_its_user_would_give_it(tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_bytes("ask,id\nOù ça?,1\n".encode("mac_roman"))
    with pytest.raises(InputError) as bare:
        read_prompt_file(path.read_bytes(), "a.csv")
    assert "Give" not in str(bare.value)
    with pytest.raises(InputError, match="with `field=`"):
        read_prompts(path)
    assert main(["prompts", str(path)]) == 2
    assert "with --field" in capsys.readouterr().err
    assert main(["prompts", str(path), "--field", "ask", "--encoding", "mac_roman"]) == 0
    printed = capsys.readouterr()
    assert "Où ça?" in printed.out
    assert "read as mac-roman" in printed.err
    with pytest.warns(UnicodeWarning, match="not Unicode"):
        read_prompts(path, "ask")
