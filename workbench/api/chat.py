"""A conversation with several variants side by side."""

import json
import random
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from workbench import jobs, store
from workbench.api.chat_turn import Turn, waiting_words
from workbench.api.experiment import Experiment
from workbench.api.launch import engine_fields, run_job
from workbench.api.quality import experiment
from workbench.core.errors import InputError
from workbench.core.flags import FlagOptions
from workbench.core.prompt import Prompt
from workbench.engines.spec import DEFAULT_MODEL, EngineSpec
from workbench.quality.live import stored
from workbench.quality.live.spec import MAX_REPLY_TOKENS, REPLY_TOKENS, LiveSpec
from workbench.quality.live.stored import stored_conversations
from workbench.quality.prompts.workload import prompt_fields
from workbench.quality.spec import QualitySpec

__all__ = [
    "MAX_REPLY_TOKENS",
    "REPLY_TOKENS",
    "Conversation",
    "LiveSpec",
    "Turn",
    "chat",
    "conversation",
    "stored_conversations",
]

_ENGINE_FIELDS = set(EngineSpec.model_fields) - {"kind", "name"}
_STILL_REPLYING = "The variants are still replying. Wait for them, or stop them."


class Conversation:
    """Turns, each of which goes on from an earlier one. `chat` starts one."""

    def __init__(self, settings: LiveSpec, conversation_id: str | None = None) -> None:
        # For the next turn. Each earlier one has its own.
        self.settings = settings
        self.conversation_id = conversation_id or f"{int(time.time()):08x}{secrets.token_hex(3)}"
        self.turns: list[Turn] = []
        self._loading: tuple[str, object] | None = None

    def send(self, message: str, *, after: Turn | None = None, wait: bool = True) -> Turn:
        """Have every variant reply, and store the turn.

        Args:
            message: What the user says.
            after: The turn to go on from. By default the latest that has a reply.
            wait: False returns at once; see `Turn.stream` and `Turn.stop`.
        """
        if not isinstance(message, str) or not message.strip():
            raise InputError("Type a message first.")
        after = after or next((t for t in reversed(self.turns) if t.record.has_text), None)
        parent_id, history = None, []
        if after and (reply := after.record.replies[after.picked]).token_ids:
            parent_id = after.turn_id
            history = [*after.spec.history, (after.spec.message, reply.text)]
        elif after:
            # It failed or was stopped at once, so this message takes its place.
            parent_id, history = after.spec.parent_turn_id, after.spec.history
        spec = self.settings.changed(message=message, history=history, parent_turn_id=parent_id)
        return self._start(spec, wait)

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
        return self._start(turn.spec.changed(forced=[*kept, token_id], blind=False), wait)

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
        queued = [job for job in jobs.list_jobs() if job.title == _title(self.conversation_id)]
        if any(job.active for job in queued):
            raise InputError(_STILL_REPLYING)
        store.delete(self.conversation_id)
        for job in queued:
            jobs.forget(job.job_id)
        self.turns = []

    def _start(self, spec: LiveSpec, wait: bool) -> Turn:
        for earlier in self.turns:
            earlier.refresh()
            if not earlier.done:
                raise InputError(_STILL_REPLYING)
        order = list(range(len(spec.variants)))
        if spec.blind:
            random.SystemRandom().shuffle(order)
        identity = self.conversation_id
        spec = spec.changed(conversation_id=identity, order=order, name=_title(identity))
        self.turns.append(turn := Turn(jobs.submit(spec).job_id, spec))
        return turn.wait() if wait else turn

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
    """Open a stored conversation, to read it or to go on with its last turn's settings."""
    # The queue first: a turn that ends between the two looks is then in both, not in neither.
    running = _running_turns(conversation_id)
    saved = stored.stored_turns(conversation_id=conversation_id)
    turns = {each.turn_id: each for each in [*(Turn(*row) for row in saved), *running]}
    if not turns:
        raise InputError(f"There is no conversation {conversation_id[:40]!r}.")
    for turn_id, position in stored.stored_votes(conversation_id):
        if turn := turns.get(turn_id):
            turn.tally[position] += 1
            turn.reveal()
    last = [*turns.values()][-1].spec
    opened = Conversation(last.changed(message="", history=[], forced=[]), conversation_id)
    opened.turns = [*turns.values()]
    return opened


def _running_turns(conversation_id: str) -> list[Turn]:
    turns = []
    for job in reversed(jobs.list_jobs()):
        if job.active and job.title == _title(conversation_id):
            with suppress(FileNotFoundError):
                text = (job.folder / "spec.json").read_text("utf-8")
                turns.append(Turn(job.job_id, LiveSpec.model_validate_json(text)))
    return turns


def _title(conversation_id: str) -> str:
    return f"Live: conversation {conversation_id}"
