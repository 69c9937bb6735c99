"""The work of one run: every case generated and replayed, in batches, on either engine."""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import get_args

from workbench.core.chat import Reply
from workbench.core.errors import WorkbenchError
from workbench.core.progress import Progress
from workbench.core.scores import Scores
from workbench.engines.base import ChatSession, Session, Tick
from workbench.quality.analysis.decoding import Sent
from workbench.quality.analysis.divergence import decoded_overlap
from workbench.quality.measure.chains import Chain, chains_of
from workbench.quality.prompts.cases import Case

# For the time estimate: generating a prompt's output takes about this many times its replay.
GENERATE_UNITS = 2
UNITS_PER_CASE = GENERATE_UNITS + 1
# This many of the longest prompts are sent again together, and this many of those then alone.
SENT_AGAIN, SENT_ALONE = 8, 3
# A replay of a turn's own reply reads the whole transcript before it, so not every turn gets one.
RESCORED_TURNS = 4


@dataclass(frozen=True)
class Outcome:
    """One case under one variant."""

    own: Scores
    # The text that every variant scores, under the baseline and under this variant.
    reference: Scores
    replayed: Scores
    # What the server's own parser made of the same request, where it was asked.
    reply: Reply | None = None
    # What it wrote when it was sent the prompt once more.
    repeats: dict[Sent, Scores] = field(default_factory=dict)
    # The baseline's replay of each of its texts that left the baseline's own.
    rescored: dict[Sent, Scores] = field(default_factory=dict)

    @property
    def written(self) -> dict[Sent, Scores]:
        return {"first": self.own, **self.repeats}


