"""One turn of a conversation, from the moment that it is sent."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress

from workbench import jobs
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.notes import Note
from workbench.jobs.job import jobs_dir
from workbench.quality.live import stored
from workbench.quality.live.difference import describe
from workbench.quality.live.record import RECORD_FILE, STOP_FILE, Record
from workbench.quality.live.spec import LiveSpec
from workbench.views.live import live_view
from workbench.views.live.live_view import TurnData

_LOOK_EVERY_S = 0.01
_ASK_QUEUE_EVERY_S = 0.3


class Turn:
    """A message, and each variant's reply. Columns are named as `replies` names them."""

    def __init__(
        self,
        turn_id: str,
        spec: LiveSpec,
        record: Record | None = None,
        current: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.turn_id = turn_id
        self.spec = spec
        self.record = record or Record.empty(len(spec.variants))
        # Whether the labels are still hidden.
        self.hidden = spec.blind
        # By the variants' positions. None is no preference.
        self.tally: Counter[int | None] = Counter()
        self.picked = 0
        # What it is waiting for, in words.
        self.status = ""
        # Its job may still be saving it after the last token has been read.
        self.active = record is None
        # Brings its conversation up to date, and keeps others from changing it meanwhile.
        self._current = current
        self._seen = ""
        self._asked_at = 0.0
        self._bad_input = False

    @property
    def done(self) -> bool:
        return self.record.phase == "done"

    @property
    def replies(self) -> dict[str, str]:
        """Each column's text, under its variant's name, or under a letter while it is blind."""
        shown = self.view_data()["columns"]
        return {each["key"]: each["text"] for each in shown}

    @property
    def notes(self) -> list[Note]:
        """What differed. Empty until the turn is done and its labels are shown."""
        if self.hidden or not self.done:
            return []
        return describe(self.record, self.spec.parsed_variants, self.spec.temperature > 0)

    @property
    def description(self) -> str:
        return " ".join(note.text for note in self.notes)

    def candidates(self, column: str | int, index: int) -> dict[str, list[tuple[int, str, float]]]:
        """Each variant's likeliest tokens at this place in a reply: id, text and probability."""
        self._check_revealed()
        data = self.view_data()
        readings = data["columns"][self.spec.order.index(self.position(column))]["readings"]
        found = {
            data["columns"][each["by"]]["key"]: [
                (token_id, self.record.vocabulary[token_id], share or 0.0)
                for token_id, share in zip(each["ids"][index], each["tops"][index], strict=True)
            ]
            for each in readings
            if 0 <= index < len(each["ids"])
        }
        if not found:
            raise InputError(f"Token {index} of that reply has not been replayed.")
        return found

    def pick(self, column: str | int) -> None:
        """Let the conversation go on from this reply, in place of the baseline's."""
        with self._current():
            self._check_revealed()
            position = self.position(column)
            stored.save_choice(
                self.spec.conversation_id, "pick", turn_id=self.turn_id, position=position
            )
            self.picked = position

    def vote(self, column: str | int | None) -> None:
        """Store one vote on a blind turn. None is no preference."""
        with self._current():
            if not (self.hidden and self.done and self.record.has_text):
                raise InputError(
                    "Votes count only on a finished blind turn, before it is revealed."
                )
            position = None if column is None else self.position(column)
            stored.save_vote(self.turn_id, self.spec, position)
            self.tally[position] += 1

    def reveal(self) -> None:
        """Show the labels of a blind turn, which closes its vote for everyone."""
        with self._current():
            if self.hidden:
                stored.save_choice(self.spec.conversation_id, "reveal", turn_id=self.turn_id)
                self.hidden = False

    def position(self, column: str | int) -> int:
        """The position among the variants of a column, given by its name or counted from 0."""
        keys = live_view.column_keys(self.spec, self.hidden)
        if column in keys:
            return self.spec.order[keys.index(str(column))]
        if isinstance(column, int) and 0 <= column < len(keys):
            return self.spec.order[column]
        raise InputError(f"There is no column {column!r}. Choose from {', '.join(keys)}.")

    def stop(self) -> None:
        """End the replies where they are. They are still replayed and kept."""
        self.refresh()
        if self.done:
            return
        with suppress(OSError, InputError):
            (jobs_dir() / self.turn_id / STOP_FILE).touch()
            between_servers = self.record.phase == "loading" and self.record.has_text
            if between_servers or jobs.find_job(self.turn_id).state == "queued":
                jobs.cancel(self.turn_id)
        if self.record.phase == "loading" and not self.record.has_text:
            # A model that has begun to load goes on, for the next message.
            self.record.close()
            self.active = False

    def stream(self) -> Iterator[dict[str, str]]:
        """Yield `replies` whenever they grow, until the turn is stored."""
        while self.active:
            if self.refresh(wait_s=1):
                yield self.replies

    def wait(self) -> "Turn":
        """Return once the turn is stored. An interrupt stops it."""
        try:
            while self.active:
                self.refresh(wait_s=1)
        except KeyboardInterrupt:
            self.stop()
            raise
        if self.record.error:
            bad_input = self._bad_input or (not self.record.has_text and bool(self._seen))
            raise (InputError if bad_input else WorkbenchError)(self.record.error)
        return self

    def refresh(self, wait_s: float = 0) -> bool:
        """Take in what the worker has written, waiting this long for any. True if there was."""
        deadline = time.monotonic() + wait_s
        while self.active:
            if self._read():
                return True
            if time.monotonic() - self._asked_at > _ASK_QUEUE_EVERY_S:
                self.ask_queue()
            if time.monotonic() >= deadline:
                break
            time.sleep(_LOOK_EVERY_S)
        return False

    def follow(self, chat: stored.StoredChat) -> None:
        """Take its votes, its pick and its reveal from the store."""
        self.tally = Counter(
            {at: n for (turn, at), n in chat.votes.items() if turn == self.turn_id}
        )
        self.picked = chat.picks.get(self.turn_id, 0)
        self.hidden = self.spec.blind and self.turn_id not in chat.revealed

    @property
    def given_up(self) -> bool:
        """It was stopped before its first token, though its job may still be loading the model."""
        return (jobs_dir() / self.turn_id / STOP_FILE).exists() and not self.record.has_text

    def view_data(self) -> TurnData:
        return live_view.turn_data(
            self.spec, self.record, self.hidden, self.picked, self.tally, self.description
        )

    def _read(self) -> bool:
        try:
            text = (jobs_dir() / self.turn_id / RECORD_FILE).read_text("utf-8")
        except FileNotFoundError:
            return False
        if text == self._seen:
            return False
        self._seen, self.record = text, Record.model_validate_json(text)
        return True

    def ask_queue(self) -> None:
        """Find out now what its job is doing, and whether it has ended."""
        self._asked_at = time.monotonic()
        listed = jobs.list_jobs()
        job = next((each for each in listed if each.job_id == self.turn_id), None)
        if job and job.active:
            self.status = waiting_words(job, listed)
            return
        if job is None:
            # Another tab followed it to its end, and has tidied up.
            saved = stored.stored_chat(self.spec.conversation_id).turns
            self.record = next((t.record for t in saved if t.turn_id == self.turn_id), self.record)
        self._read()
        self.active, self._bad_input = False, bool(job and job.bad_input)
        self.record.close(job.error if job and job.state == "failed" else None)
        if job and job.state != "failed":
            # The queue keeps few finished jobs, and turns must not push out one that can resume.
            jobs.forget(self.turn_id)

    def _check_revealed(self) -> None:
        if self.hidden:
            raise InputError("This turn is blind. Reveal its labels first.")

    def __repr__(self) -> str:
        lines = [f"{name}: {text}" for name, text in self.replies.items()]
        return "\n".join(filter(None, [*lines, self.description]))

    def _repr_html_(self) -> str:
        return live_view.notebook_html(self.view_data())


def waiting_words(job: jobs.Job, listed: list[jobs.Job]) -> str:
    """What a job is doing or, while it is queued, what the one that has the device is doing."""
    running = job if job.state == "running" else None
    running = running or next((each for each in listed if each.state == "running"), None)
    if running is None:
        return "Starting"
    if running.kind != "live":
        return f"Waiting for the device, which has another job. {running.status_line}"
    verbs = {"download": "Downloading", "load": "Loading", "calibrate": "Calibrating"}
    if running.phase not in verbs:
        return "Starting"
    if running.detail.startswith(("starting", "reaching")):
        return running.detail[0].upper() + running.detail[1:]
    return f"{verbs[running.phase]} {running.detail}"
