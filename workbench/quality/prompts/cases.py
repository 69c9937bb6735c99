"""From a request's prompts to the token ids that an engine is sent."""

import hashlib
import itertools
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

from workbench.core.chat import ChatRequest
from workbench.core.errors import InputError
from workbench.core.prompt import Prompt
from workbench.core.scores import common_prefix_length
from workbench.quality.analysis.tasks import expects_calls, task_of
from workbench.quality.prompts.agent_edits import MESSAGES_IN_AN_EDIT, agent_transcript
from workbench.quality.prompts.needles import needle_prompt
from workbench.quality.prompts.prompt_sets import calibration_set
from workbench.quality.prompts.rendering import Renderer, calls_of, text_of
from workbench.quality.spec import QualitySpec

_MOST_NAMED = 5


class PromptRow(TypedDict):
    """A case's columns of the `prompts` table."""

    cluster: int
    text: str
    task: str | None
    language: str | None
    expected_json: str | None
    prompt_tokens: int
    prompt_sha256: str
    recorded: bool
    tool_format: str | None
    needle_context_tokens: int | None
    needle_depth: float | None
    sample: int | None


@dataclass(frozen=True)
class Case:
    """One context to continue: a prompt, or one assistant turn of a transcript."""

    prompt: Prompt
    token_ids: list[int]
    tool_format: str | None
    # A transcript's own reply, which is replayed in place of the baseline's.
    recorded_ids: list[int] | None = None
    needle_context_tokens: int | None = None
    needle_depth: float | None = None
    cluster: int = 0
    # Both are None for greedy text. Every variant samples a case with the same seed.
    sample: int | None = None
    seed: int | None = None
    # What to ask a server whose own parser reads the tool calls.
    chat: ChatRequest | None = None

    def length_tokens(self, max_tokens: int) -> int:
        # A replay on vLLM has to ask for one token more.
        return len(self.token_ids) + max(max_tokens, len(self.recorded_ids or ())) + 1

    def row(self) -> PromptRow:
        expected = self.prompt.expected
        return {
            "cluster": self.cluster,
            "text": text_of(self.prompt.messages[-1]),
            "task": task_of(self.prompt),
            "language": self.prompt.language,
            "expected_json": None if expected is None else json.dumps(expected, ensure_ascii=False),
            "prompt_tokens": len(self.token_ids),
            "prompt_sha256": hashlib.sha256(json.dumps(self.token_ids).encode()).hexdigest(),
            "recorded": self.recorded_ids is not None,
            "tool_format": self.tool_format,
            "needle_context_tokens": self.needle_context_tokens,
            "needle_depth": self.needle_depth,
            "sample": self.sample,
        }


def build_cases(spec: QualitySpec, renderer: Renderer, limit_tokens: int | None) -> list[Case]:
    """Nothing is cut: a prompt that does not fit is named, and the experiment does not start."""
    groups = [_cases_of(prompt, renderer) for prompt in _labelled(spec.prompts)]
    groups += [[case] for case in _needle_cases(spec, renderer, limit_tokens)]
    groups += _agent_turns(spec, renderer, limit_tokens)
    clusters: dict[tuple[int, ...], int] = {}
    cases = []
    openers = _openers(spec.prompts)
    for index, group in enumerate(groups):
        # A repeated prompt is no new evidence, and nor are the turns of one conversation.
        opener = groups[openers.get(index, index)]
        cluster = clusters.setdefault(tuple(opener[-1].token_ids), len(clusters))
        cases += [replace(case, cluster=cluster) for case in group]
    too_long = [
        c for c in cases if limit_tokens and c.length_tokens(spec.max_tokens) > limit_tokens
    ]
    if too_long:
        named = [f"{c.prompt.label} ({len(c.token_ids):,} tokens)" for c in too_long[:_MOST_NAMED]]
        rest = f" and {len(too_long) - len(named)} more" if len(too_long) > len(named) else ""
        raise InputError(
            f"Too long: {', '.join(named)}{rest}. A prompt and its {spec.max_tokens:,} output "
            f"tokens must stay under the limit of {limit_tokens:,}."
        )
    if spec.parses_on_server:
        cases = [
            replace(case, chat=renderer.chat_request(case.prompt))
            if case.prompt.tools and expects_calls(case.prompt)
            else case
            for case in cases
        ]
        if not any(case.chat for case in cases):
            raise InputError("No prompt expects a tool call, so vLLM's parser has nothing to read.")
    if not spec.temperature:
        return cases
    return [
        replace(case, sample=n, seed=random.Random(f"{spec.seed} {index} {n}").getrandbits(31))
        for index, case in enumerate(cases)
        for n in range(spec.samples)
    ]


