"""`recommend`, `size` and `cost`: three ways to ask one question, and to read its answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

from workbench.api.answer import Answer, Evaluation
from workbench.api.load import make_load
from workbench.api.memory import ModelReference, make_setup, own_gpu
from workbench.catalog import Gpu, find_gpu
from workbench.core.errors import InputError
from workbench.core.fields import given_among, options_of, takes_options
from workbench.core.flags import VllmFlags
from workbench.core.goal import Goal
from workbench.core.load import MAX_CONCURRENCY, Load
from workbench.core.options import named
from workbench.core.setup_options import ForMemory, ForSpeed, SpeedOptions
from workbench.decision import records
from workbench.decision.cost import cost_sentence, serving_costs
from workbench.decision.question import SEARCHABLE_FLAGS, Question
from workbench.views.decision.answer import cost_document
from workbench.views.document import blocks as b
from workbench.views.document.blocks import Document

if TYPE_CHECKING:
    import pandas as pd

    from workbench.api.settling import Settling

# Searched when no GPU is named: one card of each class that clouds commonly rent.
USUAL_GPUS = ("H100 SXM", "H200 SXM", "B200 SXM", "A100 80GB SXM", "L40S", "L4")
_OF_ONE_CARD = ("gpu_memory_gib", "bandwidth_gb_s", "bf16_tflops")


@dataclass(frozen=True, repr=False, eq=False)
class Recommendation(Answer):
    """The answer for one server."""

    tested: "Settling | None" = None  # what `measure` ran first, and what it could not

    def document(self) -> Document:
        if not self.tested:
            return super().document()
        steps = self.tested.steps
        said = [step.sentence for step in steps] or [self.tested.headline]
        blocks: list[b.Block] = [b.Bullets([*said, *self.tested.cautions])]
        if elsewhere := [step.check.commands for step in steps if not step.spec]:
            blocks += [b.Text("On a machine that can, run this, and `import` the file here:")]
            blocks += map(b.Code, elsewhere)
        return [*super().document(), b.Section("Tests on this machine", blocks)]

    @property
    def candidates(self) -> Sequence[Evaluation]:
        """Every weights × cache pair, the baseline first."""
        return self.decision.evaluations

    def to_frame(self) -> "pd.DataFrame":
        """A row for each candidate."""
        return _frame([records.candidate(self.decision, each) for each in self.candidates])

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench recommend --json` prints."""
        return {
            "variant": self.variant,
            "sentence": self.sentence,
            "reasons": self.reasons,
            "unmeasured": self.unmeasured,
            "command": self.command,
            "candidates": [records.candidate(self.decision, each) for each in self.candidates],
            **({"tests": [step.to_dict() for step in self.tested.steps]} if self.tested else {}),
        }


