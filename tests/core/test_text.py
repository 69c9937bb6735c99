import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import InputError
from workbench.core.text import MAX_FILE_BYTES, decode, decoded, parse_json, read_text

KOREAN = "한국의 수도는 어디입니까?\n똠방각하 2번\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp949"]
)
def test_encodings_and_line_ends(encoding, ending):
    assert decode(KOREAN.replace("\n", ending).encode(encoding), "f") == KOREAN


@pytest.mark.parametrize("text", ["Don’t say “no”", "Größe, café, déjà vu", "It’s"])
def test_western_text_is_not_taken_for_korean(text):
    assert decode(text.encode("cp1252"), "f") == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (KOREAN.encode() + b"\xed\x95", "line 3 is damaged"),
        (b"PK\x03\x04rest", "not text: it looks like application/zip"),
    ],
)
def test_what_cannot_be_read_is_named(data, message):
    with pytest.raises(InputError, match=message):
        decode(data, "f")


@pytest.mark.parametrize(
    ("text", "encoding", "shown"),
    [
        ("日本の首都はどこですか", "shift_jis", "cp932"),
        ("请解释这段代码的作用是什么", "gbk", "gb18030"),
        ("Proszę streścić ten artykuł.", "cp1250", "cp1250"),
        ("大韓民國의 수도는 어디입니까?", "cp949", "cp949"),
    ],
)
def test_an_encoding_that_is_not_unicode_is_shown(text, encoding, shown):
    content = decoded(text.encode(encoding), "f")
    assert content.text == text
    assert shown in content.notes[0]


@pytest.mark.parametrize("text", ["\x1b[32mINFO\x1b[0m a\n", "plain\n" * 60_000 + "é", ""], ids=len)
def test_utf8_needs_no_remark(text):
    content = decoded(text.encode(), "f")
    assert (content.text, content.notes) == (text, [])


def test_a_named_encoding_is_used():
    assert decode("Où ça?".encode("mac_roman"), "f", encoding=" MacRoman") == "Où ça?"
    with pytest.raises(InputError, match="line 2 is damaged, or is not utf-8"):
        decode("a\nOù ça?".encode("mac_roman"), "f", encoding="UTF8")
    for name in ("klingon", "base64", "a\0"):
        with pytest.raises(InputError, match="is not known"):
            decode(b"a", "f", encoding=name)


def test_the_size_limit(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="big is larger than the limit of 64 MiB"):
        read_text(tmp_path / "big")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 70 + "]" * 70, "nests deeper"),
        ("[" * 100_000, "nests deeper"),
        ('{\n"a": 1,\nb}', "line 3 is not valid JSON"),
        ("1\n2", "line 2 is not valid JSON"),
        ('["\\ud83d"]', "half of a character"),
        ("9" * 5000, "number that is too long"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_json(text, message):
    with pytest.raises(InputError, match=message):
        parse_json(text, "f")


@given(
    st.recursive(
        st.text() | st.integers(),
        lambda c: st.lists(c) | st.dictionaries(st.text(), c),
        max_leaves=8,
    )
)
def test_good_json(value):
    assert parse_json(f" {json.dumps(value)}\n", "f") == value
