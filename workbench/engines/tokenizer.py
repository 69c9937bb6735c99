"""Text to token ids and back, by the model's own tokenizer or by a server's."""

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


class Tokenizer(ABC):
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
        """Each token by itself. One that holds part of a character has U+FFFD in its text."""
        wanted = sorted(set(token_ids))
        return dict(zip(wanted, self._texts_of([(each,) for each in wanted]), strict=True))

    def learn(self, sequences: Iterable[list[int]]) -> None:
        """Decode in one go what `pieces` will need for these, so that a server is asked seldom."""
        listed = list(sequences)
        texts = self.token_texts(token_id for sequence in listed for token_id in sequence)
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
        texts = self.token_texts(token_ids)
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
