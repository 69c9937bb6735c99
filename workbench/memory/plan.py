"""A plan: what vLLM is predicted to allocate, with its warnings and ways out."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from workbench.core import notes
from workbench.core.notes import Note
from workbench.memory import suggest
from workbench.memory.backend_refusals import CODES
from workbench.memory.backends import NO_BACKEND
from workbench.memory.caveats import assumptions, memory_warnings
from workbench.memory.command import serve_command
from workbench.memory.faults import Finding
from workbench.memory.setup import GIB
from workbench.memory.start import Start
from workbench.memory.traps import precision_warnings


class Plan(Start):
    """Every figure is predicted, and is for one GPU."""

    @cached_property
    def known_faults(self) -> list[Finding]:
        return suggest.faults_of(self)

    @cached_property
    def traps(self) -> list[Note]:
        setup = self.setup
        known = precision_warnings(setup.model, setup.gpu, setup.flags, setup.version)
        return [*(note for note in known if not note.stops), *memory_warnings(self)]

    @cached_property
    def assumptions(self) -> list[Note]:
        return list(assumptions(self))

    @property
    def warnings(self) -> list[Note]:
        """Why it fails, then known faults and traps, then what the plan assumed."""
        faults = (each.note for each in self.known_faults if not each.stops)
        return [*self.problems, *faults, *self.traps, *self.assumptions]

    @cached_property
    def suggestions(self) -> list[suggest.Suggestion]:
        return suggest.suggestions(self)

    @property
    def dead_end(self) -> str:
        """What to say where there is no suggestion."""
        if any(note.code in CODES for note in self.refusals):
            return "No change of flags fits. Try another GPU or another model."
        return "No change of three flags or fewer fits. Try a larger GPU or a smaller model."

    @property
    def command(self) -> str:
        return serve_command(self.setup)

    @property
    def breakdown_gib(self) -> dict[str, float]:
        """Where one GPU's memory goes. The cache is shared out as full-length requests use it."""
        terms, layout, tokens = self.budget.overhead, self.layout, self.max_model_len
        tables = (group.table for group in layout.groups if group.table.kind == "state")
        state_blocks = sum(layout.group_blocks(table, tokens) for table in tables)
        state_share = state_blocks / layout.request_blocks(tokens)
        return {
            "weights": self.weights_gib,
            "activation_peak": terms.activations.gib,
            "cuda_graphs": terms.graphs.gib,
            "non_torch": max(terms.non_torch.gib + terms.context_gib + self.budget.shift_gib, 0),
            "attention_cache": self.kv_pool_gib * (1 - state_share),
            "recurrent_state": self.kv_pool_gib * state_share,
            "free": max(self.budget.free_gib, 0),
        }

    @property
    def summary_note(self) -> Note:
        answer, left_out = self._answer, self.setup.flags.unplanned
        if not left_out:
            return answer
        partial = notes.info("plan.partial", _say_partial, flags=left_out, answer=answer)
        return replace(partial, severity=answer.severity)

    @property
    def _answer(self) -> Note:
        model, gpu, gpus = self.setup.model.name, self.setup.gpu.name, self.setup.flags.gpu_count
        if self.verdict == "fails":
            return notes.stop(
                "plan.fails", _say_fails, model=model, gpu=gpu, gpus=gpus, why=self.problems[0]
            )
        if self.setup.flags.max_model_len == -1 and not self.held_tokens(self.num_blocks):
            tokens = self.max_model_len
            return notes.info(
                "plan.no_room", _say_no_room, model=model, gpu=gpu, gpus=gpus, tokens=tokens
            )
        return notes.info(
            "plan.starts",
            _say_starts,
            model=model,
            gpu=gpu,
            gpus=gpus,
            tight=self.verdict == "tight",
            requests=self.max_concurrency,
            requests_range=self.max_concurrency_range,
            tokens=self.max_model_len,
            engines=self.settings.dp,
            fault=next(
                (
                    f" But this set-up is {each.in_brief}."
                    for each in self.known_faults
                    if each.warns
                ),
                "",
            ),
        )

    @property
    def headline(self) -> str:
        return self.summary_note.text

    def to_dict(self) -> dict[str, Any]:
        """The JSON of `kv-workbench plan --json`."""
        setup, settings = self.setup, self.settings
        return {
            "origin": "predicted",
            "model": setup.model.name,
            "gpu": setup.gpu.name,
            "gpu_memory_gib": setup.gpu.memory_gib,
            "gpu_memory_estimated": setup.gpu.memory_estimated,
            "gpu_count": setup.flags.gpu_count,
            "data_parallel_size": settings.dp,
            "unplanned": list(setup.flags.unplanned),
            "vllm_version": str(setup.version),
            "verdict": self.verdict,
            "summary": self.headline,
            "weights_gib": self.weights_gib,
            "kv_pool_gib": self.kv_pool_gib,
            "kv_cache_dtype": settings.kv_dtype,
            "kv_bytes_per_token": self.kv_bytes_per_token,
            "kv_tokens": self.kv_tokens,
            "logged_kv_tokens": self.logged_kv_tokens,
            "max_model_len": self.max_model_len,
            "max_concurrency": self.max_concurrency,
            "max_concurrency_range": list(self.max_concurrency_range),
            "longest_context": self.longest_context(),
            "request_gib": self.request_gib,
            "attention_backend": None if settings.backend == NO_BACKEND else settings.backend,
            "block_size": self.layout.block_size,
            "block_gib": self.block_bytes / GIB,
            "num_blocks": self.num_blocks,
            "breakdown_gib": self.breakdown_gib,
            "warnings": [note.text for note in self.warnings],
            "known_faults": [each.row for each in self.known_faults],
            "suggestions": [each.text for each in self.suggestions],
            "suggested_args": [
                each.setup.flags.to_args(setup.version) for each in self.suggestions
            ],
            "command": self.command,
        }

    def __repr__(self) -> str:
        return f"Plan (predicted): {self.headline}"


def _say_partial(flags: tuple[str, ...], answer: Note) -> str:
    return f"This leaves out {', '.join(flags)}, which can change memory. Otherwise, {answer}"


def _subject(model: str, gpu: str, gpus: int) -> str:
    return f"{model} on {f'{gpus} × ' * (gpus > 1)}{gpu}"


def _say_fails(model: str, gpu: str, gpus: int, why: Note) -> str:
    return f"{_subject(model, gpu, gpus)} does not start. {why}"


def _say_no_room(model: str, gpu: str, gpus: int, tokens: int) -> str:
    return (
        f"{_subject(model, gpu, gpus)} is tight: the estimate leaves no room for a request. At the "
        f"high end of its range, a context of {tokens:,} tokens fits."
    )


def _say_starts(
    model: str,
    gpu: str,
    gpus: int,
    tight: bool,
    requests: float,
    requests_range: tuple[float, float],
    tokens: int,
    engines: int,
    fault: str,
) -> str:
    low, high = requests_range
    cache = f"the cache of each of its {engines} engines" if engines > 1 else "the cache"
    return (
        f"{_subject(model, gpu, gpus)} {'is tight' if tight else 'fits'}: {cache} holds "
        f"{requests:,.2f} requests of {tokens:,} tokens (range {low:,.2f} to {high:,.2f}).{fault}"
    )
