from types import SimpleNamespace

import pytest
from tokenizers.pre_tokenizers import ByteLevel

from tests.made_up import ByteTokenizer
from workbench.engines.tokenizer import spelled_out


def spelling(text):
    return ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)[0][0]


@pytest.mark.parametrize(
    ("entry", "shown"),
    [
        (spelling(" 안")[:3], " <0xEC><0x95>"),
        (spelling("안녕\n")[2:], "<0x88>녕\n"),
        (spelling("í")[1:], "<0xAD>"),
        ("<0xEC>", "<0xEC>"),
        ("▁\ufffd", None),
    ],
)
def test_unfinished_characters_are_spelled_as_bytes(entry, shown):
    assert spelled_out(entry) == shown


def test_candidates_have_bytes_and_the_text_stays_whole():
    tokenizer, token_ids = ByteTokenizer(), list("a한".encode())
    tokenizer.inner = SimpleNamespace(convert_ids_to_tokens=lambda byte: f"<0x{byte:02X}>")
    assert tokenizer.token_texts(token_ids[:2]) == {0x61: "a", 0xED: "<0xED>"}
    assert tokenizer.pieces(token_ids) == ["a", "", "", "한"]
