"""A conversation with several variants side by side."""

import json
import random
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Unpack

from filelock import FileLock

from workbench import jobs, store
from workbench.api.chat_turn import Turn, waiting_words
from workbench.api.experiment import Experiment
from workbench.api.launch import engine_fields, run_job
from workbench.api.quality import experiment
from workbench.core.errors import InputError
from workbench.core.flags import FlagOptions
from workbench.core.paths import home
from workbench.core.prompt import Prompt
from workbench.engines.spec import DEFAULT_MODEL, EngineSpec
from workbench.quality.live import stored
from workbench.quality.live.spec import MAX_REPLY_TOKENS, REPLY_TOKENS, LiveSpec
from workbench.quality.live.stored import stored_conversations
from workbench.quality.prompts.workload import prompt_fields
from workbench.quality.spec import QualitySpec
from workbench.store.database import stamp as store_stamp

__all__ = [
    "MAX_REPLY_TOKENS",
    "REPLY_TOKENS",
    "Conversation",
    "LiveSpec",
    "Turn",
    "chat",
    "conversation",
    "store_stamp",
    "stored_conversations",
]

_ENGINE_FIELDS = set(EngineSpec.model_fields) - {"kind", "name"}
_STILL_REPLYING = "The variants are still replying. Wait for them, or stop them."


