"""Token ids for the very requests that a prediction simulates, with the same text shared."""

import math
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.core.load import Load
from workbench.core.trace import Call
from workbench.performance.measure.load_generator import TOKEN_IDS, Body, Script, Turn, body_for
from workbench.performance.predict import traffic


def conversations_of(load: Load) -> list[list[Call]]:
    """All of a trace, or else `num_prompts` requests. The last conversation may be cut short."""
    requests = load.num_prompts or 0
    found = traffic.conversations(load, math.ceil(requests / load.turns), seed=0)
    if not load.recorded:
        del found[-1][requests - load.turns * (len(found) - 1) :]
    return found


class Replay:
    """One sending of a load. Its salt is new to the server, so it meets a cold cache."""

    def __init__(self, model: str, load: Load) -> None:
        self._model, self._load, self._salt = model, load, secrets.token_hex(16)
        self._conversations = conversations_of(load)
        # By strand: the server's own replies with their places, and how far it has been sent.
        self._replies: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        self._sent_to: dict[int, int] = defaultdict(int)

    def opening(self) -> Body | None:
        """The request that caches a prefix which the load takes to be cached already."""
        calls = (call for turns in self._conversations for call in turns)
        text, tokens = traffic.common_prefix(self._load, calls)
        return self._body(Call(0, tokens, 1, text), own_strand=-1) if text else None

    def scripts(self) -> list[Script]:
        found, sent = [], 0
        for calls in self._conversations:
            found.append(Script(calls[0].at_s, self._turns(calls, sent)))
            sent += len(calls)
        return found

    def _turns(self, calls: Sequence[Call], sent_before: int) -> Iterator[Turn]:
        """Each prompt is written when it is due, since it holds the reply before it."""
        for number, call in enumerate(calls, sent_before + 2):
            turn = Turn(call.pause_s, self._body(call, own_strand=-number))
            yield turn
            self._keep_reply(call, turn.reply_ids)

    def _body(self, call: Call, own_strand: int) -> Body:
        prompt: list[int] = []
        for strand, end in (*call.text, (own_strand, call.prompt)):
            start, end = len(prompt), min(end, call.prompt)
            prompt += _tokens(strand, start, end)
            for at, reply in self._replies.get(strand, ()):
                if start <= at < end:
                    prompt[at : at + len(reply)] = reply[: end - at]
            if strand != own_strand:
                self._sent_to[strand] = max(self._sent_to[strand], end)
        body = body_for(self._model, prompt, call.output, self._salt)
        reused = call.text and call.text[-1][1] > call.prompt
        return body | {"return_token_ids": True} if reused else body

    def _keep_reply(self, call: Call, reply: list[int]) -> None:
        """The server has cached what it wrote, so a later turn must repeat just that."""
        start = 0
        for strand, end in call.text:
            at = max(start, call.prompt)
            part = reply[at - call.prompt : max(end - call.prompt, 0)]
            # Text that a request has already had in its prompt must stay as it was.
            if part and self._sent_to[strand] <= at:
                self._replies[strand].append((at, part))
                self._sent_to[strand] = at + len(part)
            start = end


def _tokens(strand: int, start: int, end: int) -> list[int]:
    """They follow from the strand and the place alone, by SplitMix64's mixing of the two."""
    mixed = np.arange(start, end, dtype=np.uint64) + np.uint64((strand << 32) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    tokens: list[int] = (mixed % np.uint64(len(TOKEN_IDS)) + np.uint64(TOKEN_IDS.start)).tolist()
    return tokens
