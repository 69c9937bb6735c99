"""Usual kinds of load.

Chat has about the mean lengths of the first 2,000 requests of Azure's 2023 conversation trace:
1,105 tokens in and 265 out. The agent has the medians of 739 sessions in kv-cache-tester, whose
median session has 48 turns and ends at 137,529 tokens. All else is assumed. docs/traffic.md credits
both sources.
"""

from dataclasses import dataclass

from workbench.core.load import Load


@dataclass(frozen=True)
class LoadKind:
    title: str
    load: Load
    prompt_set: str  # the shipped prompts that test quality for such work


_CHAT = Load(550, 265, 256, turns=3, turn_len=300, think_s=10, length_cv=1.0)
_AGENT = Load(24_775, 218, 32, turns=7, turn_len=2181, think_s=10, shared_len=15_000)
LOAD_KINDS = {
    "chat": LoadKind("Chat", _CHAT, "quick"),
    "retrieval": LoadKind("Retrieval", Load(8000, 300, 32, length_cv=0.25), "needles"),
    "agent": LoadKind("Coding agent", _AGENT, "agent"),
}


def kind_of(load: Load) -> str | None:
    """A kind says what the requests are like, so it holds at any rate."""

    def matches(kind: Load) -> bool:
        return kind == (load.with_clients(kind.concurrency) if load.request_rate else load)

    return next((name for name, kind in LOAD_KINDS.items() if matches(kind.load)), None)
