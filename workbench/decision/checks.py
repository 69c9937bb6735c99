"""The experiments that would settle an answer."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.flags import VllmFlags
from workbench.core.load import Load
from workbench.core.load_kinds import LOAD_KINDS, kind_of
from workbench.core.notes import Note
from workbench.core.variants import SET_BY_VARIANTS, parse_variant
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation
from workbench.memory.setup import Setup

# Room for a chat template and the reply, beside a generated prompt.
_SPARE_TOKENS = 1024
_LONG_REPLY_TOKENS = 256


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
    def commands(self) -> str:
        """For a machine with a GPU: the experiment, then its export."""
        if self.load:
            load = self.load
            words = ["bench", self.model, "--concurrencies", str(load.concurrency), "--contexts"]
            words += ["--input-len", str(load.input_len), "--output-len", str(load.output_len)]
        else:
            prompts = self.prompt_set + f",lengths={self.prompt_tokens}" * bool(self.prompt_tokens)
            words = ["run", self.model, "--engine", "vllm", "--prompts", prompts]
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
    tokens = None
    if prompt_set in ("needles", "agent"):
        tokens = max(min(load.input_len, _longest(viewed) - _SPARE_TOKENS), 512)
    flags = _flags(viewed, baseline.setup if baseline.runs else wider or viewed.setup)
    if past_tokens:
        tokens = max(tokens or 0, past_tokens + _SPARE_TOKENS)
        flags = replace(flags, max_model_len=max(flags.max_model_len or 0, tokens + _SPARE_TOKENS))
    variants = tuple(each.name for each in (baseline, *unproven))
    # Long enough for a fault that has only just begun to show in the text.
    reply_tokens = max(2 * past_reply_tokens, _LONG_REPLY_TOKENS) if past_reply_tokens else None
    return Check("quality", _name(setup), variants, flags, prompt_set, tokens, reply_tokens)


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
    clients = (
        max(round(viewed.served.speed.running_requests), 1)
        if load.request_rate
        else load.concurrency
    )
    to_time = Load(load.input_len, max(load.output_len, 2), clients)
    return Check("speed", _name(setup), tuple(e.name for e in running), flags, load=to_time)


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


def _longest(viewed: Evaluation) -> int:
    setup = _asked(viewed)
    own = setup.flags.max_model_len or -1
    wanted = max(viewed.served.load.total_len + _SPARE_TOKENS, 4096)
    return own if own > 0 else min(wanted, setup.model.max_model_len)


def _flags(viewed: Evaluation, served: Setup) -> VllmFlags:
    """Those of the command, with a context short enough for the baseline to start too."""
    own = {name: getattr(_asked(viewed).flags, name) for name in SET_BY_VARIANTS}
    return replace(served.flags, **own, max_model_len=_longest(viewed))
