"""The work of one run: every case generated and replayed, in batches, on either engine."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace

from workbench.core.chat import Reply
from workbench.core.errors import WorkbenchError
from workbench.core.progress import Progress
from workbench.core.scores import Scores
from workbench.engines.base import ChatSession, Session, Tick
from workbench.quality.analysis.divergence import decoded_overlap
from workbench.quality.measure.chains import Chain, chains_of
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
    # What the server's own parser made of the same request, where it was asked.
    reply: Reply | None = None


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
            # A replay comes first, since it fills the prefix cache for the turns that follow.
            recorded = self._recorded(batch) if self._replays else {}
            own = self._generate(batch)
            for index, text in own.items():
                if not text.token_ids:
                    raise WorkbenchError(
                        f"The baseline's server returned an empty completion, without even an end "
                        f"token, for {self.cases[index].prompt.label or 'a needle prompt'}. There "
                        "is no text to compare the variants on. Look at that server's log."
                    )
            references = own | recorded
            if self._replays:
                control = self._replay(batch, references)
            else:
                alone = {index: self._generate([[index]], units=1)[index] for index in own}
                control = {index: decoded_overlap(own[index], alone[index]) for index in own}
            yield self._outcomes(own, references, _without_handles(control))

    def against(
        self, baseline: list[Outcome], finished: Container[int] = ()
    ) -> Iterator[dict[int, Outcome]]:
        references = dict(enumerate(outcome.reference for outcome in baseline))
        for batch in self._batches(finished):
            if self._replays:
                # Replay comes first, so that an engine may start generating from what it found.
                replayed = self._replay(batch, references)
                own = self._generate(batch)
            else:
                own = self._generate(batch, units=UNITS_PER_CASE)
                replayed = {index: decoded_overlap(references[index], own[index]) for index in own}
            yield self._outcomes(_without_handles(own), references, _without_handles(replayed))

    def with_handles(self, baseline: dict[int, Outcome]) -> dict[int, Outcome]:
        """Exact KL needs the baseline's hidden states. They are too large to keep, so replay."""
        restored, texts = {}, {index: outcome.reference for index, outcome in baseline.items()}
        for batch in self._batches(set(range(len(self.cases))) - baseline.keys()):
            for index, again in self._replay(batch, texts, 0).items():
                reference = replace(texts[index], handle=again.handle)
                restored[index] = replace(baseline[index], reference=reference)
        return restored

    def replays(self, baseline: list[Outcome]) -> list[Scores]:
        """The replay alone."""
        references = dict(enumerate(outcome.reference for outcome in baseline))
        replayed: dict[int, Scores] = {}
        for batch in self._batches():
            replayed |= self._replay(batch, references)
        return [replayed[index] for index in range(len(self.cases))]

    @property
    def _replays(self) -> bool:
        return self.session.resolved.scored_by == "replay"

    def _batches(self, finished: Container[int] = ()) -> Iterator[list[Chain]]:
        """Longest first, so that a batch holds like lengths and a lack of memory shows at once."""
        waiting = [c for c in chains_of(self.cases) if any(i not in finished for i in c)]
        waiting.sort(key=lambda chain: -self._length_tokens(chain))
        while waiting:
            size = self.session.batch_size(self._length_tokens(waiting[0]))
            yield waiting[:size]
            waiting = waiting[size:]

    def _length_tokens(self, indices: list[int]) -> int:
        return max(self.cases[index].length_tokens(self.max_tokens) for index in indices)

    def _groups(self, indices: list[int]) -> Iterator[tuple[list[int], list[int] | None]]:
        """As many cases as may be sent together, with their seeds where they are sampled."""
        size = self.session.batch_size(self._length_tokens(indices)) if indices else 1
        for start in range(0, len(indices), size):
            group = indices[start : start + size]
            yield group, [s for index in group if (s := self.cases[index].seed) is not None] or None

    def _recorded(self, batch: list[Chain]) -> dict[int, Scores]:
        """Transcripts' own replies under the baseline. Each goes alone, unlike in the control."""
        scored: dict[int, Scores] = {}
        for chain in batch:
            texts = {
                i: Scores.unscored(ids, 1) for i in chain if (ids := self.cases[i].recorded_ids)
            }
            if texts:
                scored |= self._replay([chain], texts, units=0)
        return scored

    def _generate(self, batch: list[Chain], units: int = GENERATE_UNITS) -> dict[int, Scores]:
        self.progress.phase("generate", self.name)
        own: dict[int, Scores] = {}
        for group, seeds in self._groups([index for chain in batch for index in chain]):
            prompts = [self.cases[index].token_ids for index in group]
            texts = self.session.generate(prompts, self.max_tokens, self._tick(units), seeds)
            own |= dict(zip(group, texts, strict=True))
        return own

    def _replay(
        self, batch: list[Chain], texts: Mapping[int, Scores], units: int = 1
    ) -> dict[int, Scores]:
        """One pass for each chain: all that follows its first prompt is scored as one text."""
        self.progress.phase("replay", self.name)
        prompts, wholes = [self.cases[chain[0]].token_ids for chain in batch], []
        for prompt, (*_, last) in zip(prompts, batch, strict=True):
            between = self.cases[last].token_ids[len(prompt) :]
            whole = Scores.unscored(between + texts[last].token_ids, 1)
            wholes.append(replace(whole, handle=texts[last].handle) if between else texts[last])
        tick = self._tick(units * sum(map(len, batch)) / len(batch))
        replayed = {}
        for chain, prompt, scores in zip(
            batch, prompts, self.session.replay(prompts, wholes, tick), strict=True
        ):
            for index in chain:
                start = len(self.cases[index].token_ids) - len(prompt)
                replayed[index] = scores.part(slice(start, start + len(texts[index].token_ids)))
        return replayed

    def _outcomes(
        self, own: dict[int, Scores], references: dict[int, Scores], replayed: dict[int, Scores]
    ) -> dict[int, Outcome]:
        asked = {index: chat for index in own if (chat := self.cases[index].chat)}
        replies: dict[int, Reply] = {}
        for group, seeds in self._groups(list(asked)):
            if not isinstance(self.session, ChatSession):
                raise WorkbenchError(f"{self.name} has no server whose tool parser could be asked.")
            self.progress.phase("generate", self.name)
            requests = [asked[index] for index in group]
            answers = self.session.chat(requests, self.max_tokens, self._tick(0), seeds)
            replies |= dict(zip(group, answers, strict=True))
        return {i: Outcome(own[i], references[i], replayed[i], replies.get(i)) for i in own}

    def _tick(self, units: float) -> Tick:
        return lambda done: self.progress.advance(done * units)


def _without_handles(texts: dict[int, Scores]) -> dict[int, Scores]:
    """Only a reference is scored against, so the rest need not keep their hidden states."""
    return {index: replace(text, handle=None) for index, text in texts.items()}