def _openers(prompts: list[Prompt]) -> dict[int, int]:
    """For each prompt that goes on from others, the index of the earliest of those."""
    # The system prompt may change in the course of a conversation.
    talks = [
        tuple(json.dumps(each, sort_keys=True) for each in p.messages if each["role"] != "system")
        for p in prompts
    ]
    indices = {talk: index for index, talk in enumerate(talks)}
    return {
        index: indices[talk[:length]]
        for index, talk in enumerate(talks)
        for length in range(len(talk) - 1, 0, -1)
        if talk[:length] in indices
    }


def calibration_tokens(
    prompts: list[Prompt], evaluated: list[Prompt], renderer: Renderer, limit_tokens: int | None
) -> list[list[int]]:
    """These prompts, or else the shipped set, without any that is also evaluated."""
    openings = {_opening(prompt) for prompt in evaluated}
    apart = [prompt for prompt in prompts or calibration_set() if _opening(prompt) not in openings]
    if not apart:
        raise InputError("Every calibration prompt is also evaluated. Keep the two sets apart.")
    sequences = [renderer.encode(prompt) for prompt in apart]
    for prompt, sequence in zip(_labelled(apart), sequences, strict=True):
        if limit_tokens and len(sequence) > limit_tokens:
            raise InputError(f"Calibration {prompt.label} is over {limit_tokens:,} tokens long.")
    return sequences


def _opening(prompt: Prompt) -> str:
    return next((text_of(m) for m in prompt.messages if m["role"] == "user"), "")


def _labelled(prompts: list[Prompt]) -> list[Prompt]:
    return [
        prompt.model_copy(update={"label": prompt.label or f"prompt {number}"})
        for number, prompt in enumerate(prompts, start=1)
    ]


def _cases_of(prompt: Prompt, renderer: Renderer) -> list[Case]:
    try:
        if prompt.messages[-1]["role"] == "assistant":
            cases = list(_turns(prompt, renderer))
        else:
            cases = [Case(prompt, renderer.encode(prompt), renderer.tool_format(prompt))]
        if not cases or not all(case.token_ids for case in cases):
            raise InputError("it has nothing to reply to")
    except InputError as problem:
        raise InputError(f"Cannot use {prompt.label}: {problem}") from None
    return cases


def _turns(transcript: Prompt, renderer: Renderer, first_message: int = 0) -> Iterator[Case]:
    messages = transcript.messages
    for index, (before, message) in enumerate(itertools.pairwise(messages), start=1):
        if message["role"] != "assistant" or before["role"] == "system" or index < first_message:
            continue
        whole = renderer.encode(transcript, index + 1)
        start = common_prefix_length(renderer.encode(transcript, index), whole)
        fields: dict[str, Any] = {"messages": messages[:index]}
        fields["label"] = f"{transcript.label}, message {index + 1}"
        if calls := calls_of(message):
            fields |= {"task": "tool_call", "expected": calls if calls[1:] else calls[0]}
        elif index + 1 < len(messages):
            fields |= {"task": None, "expected": None}
        turn = transcript.model_copy(update=fields)
        yield Case(turn, whole[:start], renderer.tool_format(transcript), whole[start:] or None)


def _needle_cases(
    spec: QualitySpec, renderer: Renderer, limit_tokens: int | None
) -> Iterator[Case]:
    for grid in spec.needles:
        for asked, depth in itertools.product(grid.lengths, grid.depths):
            length = _length_tokens("Needle", asked, limit_tokens)
            prompt = needle_prompt(
                length - spec.max_tokens - 1,
                depth,
                grid.count,
                grid.language,
                lambda draft: len(renderer.encode(draft)),
            )
            yield Case(prompt, renderer.encode(prompt), None, None, length, depth)


def _agent_turns(
    spec: QualitySpec, renderer: Renderer, limit_tokens: int | None
) -> Iterator[list[Case]]:
    """The edits of each transcript. Its reads are only context."""
    for grid in spec.agents:
        for asked, number in itertools.product(grid.lengths, range(1, grid.count + 1)):
            length = _length_tokens("Agent", asked, limit_tokens)
            transcript = agent_transcript(
                length - spec.max_tokens - 1,
                grid.depths,
                f"{grid.seed} {length} {number}",
                lambda draft: len(renderer.encode(draft)),
            ).model_copy(update={"label": f"agent transcript {number} of {length:,} tokens"})
            first_edit = len(transcript.messages) + 1 - MESSAGES_IN_AN_EDIT * len(grid.depths)
            yield [
                replace(case, needle_context_tokens=length, needle_depth=depth)
                for case, depth in zip(
                    _turns(transcript, renderer, first_edit), grid.depths, strict=True
                )
            ]


def _length_tokens(kind: str, asked: int | Literal["max"], limit_tokens: int | None) -> int:
    length = limit_tokens if asked == "max" else asked
    if length is None:
        raise InputError(
            f"The model's limit is unknown, so give {kind.lower()} lengths as numbers."
        )
    if limit_tokens and length > limit_tokens:
        raise InputError(f"{kind} length {length:,} is over the limit of {limit_tokens:,}.")
    return length
