"""One turn: every variant writes its reply, and then they read each other's."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from workbench.core.progress import Progress
from workbench.core.prompt import Prompt
from workbench.core.scores import Scores
from workbench.engines.base import Needs, Session
from workbench.engines.growth import Growth
from workbench.engines.tokenizer import BROKEN
from workbench.engines.warm.stage import Stage, stream
from workbench.quality.analysis.divergence import token_columns
from workbench.quality.live.record import Reading, Record, Reply
from workbench.quality.live.spec import LiveSpec
from workbench.quality.prompts.cases import calibration_tokens
from workbench.quality.prompts.rendering import Renderer

_TOP_K = 20
_CANDIDATES_KEPT = 6
# A server starts with room for this much, so that a growing conversation seldom restarts it.
_ROOM_TOKENS = 4096


@dataclass
class TurnRunner:
    spec: LiveSpec
    stage: Stage
    progress: Progress
    # Is given the record whenever it has changed.
    publish: Callable[[Record], None] = lambda record: None
    stop_requested: Callable[[], bool] = lambda: False

    def __post_init__(self) -> None:
        self.record = Record.empty(len(self.spec.variants))
        self._renderer = Renderer(self.stage.tokenizer, True, self.spec.thinking)
        self._prompt: list[int] = []
        # The baseline's reading of each reply, by that reply's position.
        self._references: dict[int, Scores] = {}

    def warm_up(self) -> None:
        """An engine's first pass is slow, so it is spent here."""
        prompt = self._renderer.encode(Prompt.from_text("Hi"))
        needs = self._needs(len(prompt) + 2)
        sessions = self.stage.open_all(needs, self.progress)
        for _ in stream(sessions or [self.stage.open(0, needs, self.progress)], prompt, 2, None):
            self.progress.advance()

    def run(self) -> Record:
        spec, record, limit_tokens = self.spec, self.record, self.stage.limit_tokens
        self._prompt = self._renderer.encode(spec.prompt)
        used_tokens = len(self._prompt) + len(spec.forced)
        # A replay on vLLM writes one more token.
        max_tokens = min(spec.max_tokens, (limit_tokens or 2**62) - used_tokens - 1)
        if max_tokens < 1:
            # It is not raised, since a job that fails unloads its engine.
            record.error = (
                f"The conversation is {used_tokens:,} tokens long, and the model takes "
                f"{limit_tokens:,} with its reply. Shorten the message, or start a new chat."
            )
        else:
            self._converse(self._needs(used_tokens + max_tokens + 1), max_tokens)
        record.close()
        self.publish(record)
        return record

    def _converse(self, needs: Needs, max_tokens: int) -> None:
        if sessions := self.stage.open_all(needs, self.progress):
            self._perform(dict(enumerate(sessions)), max_tokens)
            return
        self.record.takes_turns = True
        for position in range(len(self.spec.variants)):
            if self.stop_requested():
                return
            self.record.phase = "loading"
            self.publish(self.record)
            self._perform({position: self.stage.open(position, needs, self.progress)}, max_tokens)

    def _needs(self, length_tokens: int) -> Needs:
        limit_tokens, calibration = self.stage.limit_tokens, []
        if any(variant.scales == "dataset" for variant in self.stage.variants):
            calibration = calibration_tokens([], [], self._renderer, limit_tokens)
        room_tokens = math.ceil(length_tokens / _ROOM_TOKENS) * _ROOM_TOKENS
        return Needs(
            min(room_tokens, limit_tokens or room_tokens),
            top_k=_TOP_K,
            calibration=calibration,
            temperature=self.spec.temperature,
            # As in a comparison, so that a full verdict finds these servers warm.
            shares_prefixes=True,
            side_by_side=True,
        )

    def _perform(self, sessions: dict[int, Session], max_tokens: int) -> None:
        record = self.record
        for session in sessions.values():
            resolved = session.resolved
            record.exact_kl = resolved.kl_method == "exact"
            record.replays &= resolved.scored_by == "replay"
            if record.replays:
                record.warnings = list(dict.fromkeys([*record.warnings, *resolved.warnings]))
        if self.stop_requested():
            return
        self._write(sessions, max_tokens)
        if record.replays:
            record.phase = "replaying"
            self.publish(record)
            self.progress.phase("replay", "the replies")
            for position, session in sessions.items():
                self._read(position, session)

    def _write(self, sessions: dict[int, Session], max_tokens: int) -> None:
        spec = self.spec
        self.record.phase = "writing"
        self.progress.phase("generate", "the replies")
        replies = [self.record.replies[position] for position in sessions]
        for reply in replies:
            reply.token_ids = list(spec.forced)
        seed = spec.seed if spec.temperature else None
        steps = stream([*sessions.values()], self._prompt + spec.forced, max_tokens, seed)
        firsts: dict[int, Growth] = {}
        with closing(steps):
            for step in steps:
                for growth in step:
                    reply = replies[growth.place]
                    reply.token_ids += growth.token_ids
                    reply.finish_reason = growth.finish_reason
                    if growth.token_ids:
                        self._time(reply, firsts.setdefault(growth.place, growth), growth)
                if step:
                    self._spell(replies)
                    self.publish(self.record)
                self.progress.advance()
                if self.stop_requested():
                    break
        for reply in replies:
            reply.finish_reason = reply.finish_reason or "stopped"
        self._spell(replies)

    def _time(self, reply: Reply, first: Growth, latest: Growth) -> None:
        if first.elapsed_s is None or latest.elapsed_s is None:
            return
        reply.ttft_ms = 1000 * first.elapsed_s
        if latest.elapsed_s > first.elapsed_s:
            later_tokens = len(reply.token_ids) - len(self.spec.forced) - len(first.token_ids)
            reply.output_tokens_per_s = later_tokens / (latest.elapsed_s - first.elapsed_s)

    def _spell(self, replies: list[Reply]) -> None:
        tokenizer = self.stage.tokenizer
        tokenizer.token_texts(token_id for reply in replies for token_id in reply.token_ids)
        for reply in replies:
            reply.pieces = tokenizer.pieces(reply.token_ids)
            if reply.pieces and not reply.finish_reason:
                # The next token may complete this character.
                reply.pieces[-1] = reply.pieces[-1].rstrip(BROKEN)

    def _read(self, reader: int, session: Session) -> None:
        """The baseline reads every reply. Another variant reads the baseline's, and its own."""
        replies = self.record.replies
        if reader == 0:
            texts = {
                position: Scores.unscored(reply.token_ids, 2)
                for position, reply in enumerate(replies)
                if reply.token_ids and (position == 0 or reply.token_ids != replies[0].token_ids)
            }
        else:
            texts = {at: each for at, each in self._references.items() if at in (0, reader)}
        if not texts:
            return
        prompts = [self._prompt] * len(texts)
        scored = session.replay(prompts, [*texts.values()], lambda _: self.progress.advance())
        for position, scores in zip(texts, scored, strict=True):
            reading = _reading(scores, self._references.get(position))
            self._references.setdefault(position, scores)
            replies[position].readings[reader] = reading
            mentioned = (token_id for row in reading.top_ids for token_id in row)
            self.record.vocabulary |= self.stage.tokenizer.token_texts(mentioned)


def _reading(scores: Scores, reference: Scores | None) -> Reading:
    reading = Reading(
        shares=_figures(np.exp(scores.logprobs)),
        top_ids=scores.top_ids[:, :_CANDIDATES_KEPT].tolist(),
        top_shares=[*map(_figures, np.exp(scores.top_logprobs[:, :_CANDIDATES_KEPT]))],
    )
    if reference is not None:
        compared = token_columns(reference, scores)
        reading.kl_nats = _figures(compared["kl_nats"])
        reading.flipped = compared["flipped"].tolist()
    return reading


def _figures(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.4g}") if math.isfinite(value) else None for value in values]
