"""The experiments that would settle an answer."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.fields import options_of
from workbench.core.flags import VllmFlags
from workbench.core.load import Load
from workbench.core.load_kinds import LOAD_KINDS, kind_of
from workbench.core.notes import Note
from workbench.core.run_options import TRAFFIC_OPTIONS
from workbench.core.variants import SET_BY_VARIANTS, parse_variant
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation
from workbench.decision.verdicts import CONTEXT_REACH
from workbench.memory.setup import Setup
from workbench.performance.traffic_shape import is_independent

# Room for a chat template and the reply, beside a generated prompt.
_SPARE_TOKENS = 1024
_LONG_REPLY_TOKENS = 256
# About the longest prompt of the quick set, with its reply.
_SHORT_SET_TOKENS = 200


@dataclass(frozen=True)
class Check:
    """One experiment on one model."""

    kind: Literal["quality", "speed"]
    model: str
    variants: tuple[str, ...]  # the baseline first
    flags: VllmFlags
    prompt_set: str = "quick"
    prompt_tokens: int | None = None  # of a generated set
    reply_tokens: int | None = None  # where the usual reply is too short
    load: Load | None = None  # to time
    obstacle: Note | None = None  # why this machine cannot run it

    @property
    def prompts(self) -> str:
        return self.prompt_set + f",lengths={self.prompt_tokens}" * bool(self.prompt_tokens)

    @property
    def is_traffic(self) -> bool:
        """Whether its load is more than lengths and a number of clients."""
        return bool(self.load and _is_traffic(self.load))

    @property
    def commands(self) -> str:
        """For a machine with a GPU: the experiment, then its export."""
        if self.load and self.is_traffic:
            words = ["bench", self.model, *_load_words(self.load)]
        elif self.load:
            load = self.load
            words = ["bench", self.model, "--concurrencies", str(load.concurrency), "--contexts"]
            words += ["--input-len", str(load.input_len), "--output-len", str(load.output_len)]
        else:
            words = ["run", self.model, "--engine", "vllm", "--prompts", self.prompts]
            words += ["--max-tokens", str(self.reply_tokens)] * bool(self.reply_tokens)
        for name in self.variants:
            words += ["--variant", name]
        for name, value in self.flags.given().items():
            if name not in SET_BY_VARIANTS:
                words += _option_words(name, value)
        return f"kv-workbench {shlex.join(words)}\nkv-workbench export latest -o {self.file_name}"

    @property
    def file_name(self) -> str:
        return f"{self.kind}.kvwb"


def _is_traffic(load: Load) -> bool:
    return bool(load.request_rate) or not is_independent(load)


def _load_words(load: Load) -> list[str]:
    """The options that give this very load. A trace goes by its file's name."""
    given = {n: getattr(load, n) for n in ("input_len", "output_len", *TRAFFIC_OPTIONS)}
    if load.recorded:
        del given["input_len"], given["output_len"]
    if load.is_paced_by_trace:
        del given["request_rate"]
    if not load.is_capped:
        del given["concurrency"]
    declared = options_of(Load)
    changed = ((name, value) for name, value in given.items() if value != declared[name].default)
    return [word for name, value in changed for word in _option_words(name, value)]


