"""The experiments that would settle an answer, and whether this machine can run them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from workbench import catalog
from workbench.api.launch import default_engine, model_source, too_large_to_emulate
from workbench.api.load_kinds import LOAD_KINDS, kind_of
from workbench.core import notes
from workbench.core.dtypes import PLAIN_DTYPES
from workbench.core.errors import InputError
from workbench.core.flags import VllmFlags
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.variants import SET_BY_VARIANTS, parse_variant
from workbench.engines.spec import DEFAULT_MODEL
from workbench.memory.plan import Plan
from workbench.memory.setup import Setup

if TYPE_CHECKING:
    from workbench.decision.answer import Answer

STAND_IN = DEFAULT_MODEL
# Room for a chat template and the reply, beside a generated prompt.
_SPARE_TOKENS = 1024


@dataclass(frozen=True)
class Check:
    """One experiment on one model."""

    kind: Literal["quality", "speed"]
    model: str
    variants: tuple[str, ...]  # the baseline first
    flags: VllmFlags
    obstacle: Note | None  # why this machine cannot run it
    prompt_set: str = "quick"
    prompt_tokens: int | None = None  # of a generated set
    load: Load | None = None  # to time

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


def quality_check(answer: "Answer", wider: Setup | None = None) -> Check | None:
    """None where no pair that runs has its quality left to show.

    `wider` has the GPUs that the baseline needs, where it does not run on those asked about.
    """
    setup, load, (baseline, *others) = answer.setup, answer.load, answer.columns
    unproven = [
        each
        for each in others
        if not each.candidate.ruled_out_note
        and not (each.proven and each.candidate.quality and _on_vllm(each.candidate.quality.origin))
    ]
    if not unproven:
        return None
    kind = LOAD_KINDS.get(kind_of(load) or "")
    prompt_set = kind.prompt_set if kind else "quick"
    first = answer.chosen if answer.chosen in unproven else unproven[0]
    if prompt_set == "quick" and first and first.candidate.quality:
        short = any(gap.key == "quality_untested.context" for gap in first.quality_gaps)
        prompt_set = "needles" if short and first.candidate.passed else "all"
    tokens = None
    if prompt_set in ("needles", "agent"):
        tokens = max(min(load.input_len, _longest(answer) - _SPARE_TOKENS), 512)
    model, flags = _name(setup), _flags(answer, baseline.fleet.setup if baseline.fleet else wider)
    variants = tuple(each.variant for each in (baseline, *unproven))
    obstacle = _quality_obstacle(replace(setup, flags=flags))
    return Check("quality", model, variants, flags, obstacle, prompt_set, tokens)


def speed_check(answer: "Answer") -> Check | None:
    """None where nothing runs, or every pair that does has been timed."""
    running = [each for each in answer.columns if not each.candidate.ruled_out_note]
    if all(each.origin != "predicted" for each in running):
        return None
    setup, load, flags = answer.setup, answer.load, _flags(answer)
    clients = load.concurrency
    if fleet := (answer.chosen or running[0]).fleet:
        clients = max(round(fleet.speed.running_requests), 1)
        # One benchmark has one split, and a pair with another may not start on it.
        running = [
            e for e in running if e.fleet and e.fleet.setup.flags.gpu_count == flags.gpu_count
        ]
    here = [gpu for gpu in catalog.detect_gpus() if gpu.name == setup.gpu.name]
    obstacle = None
    if default_engine() != "vllm" or len(here) < flags.gpu_count:
        obstacle = notes.info("not_here.speed", gpu=setup.gpu.name, gpus=flags.gpu_count)
    variants = tuple(each.variant for each in running)
    to_time = Load(load.input_len, max(load.output_len, 2), clients)
    return Check("speed", _name(setup), variants, flags, obstacle, load=to_time)


def emulation_check(model: str, variants: Sequence[str], flags: VllmFlags) -> Check:
    """The comparison that the Run page was asked to emulate."""
    return Check("quality", model, tuple(variants), flags, _too_large(model))


def stand_in_variants(variants: Sequence[str]) -> list[str]:
    """The same precisions on the stand-in, whose weights come unquantized."""
    found = []
    for variant in map(parse_variant, variants):
        weights = variant.weights if variant.weights in (*PLAIN_DTYPES, "fp8") else variant.plain
        found.append(variant.changed(weights=weights, model=None).name)
    return list(dict.fromkeys(found))


def same_model(name: str | None, other: str) -> bool:
    return (name and (catalog.catalogue_name(name) or name)) == (
        catalog.catalogue_name(other) or other
    )


def _on_vllm(origin: str) -> bool:
    return origin != "emulated"


def _name(setup: Setup) -> str:
    return setup.model.hf_id or setup.model.name


def _longest(answer: "Answer") -> int:
    asked, load = answer.setup.flags.max_model_len or -1, answer.load
    wanted = max(load.total_len + _SPARE_TOKENS, 4096)
    return asked if asked > 0 else min(wanted, answer.setup.model.max_model_len)


def _flags(answer: "Answer", served: Setup | None = None) -> VllmFlags:
    """Those of the command, with a context short enough for the baseline to start too."""
    served = served or answer.choice.setup or answer.setup
    asked = {name: getattr(answer.setup.flags, name) for name in SET_BY_VARIANTS}
    return replace(served.flags, **asked, max_model_len=_longest(answer))


def _quality_obstacle(setup: Setup) -> Note | None:
    model = _name(setup)
    try:
        model_source(model)
    except InputError:
        return notes.info(
            "not_here.no_weights",
            "{model} is only a config, so this machine has no weights to run.",
            model=model,
        )
    if default_engine() != "vllm":
        return _too_large(model)
    gpus = catalog.detect_gpus()
    plain = replace(setup, gpu=gpus[0]).with_flags(kv_cache_dtype=None, quantization=None)
    if len(gpus) < setup.flags.gpu_count or Plan(plain).verdict == "fails":
        return notes.info("not_here.too_large", model=model)
    return None


def _too_large(model: str) -> Note | None:
    return notes.info("not_here.too_large", model=model) if too_large_to_emulate(model) else None
