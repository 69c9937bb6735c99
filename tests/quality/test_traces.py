"""The records here are made up, in the layouts of Langfuse and LiteLLM."""

import csv
import io
import json

import pytest

from workbench import InputError
from workbench.quality.prompts.prompt_file import read_prompt_file

ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Is it open?"}]
LATER = [*ASKED, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Until?"}]
TOOLS = [{"type": "function", "function": {"name": "hours"}}]
REQUEST = {"messages": ASKED, "tools": TOOLS}
REPLY = {"role": "assistant", "content": "It is."}
GENERATION = {"traceId": "t", "type": "GENERATION", "input": REQUEST, "output": REPLY}
RECORDS = {
    "a trace": {"id": "1", "input": REQUEST, "output": REPLY},
    "an export": {"id": "1", "sessionId": "s", "input": json.dumps(REQUEST), "tags": ["a"]},
    "a decorated function": {"id": "1", "input": {"args": [], "kwargs": REQUEST}},
    "a trace with its steps": {"input": "Hi", "observations": [{"type": "SPAN"}, GENERATION]},
    "a page of the API": {"data": [GENERATION], "meta": {"page": 1}},
    "a callback's payload": {
        "call_type": "acompletion",
        "messages": ASKED,
        "model_parameters": {"tools": TOOLS},
        "response": {"choices": [{"message": REPLY}]},
    },
    "a spend log": {"call_type": "acompletion", "messages": {}, "proxy_server_request": REQUEST},
}


def read(*records):
    return read_prompt_file("\n".join(map(json.dumps, records)).encode(), "calls.jsonl")


@pytest.mark.parametrize("name", RECORDS)
def test_a_recorded_call_is_the_prompt_that_it_sent(name):
    [prompt] = read(RECORDS[name]).prompts
    assert (prompt.messages, prompt.tools) == (ASKED, TOOLS)


def test_an_export_as_a_table():
    rows = [["id", "sessionId", "input", "output"], ["1", "s", json.dumps(ASKED), "It is."]]
    csv.writer(text := io.StringIO()).writerows(rows)
    [prompt] = read_prompt_file(text.getvalue().encode(), "traces.csv").prompts
    assert prompt.messages == ASKED


def test_a_conversation_counts_once_and_other_records_are_counted():
    file = read(
        GENERATION,
        GENERATION | {"input": LATER},
        GENERATION | {"type": "SPAN", "input": "a search"},
        {"call_type": "aembedding", "messages": "some text"},
    )
    assert [prompt.messages for prompt in file.prompts] == [LATER]
    assert "2 records with no chat" in str(file.notes) and "1 call whose" in str(file.notes)


def test_a_log_without_its_messages_says_so():
    hidden = [{"role": "user", "content": "redacted-by-litellm"}]
    with pytest.raises(InputError, match="none has its messages"):
        read({"call_type": "acompletion", "messages": hidden})