def _option_words(name: str, value: object) -> list[str]:
    """As `kv-workbench` spells a flag, which is the same for every release of vLLM."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{'' if value else 'no-'}{flag}"]
    text = shlex.join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]


def quality_check(
    decision: Decision, viewed: Evaluation, wider: Setup | None = None
) -> Check | None:
    """None where no pair that runs on the GPU in view has its quality left to show.

    `wider` has the GPUs that the baseline needs, where it does not run on those asked about.
    """
    baseline, *others = decision.on_gpu(viewed.gpu)
    unproven = [
        each
        for each in others
        # A known fault does not keep a pair out, since a pass of your own would outrank it.
        if not (each.obstacle or each.degraded or any(e.stops for e in each.known_faults))
        and (
            each.reports or not (each.proven and each.quality and each.quality.origin != "emulated")
        )
    ]
    if not unproven:
        return None
    setup, load = _asked(viewed), viewed.served.load
    kind = LOAD_KINDS.get(kind_of(load) or "")
    prompt_set = kind.prompt_set if kind else "quick"
    first = viewed if viewed in unproven else unproven[0]
    if prompt_set == "quick" and first.quality:
        short = any(gap.key == "quality_untested.context" for gap in first.quality_gaps)
        prompt_set = "needles" if short and first.passed else "all"
    faults = [e.fault for each in unproven for e in each.known_faults if e.warns]
    past_tokens = max((fault.past_tokens for fault in faults), default=0)
    past_reply_tokens = max((fault.past_reply_tokens for fault in faults), default=0)
    if past_tokens and prompt_set != "agent":
        prompt_set = "needles"
    tokens = _prompt_tokens(viewed) if prompt_set in ("needles", "agent") else None
    flags = _flags(viewed, baseline.setup if baseline.runs else wider or viewed.setup)
    if past_tokens:
        tokens = max(tokens or 0, past_tokens + _SPARE_TOKENS)
        flags = replace(flags, max_model_len=max(flags.max_model_len or 0, tokens + _SPARE_TOKENS))
    variants = tuple(each.name for each in (baseline, *unproven))
    # Long enough for a fault that has only just begun to show in the text.
    reply_tokens = max(2 * past_reply_tokens, _LONG_REPLY_TOKENS) if past_reply_tokens else None
    return Check("quality", _name(setup), variants, flags, prompt_set, tokens, reply_tokens)


def at_its_length(check: Check, viewed: Evaluation) -> list[Check]:
    """With a test at the load's length, where a pass on short prompts would not reach that far."""
    if check.prompt_tokens or viewed.served.load.total_len <= CONTEXT_REACH * _SHORT_SET_TOKENS:
        return [check]
    return [check, replace(check, prompt_set="needles", prompt_tokens=_prompt_tokens(viewed))]


def speed_check(decision: Decision, viewed: Evaluation) -> Check | None:
    """None where every pair that runs has been timed."""
    setup, load, flags = _asked(viewed), viewed.served.load, _flags(viewed, viewed.setup)
    # One benchmark has one split, and a pair with another may not start on it.
    running = [
        each
        for each in decision.on_gpu(viewed.gpu)
        if not each.ruled_out and each.setup.flags.gpu_count == flags.gpu_count
    ]
    if all(each.timed.origin != "predicted" for each in running):
        return None
    variants = tuple(each.name for each in running)
    # A fleet is always predicted, and plain requests are the timings that correct a prediction.
    if _is_traffic(load) and not decision.question.goal.is_fleet:
        if (setup.flags.max_model_len or -1) < 0:
            room = min(
                load.longest_len + _SPARE_TOKENS,
                setup.model.max_model_len,
            )
            flags = replace(flags, max_model_len=max(flags.max_model_len or 0, room))
        return Check("speed", _name(setup), variants, flags, load=load)
    clients = (
        max(round(viewed.served.speed.running_requests), 1)
        if load.request_rate
        else load.concurrency
    )
    to_time = Load(load.input_len, max(load.output_len, 2), clients)
    return Check("speed", _name(setup), variants, flags, load=to_time)


def stand_in_variants(variants: Sequence[str]) -> list[str]:
    """The same precisions on the stand-in, whose weights come unquantized."""
    found = []
    for variant in map(parse_variant, variants):
        weights = variant.weights if variant.weights in (*PLAIN_DTYPES, "fp8") else variant.plain
        found.append(variant.changed(weights=weights, model=None).name)
    return list(dict.fromkeys(found))


def _asked(viewed: Evaluation) -> Setup:
    assert viewed.asked
    return viewed.asked


def _name(setup: Setup) -> str:
    return setup.model.hf_id or setup.model.name


def _prompt_tokens(viewed: Evaluation) -> int:
    """Of a generated prompt: as long as a conversation's last."""
    load = viewed.served.load
    return max(min(load.total_len - load.output_len, _longest(viewed) - _SPARE_TOKENS), 512)


def _longest(viewed: Evaluation) -> int:
    setup = _asked(viewed)
    own = setup.flags.max_model_len or -1
    wanted = max(viewed.served.load.total_len + _SPARE_TOKENS, 4096)
    return own if own > 0 else min(wanted, setup.model.max_model_len)


def _flags(viewed: Evaluation, served: Setup) -> VllmFlags:
    """Those of the command, with a context short enough for the baseline to start too."""
    own = {name: getattr(_asked(viewed).flags, name) for name in SET_BY_VARIANTS}
    return replace(served.flags, **own, max_model_len=_longest(viewed))