class Conversation:
    """Turns, each of which goes on from an earlier one. `chat` starts one.

    The store is the one record. Any number of tabs and programs may have a conversation open, as
    each change is made to what the store has at that moment.
    """

    def __init__(self, settings: LiveSpec, conversation_id: str | None = None) -> None:
        # For the next turn. Each earlier one has its own.
        self.settings = settings
        self.conversation_id = conversation_id or f"{int(time.time()):08x}{secrets.token_hex(3)}"
        self.turns: list[Turn] = []
        self.deleted = False
        # Why the last turn that left no reply failed.
        self.failure: str | None = None
        self._loading: tuple[str, object] | None = None
        self._saved: tuple[object, stored.StoredChat] | None = None
        self._begun = conversation_id is not None

    @property
    def stored_settings(self) -> LiveSpec | None:
        """Those with which it would open elsewhere. None before its first message."""
        if not self.turns:
            return None
        last = next((t for t in reversed(self.turns) if not t.spec.forced), self.turns[-1])
        return (self._saved and self._saved[1].settings) or last.spec.settings

    def sync(self) -> None:
        """Take in what other tabs and programs have done. Raises if one of them deleted it."""
        if not self._begun:
            return
        known = {turn.turn_id: turn for turn in self.turns}
        for turn in filter(lambda turn: turn.active, self.turns):
            turn.ask_queue()
        # The queue first: a turn that ends between the two looks is then in both, not in neither.
        running = [known.get(turn.turn_id, turn) for turn in self._running()]
        stamp = store_stamp()
        if self._saved is None or self._saved[0] != stamp:
            self._saved = stamp, stored.stored_chat(self.conversation_id)
        saved = self._saved[1]
        turns = {t.turn_id: known.get(t.turn_id) or Turn(*t, self._current) for t in saved.turns}
        turns |= {turn.turn_id: turn for turn in [*self.turns, *running] if turn.active}
        for turn in turns.values():
            turn.follow(saved)
        for record in (turn.record for turn in self.turns if turn.turn_id not in turns):
            self.failure = record.error
            self.deleted |= record.has_text and not record.error and not saved.turns
        self.turns = [] if self.deleted else [*turns.values()]
        if self.deleted:
            raise InputError("This chat was deleted elsewhere. A message starts a new one.")

    def keep_settings(self) -> None:
        """Store `settings` now, which `send` would do with the next message."""
        if self.turns:
            with self._current():
                self._keep_settings()

    def send(self, message: str, *, after: Turn | None = None, wait: bool = True) -> Turn:
        """Have every variant reply, and store the turn.

        Args:
            message: What the user says.
            after: The turn to go on from. By default the latest that has a reply.
            wait: False returns at once; see `Turn.stream` and `Turn.stop`.
        """
        if not isinstance(message, str) or not message.strip():
            raise InputError("Type a message first.")
        with self._current():
            turn = self._start(self._next_spec(message, after))
        return turn.wait() if wait else turn

    def _next_spec(self, message: str, after: Turn | None) -> LiveSpec:
        after = after or next((t for t in reversed(self.turns) if t.record.has_text), None)
        parent_id, history = None, []
        if after and (reply := after.record.replies[after.picked]).token_ids:
            parent_id = after.turn_id
            history = [*after.spec.history, (after.spec.message, reply.text)]
        elif after:
            # It failed or was stopped at once, so this message takes its place.
            parent_id, history = after.spec.parent_turn_id, after.spec.history
        return self.settings.changed(message=message, history=history, parent_turn_id=parent_id)

    def continue_from(
        self, turn: Turn, column: str | int, index: int, token_id: int, *, wait: bool = True
    ) -> Turn:
        """Put another token at `index` of a reply, and have every variant go on from it.

        `Turn.candidates` lists the tokens that can be chosen.
        """
        offered = turn.candidates(column, index).values()
        if token_id not in {each for candidates in offered for each, _, _ in candidates}:
            raise InputError(f"Token {token_id} is no variant's candidate at that place.")
        kept = turn.record.replies[turn.position(column)].token_ids[:index]
        with self._current():
            branch = self._start(turn.spec.changed(forced=[*kept, token_id], blind=False))
        return branch.wait() if wait else branch

    def load(self) -> None:
        """Begin to load the engine, without waiting, so that the first reply comes at once."""
        wanted = self.settings.model_dump(include=_ENGINE_FIELDS)
        if self._loading and self._loading[1] != wanted:
            jobs.cancel(self._loading[0])
        elif self._loading or any(turn.active for turn in self.turns):
            return
        self._loading = jobs.submit(self.settings.changed(name="Live: loading")).job_id, wanted

    def loading(self) -> str | None:
        """What `load` is doing, in words, or None once it has ended. Raises if it failed."""
        if self._loading is None:
            return None
        listed = jobs.list_jobs()
        job = next((each for each in listed if each.job_id == self._loading[0]), None)
        if job and job.active:
            return waiting_words(job, listed)
        self._loading = None
        if job and job.state == "failed":
            raise InputError(job.error)
        if job:
            jobs.forget(job.job_id)
        return None

    def prompts(self) -> list[Prompt]:
        """Each message with the conversation before it, as `run` takes prompts."""
        answered = (turn.spec.prompt for turn in self.turns if turn.record.has_text)
        return list({each.model_dump_json(): each for each in answered}.values())

    def prompts_jsonl(self) -> str:
        """The same, as the text of a prompt file."""
        rows = ({"messages": each.messages} for each in self.prompts())
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)

    def judge(self, also: str | Path | None = None) -> Experiment:
        """Run a full comparison on `prompts`, and on a shipped set or a file that `also` names."""
        return experiment(run_job(self.verdict_spec(also)))

    def verdict_spec(self, also: str | Path | None = None) -> QualitySpec:
        """The request that `judge` would queue."""
        if not (own := self.prompts()):
            raise InputError("The conversation has no turns yet.")
        more = prompt_fields(also or [])
        workload = " and ".join(filter(None, ["a live conversation", more.get("workload")]))
        shared = _ENGINE_FIELDS | {"max_tokens", "temperature", "seed", "thinking"}
        fields = {name: getattr(self.settings, name) for name in shared} | dict(more)
        return QualitySpec.checked(
            **fields | {"prompts": [*own, *more["prompts"]], "workload": workload}
        )

    def delete(self) -> None:
        """Remove every turn, reply and vote for good. Experiments made from it stay."""
        with self._current():
            queued = [job for job in jobs.list_jobs() if job.title == self._title]
            if any(job.active for job in queued):
                raise InputError(_STILL_REPLYING)
            store.delete(self.conversation_id)
            for job in queued:
                jobs.forget(job.job_id)
            self.turns = []

    @contextmanager
    def _current(self) -> Iterator[None]:
        """For a change: up to date, and with nobody else changing a chat meanwhile."""
        with FileLock(home() / "chats.lock", poll_interval=0.01):
            self.sync()
            yield

    def _start(self, spec: LiveSpec) -> Turn:
        for earlier in self.turns:
            earlier.refresh()
            if not earlier.done:
                raise InputError(_STILL_REPLYING)
        if not spec.forced:
            self._keep_settings()
        order = list(range(len(spec.variants)))
        if spec.blind:
            random.SystemRandom().shuffle(order)
        spec = spec.changed(conversation_id=self.conversation_id, order=order, name=self._title)
        self._begun = True
        self.turns.append(Turn(jobs.submit(spec).job_id, spec, None, self._current))
        return self.turns[-1]

    def _keep_settings(self) -> None:
        settings = self.settings.settings
        kept = self.stored_settings or (self._saved and self._saved[1].settings)
        if kept and kept != settings:
            stored.save_choice(
                self.conversation_id, "settings", spec_json=settings.model_dump_json()
            )
            self.sync()

    def _running(self) -> list[Turn]:
        turns = []
        for job in reversed(jobs.list_jobs()):
            if job.active and job.title == self._title:
                with suppress(FileNotFoundError):
                    spec = LiveSpec.model_validate_json((job.folder / "spec.json").read_bytes())
                    turns.append(Turn(job.job_id, spec, None, self._current))
                    turns[-1].refresh()
        return [turn for turn in turns if not turn.given_up]

    @property
    def _title(self) -> str:
        return f"Live: conversation {self.conversation_id}"

    def __repr__(self) -> str:
        return "\n\n".join(f"> {t.spec.message}\n{t!r}" for t in self.turns) or "No turns yet."

    def _repr_html_(self) -> str | None:
        return "".join(turn._repr_html_() for turn in self.turns) or None


