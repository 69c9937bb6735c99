"""Joins the budget and the layout: how many requests fit, and whether vLLM starts."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from workbench.core import notes, releases
from workbench.core.notes import Note
from workbench.memory.budget import stage_budgets
from workbench.memory.constants import SHIPPED, Constants
from workbench.memory.layers import cache_layers, stage_layers
from workbench.memory.layout import cache_layout
from workbench.memory.refusals import refusals
from workbench.memory.settings import resolve
from workbench.memory.setup import GIB, Setup
from workbench.memory.traps import loading_peak

Fit = Literal["fits", "tight", "fails"]


class Sizing:
    """Figures are for one GPU: with a pipeline, on the stage that runs out of blocks first."""

    def __init__(self, setup: Setup, constants: Constants = SHIPPED) -> None:
        self.setup = setup
        self.settings = resolve(setup)
        self.layout = cache_layout(setup)
        self.refusals = refusals(setup.model, setup.gpu, setup.flags, setup.version)
        self.budgets = stage_budgets(setup, constants)
        costs = self.layout.stage_block_bytes
        caching = [stage for stage, cost in enumerate(costs) if cost]
        self.stage = min(caching, key=lambda stage: self.budgets[stage].pool.gib / costs[stage])
        self.budget, self.block_bytes = self.budgets[self.stage], costs[self.stage]
        pool = self.budget.pool
        self.blocks_low, self.num_blocks, self.blocks_high = (
            self._blocks(gib) for gib in (pool.gib - pool.below, pool.gib, pool.gib + pool.above)
        )
        self.max_model_len = self.settings.max_model_len
        if setup.flags.max_model_len == -1:
            self.max_model_len = self.longest_context() or 1

    def _blocks(self, pool_gib: float) -> int:
        if any(refusal.code.endswith("_parallel") for refusal in self.refusals):
            return 0
        fitted = max(0, round(pool_gib * GIB)) // self.block_bytes
        return self.setup.flags.num_gpu_blocks_override or fitted

    @property
    def weights_gib(self) -> float:
        return self.budget.weights_gib

    @property
    def kv_pool_gib(self) -> float:
        if self.setup.flags.num_gpu_blocks_override:
            return self.num_blocks * self.block_bytes / GIB
        return max(self.budget.pool.gib, 0)

    @property
    def kv_bytes_per_token(self) -> int:
        """Of the layers whose cache grows with the context."""
        count = len(self.setup.model.layers)
        layers = stage_layers(count, self.settings.pp)[self.stage]
        caches = (c for c in cache_layers(self.setup) if min(c.index, count - 1) in layers)
        return sum(cache.bytes_per_token for cache in caches if cache.grows)

    @property
    def request_gib(self) -> float:
        """What one request of the maximum length takes."""
        return self.request_gib_at(self.max_model_len)

    def request_gib_at(self, tokens: int) -> float:
        return self.layout.request_blocks(tokens) * self.block_bytes / GIB

    def concurrency_at(self, tokens: int) -> float:
        """How many requests of this length the pool holds. `max_num_seqs` may admit fewer."""
        return self.num_blocks / self.layout.request_blocks(max(tokens, 1))

    @property
    def max_concurrency(self) -> float:
        return self.concurrency_at(self.max_model_len)

    @property
    def max_concurrency_range(self) -> tuple[float, float]:
        blocks = self.layout.request_blocks(self.max_model_len)
        return self.blocks_low / blocks, self.blocks_high / blocks

    @property
    def kv_tokens(self) -> int:
        """Concurrency times context, as vLLM logs it from 0.20."""
        return int(self.max_concurrency * self.max_model_len)

    @property
    def logged_kv_tokens(self) -> int:
        """What this release prints as its cache size."""
        if self.setup.version >= releases.TOKENS_FROM_CONCURRENCY:
            return self.kv_tokens
        groups = self.layout.groups
        return self.num_blocks // len(groups) * min(group.table.block_size for group in groups)

    def longest_context(self, cautious: bool = False) -> int:
        blocks = self._usable(self.blocks_low if cautious else self.num_blocks)
        return self.layout.longest_request(blocks, self.setup.model.max_model_len)

    @cached_property
    def verdict(self) -> Fit:
        """`tight` means only that the range straddles one request; other risks are warnings."""
        if any(self._obstacles()) or any(self._shortages(self.blocks_high)):
            return "fails"
        if any(risk.code != "state_blocks" for risk in self._risks):
            return "tight"
        short = any(each.code == "state_blocks" for each in self._shortages(self.num_blocks))
        return "fails" if short else "fits"

    @property
    def surely_fits(self) -> bool:
        """It starts even at the low end of the range."""
        return self.verdict == "fits" and not self._risks

    @cached_property
    def _risks(self) -> list[Note]:
        # With `auto`, vLLM shortens the context itself.
        adapts = self.setup.flags.max_model_len == -1
        shortages = self._shortages(self.blocks_low)
        return [note for note in shortages if not (adapts and note.code == "context")]

    @cached_property
    def problems(self) -> list[Note]:
        """Why it fails, or might."""
        if any(refusal.code.endswith("_parallel") for refusal in self.refusals):
            return list(self._obstacles())
        if self.verdict == "fails":
            return [*self._obstacles(), *self._shortages(self.num_blocks)]
        return [_at_low_end(risk) for risk in self._risks]

    def _usable(self, blocks: int) -> int:
        return blocks - (self.setup.version >= releases.NULL_BLOCK_CHECK)

    def _shortages(self, blocks: int) -> Iterator[Note]:
        budget, sequences = self.budget, self.settings.max_num_seqs
        if blocks == 0:
            budget_gib = min(budget.requested_gib, budget.total_gib - self.setup.others_gib)
            yield notes.stop(
                "no_memory",
                "Weights ({weights_gib:.1f} GiB) and overhead ({overhead_gib:.1f} GiB) leave "
                "nothing for the cache in a budget of {budget_gib:.1f} GiB.",
                weights_gib=budget.weights_gib,
                overhead_gib=budget.overhead_gib,
                budget_gib=budget_gib,
            )
            return
        if self._usable(blocks) < self.layout.request_blocks(self.max_model_len):
            yield notes.stop(
                "context",
                "One request of {tokens:,} tokens needs {request_gib:.2f} GiB of cache, and the "
                "pool has {pool_gib:.2f} GiB.",
                tokens=self.max_model_len,
                request_gib=self.request_gib,
                pool_gib=blocks * self.block_bytes / GIB,
            )
        checked = self.setup.version >= releases.STATE_BLOCK_CHECK and not self.settings.eager
        if checked and self.setup.model.has_recurrent_layers and blocks < sequences:
            yield notes.stop(
                "state_blocks",
                "Too few state blocks: each of {sequences:,} sequences needs one, and the pool has "
                "{blocks:,}. Lower --max-num-seqs.",
                sequences=sequences,
                blocks=blocks,
            )

    def _obstacles(self) -> Iterator[Note]:
        setup, budget = self.setup, self.budget
        yield from self.refusals
        yield from (
            a for a in loading_peak(setup.model, setup.gpu, setup.flags, setup.version) if a.stops
        )
        if self.layout.unequal_pages and setup.version < releases.UNEQUAL_PAGES:
            yield notes.stop(
                "unequal_pages",
                "vLLM {version} cannot mix layers whose cache pages differ in size.",
                version=setup.version,
            )
        elif (pages := self.layout.undivided_pages) and setup.version < releases.PADDED_PAGES:
            yield notes.stop(
                "undivided_pages",
                "With the {kv_dtype} cache, this model's layers have pages of {small_bytes:,} and "
                "{large_bytes:,} bytes, and vLLM {version} needs one to divide the other. Choose "
                "another KV dtype.",
                kv_dtype=self.settings.kv_dtype,
                small_bytes=pages[0],
                large_bytes=pages[1],
                version=setup.version,
            )
        free_at_start = budget.total_gib - setup.others_gib - budget.overhead.context_gib
        if not self.settings.extensible and budget.requested_gib > free_at_start:
            yield notes.stop(
                "utilization",
                "A utilization of {utilization} asks for {requested_gib:.1f} GiB, and about "
                "{free_gib:.1f} GiB is free once CUDA has started.",
                utilization=self.settings.utilization,
                requested_gib=budget.requested_gib,
                free_gib=free_at_start,
            )
        fixed = setup.flags.kv_cache_memory_bytes or setup.flags.num_gpu_blocks_override
        for each in self.budgets:
            needed = each.weights_gib + self.kv_pool_gib * bool(fixed)
            if needed > free_at_start and (fixed or self.num_blocks):
                yield notes.stop(
                    "over_the_card",
                    "The weights and the cache need {needed_gib:.1f} GiB, and the GPU has "
                    "{free_gib:.1f} GiB free.",
                    needed_gib=needed,
                    free_gib=free_at_start,
                )
                return


def _at_low_end(shortage: Note) -> Note:
    """The shortage as a risk, under the same code."""
    return notes.warning(
        f"{shortage.code}.low_end", "At the low end of the estimate: {shortage}", shortage=shortage
    )