@dataclass
class Passes:
    session: Session
    name: str
    cases: list[Case]
    max_tokens: int
    progress: Progress
    # Above 1 for a joined session, which only `against` takes.
    variants: int = 1

    def baseline(self, finished: Container[int] = ()) -> Iterator[dict[int, Outcome]]:
        """The baseline's texts, and its control: the same texts scored by another path."""
        for batch in self._batches(finished):
            # A replay comes first, since it fills the prefix cache for the turns that follow.
            recorded = self._recorded(batch) if self._replays else {}
            [own] = self._generate(batch)
            for index, text in own.items():
                if not text.token_ids:
                    raise WorkbenchError(
                        f"The baseline's server returned an empty completion, without even an end "
                        f"token, for {self.cases[index].prompt.label or 'a needle prompt'}. There "
                        "is no text to compare the variants on. Look at that server's log."
                    )
            references = own | recorded
            if self._replays:
                [control] = self._replay(batch, references)
            else:
                alone = {index: self._generate([[index]], units=1)[0][index] for index in own}
                control = {index: decoded_overlap(own[index], alone[index]) for index in own}
            yield self._outcomes(own, references, _without_handles(control))

    def against(
        self, baseline: list[Outcome], finished: Container[int] = ()
    ) -> Iterator[list[dict[int, Outcome]]]:
        """Each batch's outcomes, for each of the session's variants."""
        references = dict(enumerate(outcome.reference for outcome in baseline))
        for batch in self._batches(finished):
            if self._replays:
                # Replay comes first, so that an engine may start generating from what it found.
                replayed = self._replay(batch, references)
                written = self._generate(batch)
            else:
                written = self._generate(batch, units=UNITS_PER_CASE)
                replayed = [
                    {i: decoded_overlap(references[i], own[i]) for i in own} for own in written
                ]
            yield [
                self._compared(*each, references) for each in zip(written, replayed, strict=True)
            ]

    def rescore(
        self, outcomes: Mapping[int, Outcome], waiting: list[int], baseline: list[Outcome]
    ) -> Iterator[dict[int, Outcome]]:
        """On the baseline's session: replay what a variant wrote for the `waiting` cases."""
        self.progress.expect(len(waiting))
        self.progress.phase("replay", self.name)
        for group, _ in self._groups(waiting):
            rescored: dict[int, dict[Sent, Scores]] = {index: {} for index in group}
            # A prompt that is sent again mostly gets the same reply, which is replayed once.
            known: dict[tuple[int, ...], Scores] = {}
            for sent in get_args(Sent):
                texts = {
                    (index, *text.token_ids): text
                    for index in group
                    if (text := outcomes[index].written.get(sent)) and _parts(text, baseline[index])
                }
                if new := [key for key in texts if key not in known]:
                    prompts = [self.cases[key[0]].token_ids for key in new]
                    scores = self.session.replay(prompts, [texts[k] for k in new], self._tick(0))
                    known |= zip(new, scores, strict=True)
                for key in texts:
                    rescored[key[0]][sent] = known[key]
            self.progress.advance(len(group))
            yield {index: replace(outcomes[index], rescored=rescored[index]) for index in group}

    def with_handles(self, baseline: dict[int, Outcome]) -> dict[int, Outcome]:
        """Exact KL needs the baseline's hidden states. They are too large to keep, so replay."""
        restored, texts = {}, {index: outcome.reference for index, outcome in baseline.items()}
        for batch in self._batches(set(range(len(self.cases))) - baseline.keys()):
            for index, again in self._replay(batch, texts, 0)[0].items():
                reference = replace(texts[index], handle=again.handle)
                restored[index] = replace(baseline[index], reference=reference)
        return restored

    def replays(self, baseline: list[Outcome]) -> list[Scores]:
        """The replay alone."""
        references = dict(enumerate(outcome.reference for outcome in baseline))
        replayed: dict[int, Scores] = {}
        for batch in self._batches():
            replayed |= self._replay(batch, references)[0]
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

    def _compared(
        self, own: dict[int, Scores], replayed: dict[int, Scores], references: dict[int, Scores]
    ) -> dict[int, Outcome]:
        repeats = self._repeats(own)
        outcomes = self._outcomes(_without_handles(own), references, _without_handles(replayed))
        return {i: replace(each, repeats=repeats.get(i, {})) for i, each in outcomes.items()}

    def _repeats(self, batch: Container[int]) -> dict[int, dict[Sent, Scores]]:
        """A server takes other paths for a prompt that it has cached, and for one by itself."""
        if self.session.resolved.kl_method == "exact":
            return {}  # an emulation has no other paths
        longest = sorted(range(len(self.cases)), key=lambda i: -len(self.cases[i].token_ids))
        again = [index for index in longest[:SENT_AGAIN] if index in batch]
        repeats: dict[int, dict[Sent, Scores]] = {index: {} for index in again}
        if again and self.session.resolved.prefix_caching is not False:
            for index, text in self._generate([again], units=0)[0].items():
                repeats[index]["again"] = text
        for index in longest[:SENT_ALONE]:
            if index in batch:
                repeats[index]["alone"] = self._generate([[index]], units=0)[0][index]
        return repeats

    def _recorded(self, batch: list[Chain]) -> dict[int, Scores]:
        """Transcripts' own replies under the baseline. Each goes alone, unlike in the control."""
        scored: dict[int, Scores] = {}
        for chain in batch:
            texts = {
                i: Scores.unscored(ids, 1) for i in chain if (ids := self.cases[i].recorded_ids)
            }
            if texts:
                scored |= self._replay([chain], texts, units=0)[0]
        return scored

    def _generate(self, batch: list[Chain], units: int = GENERATE_UNITS) -> list[dict[int, Scores]]:
        """Each variant's texts."""
        self.progress.phase("generate", self.name)
        written: list[dict[int, Scores]] = [{} for _ in range(self.variants)]
        for group, seeds in self._groups([index for chain in batch for index in chain]):
            prompts = [self.cases[index].token_ids for index in group]
            texts = self.session.generate(prompts, self.max_tokens, self._tick(units), seeds)
            for (own, index), text in zip(product(written, group), texts, strict=True):
                own[index] = text
        return written

    def _replay(
        self, batch: list[Chain], texts: Mapping[int, Scores], units: int = 1
    ) -> list[dict[int, Scores]]:
        """Each variant's scores. All that follows a chain's first prompt is scored as one text."""
        self.progress.phase("replay", self.name)
        prompts, wholes = [self.cases[chain[0]].token_ids for chain in batch], []
        for prompt, (*_, last) in zip(prompts, batch, strict=True):
            between = self.cases[last].token_ids[len(prompt) :]
            whole = Scores.unscored(between + texts[last].token_ids, 1)
            wholes.append(replace(whole, handle=texts[last].handle) if between else texts[last])
        tick = self._tick(units * sum(map(len, batch)) / len(batch))
        replayed: list[dict[int, Scores]] = [{} for _ in range(self.variants)]
        scored = self.session.replay(prompts, wholes, tick)
        for (own, chain), scores in zip(product(replayed, batch), scored, strict=True):
            for index in chain:
                start = len(self.cases[index].token_ids) - len(self.cases[chain[0]].token_ids)
                own[index] = scores.part(slice(start, start + len(texts[index].token_ids)))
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


def to_rescore(
    cases: list[Case], outcomes: Mapping[int, Outcome], baseline: list[Outcome]
) -> list[int]:
    """The cases with a reply that left the baseline's and has not been replayed, longest first."""
    chosen = []
    for chain in chains_of(cases):
        parted = [
            index
            for index in reversed(chain)
            if any(_parts(text, baseline[index]) for text in outcomes[index].written.values())
        ]
        chosen += parted[:: math.ceil(len(parted) / RESCORED_TURNS) or 1]
    waiting = [index for index in chosen if not outcomes[index].rescored]
    return sorted(waiting, key=lambda index: -len(cases[index].token_ids))


def _parts(text: Scores, baseline: Outcome) -> bool:
    return text.token_ids != baseline.own.token_ids[: len(text.token_ids)]


def _without_handles(texts: dict[int, Scores]) -> dict[int, Scores]:
    """Only a reference is scored against, so the rest need not keep their hidden states."""
    return {index: replace(text, handle=None) for index, text in texts.items()}