def chat(
    model: str | Path = DEFAULT_MODEL,
    variants: Sequence[str] | None = None,
    *,
    engine: str | None = None,
    system: str = "",
    max_tokens: int = REPLY_TOKENS,
    temperature: float = 0,
    seed: int = 0,
    thinking: bool | None = None,
    blind: bool = False,
    urls: Sequence[str] = (),
    vllm_args: str | Sequence[str] | None = None,
    trust_remote_code: bool = False,
    launch_anyway: bool = False,
    **flags: Unpack[FlagOptions],
) -> Conversation:
    """Start a conversation in which every variant replies to each message.

    Args:
        model: A catalogue name, a Hugging Face id or a folder.
        variants: Two to four, such as `["bf16/bf16", "bf16/fp8"]`. The first is the baseline.
        engine: `torch` emulates and `vllm` measures. By default vLLM, where it has a GPU.
        system: The system prompt.
        max_tokens: The longest reply.
        temperature: 0 is greedy.
        seed: Every variant samples with this one.
        thinking: The chat template's `enable_thinking`. None leaves it to the template.
        blind: Shuffle the columns and hide their labels, until `Turn.reveal`.
        urls: Servers that are already running, one for each variant.
        vllm_args: More arguments for `vllm serve`, as one string or as words.
        trust_remote_code: Run the model's own code.
        launch_anyway: Start although the planner or `doctor` says that it cannot run.
        **flags: vLLM's flags, such as `tensor_parallel_size=2`.

    Raises:
        InputError: The settings cannot be used. The message names the cause.
    """
    fields = engine_fields(
        model,
        variants,
        engine,
        urls,
        trust_remote_code=trust_remote_code,
        launch_anyway=launch_anyway,
        vllm_args=vllm_args,
        **flags,
    )
    sampling = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
    return Conversation(
        LiveSpec.checked(**fields, **sampling, system=system, thinking=thinking, blind=blind)
    )


def conversation(conversation_id: str) -> Conversation:
    """Open a stored conversation, with its settings, picks and votes, to read it or to go on."""
    opened = Conversation(LiveSpec(), conversation_id)
    opened.sync()
    if (settings := opened.stored_settings) is None:
        raise InputError(f"There is no conversation {conversation_id[:40]!r}.")
    opened.settings = settings
    return opened
