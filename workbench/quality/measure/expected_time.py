"""How long a large comparison will take, from a short timed sample on the baseline's engine.

It leaves out start-up, and contexts longer than the sample are slower than it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from workbench.core.progress import Progress
from workbench.core.scores import Scores
from workbench.engines.base import Session
from workbench.quality.measure.chains import chains_of
from workbench.quality.prompts.cases import Case

# Less work than both of these is not worth a sample.
LONG_READ_TOKENS = 100_000
LONG_WRITTEN_TOKENS = 50_000
_SAMPLE_SHARE = 0.02
_LONGEST_SAMPLE_TOKENS = 8192
_SAMPLE_STEPS = 8
_SHORT_TOKENS = 8


@dataclass(frozen=True)
class ExpectedTime:
    time_s: float
    read_tokens: int
    written_tokens: int
    sample_tokens: int

    @property
    def duration(self) -> str:
        if (time_s := self.time_s) < 100:
            return f"{max(time_s, 1):.0f} s"
        return f"{time_s / 60:.0f} min" if time_s < 6000 else f"{time_s / 3600:.1f} hours"

    @property
    def text(self) -> str:
        return (
            f"Expect about {self.duration}, plus the start of each variant. The run reads "
            f"{self.read_tokens:,} tokens and writes up to {self.written_tokens:,}. The time is "
            f"scaled from a sample on the baseline: one pass over {self.sample_tokens:,} tokens, "
            "and a few steps of writing. Longer contexts are slower than that, and outputs that "
            "end early are faster."
        )


def tokens_to_read(cases: list[Case], max_tokens: int, variants: int, cached: bool) -> int:
    """Prompt tokens that the engine computes, for all variants together."""
    total = 0
    for chain in chains_of(cases):
        last = cases[chain[-1]]
        recorded = last.recorded_ids is not None
        # The baseline replays a recorded turn twice: once as the reference, once as its control.
        total += last.length_tokens(max_tokens) * (variants + recorded)
        if not (cached and recorded):
            total += variants * sum(len(cases[index].token_ids) for index in chain)
    return total


def expected_time(
    session: Session, cases: list[Case], max_tokens: int, variants: int, progress: Progress
) -> ExpectedTime | None:
    """None for a small comparison."""
    read_tokens = tokens_to_read(cases, max_tokens, variants, bool(session.resolved.prefix_caching))
    written_tokens = variants * max_tokens * sum(1 + bool(case.chat) for case in cases)
    if read_tokens < LONG_READ_TOKENS and written_tokens < LONG_WRITTEN_TOKENS:
        return None
    progress.phase("load", "timing a sample of the work")

    def tick(done: float) -> None:
        progress.advance()

    longest = max((case.token_ids for case in cases), key=len)
    sample = longest[: min(_LONGEST_SAMPLE_TOKENS, max(1, int(read_tokens * _SAMPLE_SHARE)))]
    lengths = [case.length_tokens(max_tokens) for case in cases]
    short = [longest[:_SHORT_TOKENS]] * min(len(cases), session.batch_size(max(lengths)))
    # An engine's first request is slower than the rest.
    session.generate(short, 1, tick)
    read_s = _timed(lambda: session.replay([sample], [Scores.unscored(sample[:1], 1)], tick))
    steps = min(_SAMPLE_STEPS, max_tokens)
    step_s = _timed(lambda: session.generate(short, steps, tick)) / steps
    batches = sum(
        (1 + bool(case.chat)) / min(len(cases), session.batch_size(length))
        for case, length in zip(cases, lengths, strict=True)
    )
    time_s = read_s * read_tokens / len(sample) + step_s * batches * max_tokens * variants
    return ExpectedTime(time_s, read_tokens, written_tokens, len(sample))


def _timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started
