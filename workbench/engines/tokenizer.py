"""Text to token ids and back, by the model's own tokenizer or by a server's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from workbench.core.chat import Message, Tool

# Token ids that follow one another.
Run = tuple[int, ...]

BROKEN = "\ufffd"
# A run of bytes that never forms a character must not swallow the text after it.
_LONGEST_UNFINISHED_RUN = 12
_MOST_BYTES_IN_A_CHARACTER = 4
# Byte-level BPE spells printable bytes as themselves, and the others in order from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


def spelled_out(spelling: str) -> str | None:
    """A vocabulary's entry as text, with each byte of an unfinished character as `<0xEC>`."""
    if re.fullmatch(r"<0x[0-9A-F]{2}>", spelling):
        return spelling
    if not set(spelling) <= _BYTE_OF.keys():
        return None
    text = bytes(map(_BYTE_OF.__getitem__, spelling)).decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda byte: f"<0x{ord(byte[0]) - 0xDC00:02X}>", text)


class Tokenizer(ABC):
    # transformers' tokenizer, where the model's files are at hand. A server does not give bytes.
    inner: Any = None

    def __init__(self) -> None:
        self._texts: dict[Run, str] = {}

    @abstractmethod
    def encode(self, text: str, special_tokens: bool = True) -> list[int]: ...

    @abstractmethod
    def encode_chat(
        self, messages: list[Message], tools: list[Tool] | None = None, **template_options: Any
    ) -> list[int]:
        """Apply the chat template. Raises InputError when the template refuses the messages."""

    @abstractmethod
    def decode_many(self, sequences: list[list[int]]) -> list[str]: ...

    @property
    @abstractmethod
    def has_chat_template(self) -> bool: ...

    def token_texts(self, token_ids: Iterable[int]) -> dict[int, str]:
        """Each token by itself. Part of a character shows as its bytes, or else as U+FFFD."""
        texts = self._decoded(token_ids)
        for token_id, text in texts.items():
            if BROKEN in text and self.inner is not None:
                texts[token_id] = spelled_out(self.inner.convert_ids_to_tokens(token_id)) or text
        return texts

    def learn(self, sequences: Iterable[list[int]]) -> None:
        """Decode in one go what `pieces` will need for these, so that a server is asked seldom."""
        listed = list(sequences)
        texts = self._decoded(token_id for sequence in listed for token_id in sequence)
        self._texts_of(
            [
                run
                for sequence in listed
                for start, token_id in enumerate(sequence)
                if BROKEN in texts[token_id]
                for length in range(2, _MOST_BYTES_IN_A_CHARACTER + 1)
                if BROKEN in texts[(run := tuple(sequence[start : start + length]))[-1]]
            ]
        )

    def pieces(self, token_ids: list[int]) -> list[str]:
        """The text that each token completes. A character goes whole to its last token."""
        texts = self._decoded(token_ids)
        pieces: list[str] = []
        pending: list[int] = []
        for index, token_id in enumerate(token_ids):
            pending.append(token_id)
            text = self._texts_of([tuple(pending)])[0]
            more_follows = index + 1 < len(token_ids) and BROKEN in texts[token_ids[index + 1]]
            if text.endswith(BROKEN) and more_follows and len(pending) < _LONGEST_UNFINISHED_RUN:
                pieces.append("")
            else:
                pieces.append(text)
                pending = []
        return pieces

    def _decoded(self, token_ids: Iterable[int]) -> dict[int, str]:
        wanted = sorted(set(token_ids))
        return dict(zip(wanted, self._texts_of([(each,) for each in wanted]), strict=True))

    def _texts_of(self, runs: list[Run]) -> list[str]:
        if missing := sorted({run for run in runs if run not in self._texts}):
            self._texts.update(zip(missing, self._mid_text(missing), strict=True))
        return [self._texts[run] for run in runs]

    def _mid_text(self, runs: list[Run]) -> list[str]:
        """Decode as in the middle of a text: at the start, SentencePiece drops a leading space."""
        anchor_ids, anchor_text = self._anchor
        texts = self.decode_many([[*anchor_ids, *run] for run in runs])
        return [text.removeprefix(anchor_text) for text in texts]

    @cached_property
    def _anchor(self) -> tuple[list[int], str]:
        token_ids = self.encode("a", special_tokens=False)
        return token_ids, self.decode_many([token_ids])[0]
