"""The work of one run: every case generated and replayed, in batches, on either engine."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.progress import Progress
from workbench.core.scores import Scores
from workbench.engines.base import Session
from workbench.quality.analysis.divergence import decoded_overlap
from workbench.quality.prompts.cases import Case

# For the time estimate: generating a prompt's output takes about this many times its replay.
GENERATE_UNITS = 2
UNITS_PER_CASE = GENERATE_UNITS + 1


@dataclass(frozen=True)
class Outcome:
    """One case under one variant."""

    own: Scores
    # The text that every variant scores, under the baseline and under this variant.
    reference: Scores
    replayed: Scores


@dataclass
class Passes:
    session: Session
    name: str
    cases: list[Case]
    max_tokens: int
    progress: Progress

    def baseline(self, finished: Container[int] = ()) -> Iterator[dict[int, Outcome]]:
        """The baseline's texts, and its control: the same texts scored by another path."""
        for batch in self._batches(finished):
            own = self._generate(batch)
            for index, text in zip(batch, own, strict=True):
                if not text.token_ids:
                    raise WorkbenchError(
                        f"The baseline's server returned an empty completion, without even an end "
                        f"token, for {self.cases[index].prompt.label or 'a needle prompt'}. There "
                        "is no text to compare the variants on. Look at that server's log."
                    )
            references = [self._reference(i, text) for i, text in zip(batch, own, strict=True)]
            if self.session.resolved.scored_by == "replay":
                control = self._replay(batch, references)
            else:
                alone = [self._generate([index], units=1)[0] for index in batch]
                control = list(map(decoded_overlap, references, alone))
            yield dict(zip(batch, map(Outcome, own, references, control), strict=True))

    def against(
        self, baseline: list[Outcome], finished: Container[int] = ()
    ) -> Iterator[dict[int, Outcome]]:
        for batch in self._batches(finished):
            references = [baseline[index].reference for index in batch]
            if self.session.resolved.scored_by == "replay":
                # Replay comes first, so that an engine may start generating from what it found.
                replayed = self._replay(batch, references)
                own = self._generate(batch)
            else:
                own = self._generate(batch, units=UNITS_PER_CASE)
                replayed = list(map(decoded_overlap, references, own))
            own, replayed = _without_handles(own), _without_handles(replayed)
            yield dict(zip(batch, map(Outcome, own, references, replayed), strict=True))

    def with_handles(self, baseline: dict[int, Outcome]) -> dict[int, Outcome]:
        """Exact KL needs the baseline's hidden states. They are too large to keep, so replay."""
        restored = {}
        for batch in self._batches(set(range(len(self.cases))) - baseline.keys()):
            texts = [baseline[index].reference for index in batch]
            for index, text, again in zip(batch, texts, self._replay(batch, texts, 0), strict=True):
                reference = replace(text, handle=again.handle)
                restored[index] = replace(baseline[index], reference=reference)
        return restored

    def replays(self, baseline: list[Outcome]) -> list[Scores]:
        """The replay alone."""
        replayed: dict[int, Scores] = {}
        for batch in self._batches():
            scores = self._replay(batch, [baseline[index].reference for index in batch])
            replayed |= dict(zip(batch, scores, strict=True))
        return [replayed[index] for index in range(len(self.cases))]

    def _batches(self, finished: Container[int] = ()) -> Iterator[list[int]]:
        """Longest first, so that a batch holds like lengths and a lack of memory shows at once."""
        lengths = [case.length_tokens(self.max_tokens) for case in self.cases]
        waiting = [index for index in range(len(lengths)) if index not in finished]
        waiting.sort(key=lambda index: -lengths[index])
        while waiting:
            size = self.session.batch_size(lengths[waiting[0]])
            yield waiting[:size]
            waiting = waiting[size:]

    def _reference(self, index: int, own: Scores) -> Scores:
        recorded_ids = self.cases[index].recorded_ids
        if recorded_ids is None or self.session.resolved.scored_by != "replay":
            return own
        unscored = np.empty(0, np.float32)
        text = Scores(recorded_ids, unscored, np.empty(0, np.int32), unscored)
        return self._replay([index], [text], units=0)[0]

    def _generate(self, batch: list[int], units: int = GENERATE_UNITS) -> list[Scores]:
        self.progress.phase("generate", self.name)
        prompts = [self.cases[index].token_ids for index in batch]
        return self.session.generate(
            prompts, self.max_tokens, lambda done: self.progress.advance(done * units)
        )

    def _replay(self, batch: list[int], texts: list[Scores], units: int = 1) -> list[Scores]:
        self.progress.phase("replay", self.name)
        prompts = [self.cases[index].token_ids for index in batch]
        return self.session.replay(prompts, texts, lambda done: self.progress.advance(done * units))


def _without_handles(texts: list[Scores]) -> list[Scores]:
    """Only a reference is scored against, so the rest need not keep their hidden states."""
    return [replace(text, handle=None) for text in texts]