class FleetSize(Answer):
    """The answer for a fleet. Every figure but quality is predicted."""

    @property
    def options(self) -> list[Evaluation]:
        """The best fleet for each GPU and dtype pair, the advised one first."""
        return self.decision.options

    def to_frame(self) -> "pd.DataFrame":
        """A row for each option."""
        rows = [records.option(self.decision, each) for each in self.options]
        return _frame(rows, list(records.OptionRow.__annotations__))

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench size --json` prints."""
        return {
            "origin": "predicted",
            "sentence": self.sentence,
            "details": self.reasons,
            "unmeasured": self.unmeasured,
            "options": [records.option(self.decision, each) for each in self.options],
            "left_out": records.left_out(self.decision),
            "nearest": records.nearest(self.decision),
        }


class ServingCosts(Answer):
    """The answer for one server, as the price of its tokens."""

    def document(self) -> Document:
        return cost_document(self.decision, self.reasons)

    def to_frame(self) -> "pd.DataFrame":
        return _frame(serving_costs(self.decision))

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench cost --json` prints."""
        costs = serving_costs(self.decision)
        return {
            "sentence": cost_sentence(self.decision, costs),
            "gpus": self.decision.baseline.gpus,
            "costs": costs,
            "warnings": self.reasons,
            "variant": self.variant,
            "recommendation": self.sentence,
            "command": self.command,
        }


@takes_options(Load, ForMemory, ForSpeed)
def recommend(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    priority: str = "throughput",
    measure: bool = False,
    on_note: Callable[[str], object] = print,
    **options: Unpack[SpeedOptions],
) -> Recommendation:
    """Choose the weights and cache for one server, from predictions and from stored results.

    Args:
        model: A catalogue name, a Hugging Face id, a folder, a config.json or a deployment.
        gpu: Such as "H100" or "RTX 4090". By default, this machine's.
        priority: What comes first: "ttft", "tpot" or "throughput".
        measure: Run the quality and speed tests that would settle it on this machine, and then
            decide again.
        on_note: With `measure`, it is told first how long they take, and which cannot run here.
        **options: vLLM's flags too, such as `tensor_parallel_size=2`.

    Returns:
        The choice with its reasons and its command. `variant` is None when every pair is out.
        `write_report(path)` writes it as a file to send on.

    Raises:
        InputError: A name or a value is not understood, or the card's bandwidth is unknown.
    """
    question = ask(model, [gpu], Goal(priority), options)
    first = Recommendation.to(question)
    if not measure:
        return first
    from workbench.api.settling import settling

    typed = VllmFlags.from_mapping(options)
    tested = settling(first, first.best, options.get("prompts"), typed).run(on_note)
    return replace(Recommendation.to(question) if tested.specs else first, tested=tested)


@takes_options(Load, ForMemory, ForSpeed)
def size(
    model: ModelReference,
    gpu: str | Gpu | Sequence[str | Gpu] | None = None,
    *,
    ttft_ms: float,
    tpot_ms: float,
    fleet_gpus: int | None = None,
    prices: Mapping[str, float] | None = None,
    **options: Unpack[SpeedOptions],
) -> FleetSize:
    """Find the fewest GPUs that carry a rate of requests, with and without FP8.

    Args:
        model: A catalogue name, a Hugging Face id, a folder, a config.json or a deployment.
        gpu: One or several, such as "H100". By default those with a price, else the
            deployment's, else six that clouds commonly rent.
        ttft_ms: 95% of requests must get their first token within this time.
        tpot_ms: 95% of requests must average no more than this for each token after it.
        fleet_gpus: The GPUs that you have, in place of `request_rate`. Each option then has the
            highest rate that they carry.
        prices: Dollars an hour for one GPU, by its name. Without them, options rank by GPU count.
        **options: vLLM's flags too. A parallel size, `max_num_seqs` or a cache size that is given
            here is kept. A deployment's own is searched again.

    Returns:
        `options`, the best first, and a `sentence` that says what FP8 changes. There may be none.
        `write_report(path)` writes it as a file to send on.

    Raises:
        InputError: A name or a value is not understood, or a card's bandwidth is unknown.
    """
    goal = Goal(ttft_ms=ttft_ms, tpot_ms=tpot_ms, fleet_gpus=fleet_gpus)
    cards: list[str | Gpu | None] = (
        [gpu] if isinstance(gpu, str | Gpu) else [*(gpu or prices or ())]
    )
    if any(options.get(name) is not None for name in _OF_ONE_CARD):
        if len(cards) > 1:
            first, second, third = map(named, _OF_ONE_CARD)
            raise InputError(f"{first}, {second} and {third} describe one GPU. Name only one.")
        cards = cards or [None]
    elif not cards:
        cards = [own] if (own := own_gpu(model)) else [*USUAL_GPUS]
    memory_gib = options.get("gpu_memory_gib")
    by_name = {find_gpu(name, memory_gib).name: each for name, each in (prices or {}).items()}
    return FleetSize.to(ask(model, cards, goal, options, by_name))


@takes_options(Load, ForMemory, ForSpeed)
def cost(
    model: ModelReference,
    gpu: str | Gpu | None = None,
    *,
    gpu_per_hour: float,
    busy_share: float = 1.0,
    min_tokens_per_s: float = 0.0,
    **options: Unpack[SpeedOptions],
) -> "pd.DataFrame":
    """Cost per million tokens and users per server, for each weights × cache pair.

    Args:
        model: A catalogue name, a Hugging Face id, a folder, a config.json or a deployment.
        gpu: Such as "H100" or "RTX 4090". By default, this machine's.
        gpu_per_hour: Dollars an hour for one GPU.
        busy_share: The share of paid hours in which the server carries this load.
        min_tokens_per_s: Users are counted while each gets this many. 0 counts all that fit.
        **options: vLLM's flags too, such as `tensor_parallel_size=2`.

    Returns:
        A predicted row for each pair, with the flags that `recommend` gives it, and another where
        a stored timing matches the load. Costs are in dollars, and are missing where the pair
        cannot serve the load; `problem` says why.

    Raises:
        InputError: A name or a value is not understood, or the card's bandwidth is unknown.
    """
    goal = Goal(busy_share=busy_share, min_tokens_per_s=min_tokens_per_s)
    return ServingCosts.to(ask(model, [gpu], goal, options, gpu_per_hour)).to_frame()


def ask(
    model: ModelReference,
    gpus: Sequence[str | Gpu | None],
    goal: Goal,
    options: Mapping[str, Any],
    prices: Mapping[str, float] | float | None = None,
) -> Question:
    """`options` are the keywords of `SpeedOptions`. A lone price is that of the one GPU."""
    of_setup = {name: value for name, value in options.items() if name not in options_of(Load)}
    by_gpu = {each.gpu.name: each for each in (make_setup(model, gpu, **of_setup) for gpu in gpus)}
    setup = next(iter(by_gpu.values()))
    tokenizer = str(model) if isinstance(model, str | PathLike) else setup.model.name
    load = make_load(options, tokenizer)
    if goal.fleet_gpus:
        if options.get("request_rate") is not None:
            raise InputError(f"Give {named('request_rate')} or {named('fleet_gpus')}, not both.")
        # The search finds the rate. Any will do to say that requests arrive at one.
        load = replace(
            load, request_rate=1.0, concurrency=options.get("concurrency") or MAX_CONCURRENCY
        )
    elif goal.is_fleet and options.get("request_rate") is None and not load.request_rate:
        raise InputError(
            f"Give {named('request_rate')}, or {named('fleet_gpus')} if you own the GPUs."
        )
    if not isinstance(prices, Mapping):
        prices = {} if prices is None else {setup.gpu.name: prices}
    return Question(
        tuple(by_gpu.values()),
        load,
        goal,
        tuple(prices.items()),
        # How a deployment file splits and caps its server today is part of the question.
        tuple(name for name in SEARCHABLE_FLAGS if options.get(name) is None),
        ForSpeed(**given_among(options, ForSpeed)).own_timings,
    )


def _frame(
    rows: Sequence[Mapping[str, object]], columns: list[str] | None = None
) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=columns)
