"""Usual kinds of load. Their figures are round assumptions, and no measurement of any traffic."""

from dataclasses import dataclass

from workbench.core.load import Load


@dataclass(frozen=True)
class LoadKind:
    title: str
    load: Load
    prompt_set: str  # the shipped prompts that test quality for such work


LOAD_KINDS = {
    "chat": LoadKind("Chat", Load(1000, 300, 64, length_cv=1.0), "quick"),
    "retrieval": LoadKind("Retrieval", Load(8000, 300, 32, length_cv=0.25), "needles"),
    "agent": LoadKind(
        "Coding agent", Load(24_000, 500, 16, length_cv=0.25, prefix_share=0.8), "agent"
    ),
}


def kind_of(load: Load) -> str | None:
    """A kind says what the requests are like, so it holds at any rate."""

    def matches(kind: Load) -> bool:
        return kind == (load.with_clients(kind.concurrency) if load.request_rate else load)

    return next((name for name, kind in LOAD_KINDS.items() if matches(kind.load)), None)
