"""What the scheduler needs to know of a plan, and the most that the server can carry."""

import bisect
import math
from functools import cached_property
from typing import Literal, NamedTuple

from workbench.core.load import Load
from workbench.core.trace import Call
from workbench.memory.activations import second_runner
from workbench.performance.predict.reuse import trace_hit_share
from workbench.performance.predict.roofline import Roofline
from workbench.performance.predict.scheduler import Limits, Request
from workbench.performance.predict.simulation import Server

Limit = Literal["cache", "max_num_seqs", "compute", "concurrency"]
LIMITS = {
    "cache": "the cache's capacity",
    "max_num_seqs": "--max-num-seqs",
    "compute": "the GPU's speed",
    "concurrency": "the cap on concurrency",
}
# Compute is the limit where twice the batch would carry less than this much more.
_WORTH_A_LARGER_BATCH = 1.1
_NO_LIMIT = 2.0**40


class Ceiling(NamedTuple):
    request_rate: float  # past it, the queue grows without end
    limit: Limit
    running_requests: float


class Serving:
    """One engine under one load. With data parallelism, there are `engines` of them.

    With `evicting` off, a trace is taken to find every prefix that was ever sent.
    """

    def __init__(self, roofline: Roofline, load: Load, evicting: bool = True) -> None:
        self.roofline, self.load, self._evicting = roofline, load, evicting
        plan, settings = roofline.plan, roofline.plan.settings
        self.engines = plan.setup.flags.data_parallel_size or 1
        # Under asynchronous scheduling, the first model runner passes each step's sampled tokens
        # back to the first stage before the next step, so stages take turns.
        in_turn = roofline.is_asynchronous and not second_runner(plan.setup)
        self.lanes = 1 if in_turn else settings.pp
        self._layout = layout = plan.layout
        tables = [group.table for group in layout.groups]
        growing = [
            table
            for table in tables
            if table.kind == "full" or (table.kind == "state" and not layout.state_blocks)
        ]
        self._bounded = [table for table in tables if table not in growing]
        self._block_size = min((table.block_size for table in growing), default=layout.block_size)
        self._groups = sum(self._block_size / table.block_size for table in growing)
        self._fixed: dict[int, float] = {}
        # Tokens of the mean prompt that are common to all, and so are held once.
        common = min(load.shared_len or int(load.input_len * load.prefix_share), load.input_len - 1)
        self._common = common // self._block_size * self._block_size * settings.prefix_caching
        drafts = settings.speculative_tokens
        self.tokens_per_step = sum(load.acceptance_rate**depth for depth in range(drafts + 1))
        # vLLM keeps one block back. A load that does not fit is timed as if it did.
        self._blocks = plan.num_blocks - 1 if plan.concurrency_at(load.total_len) >= 1 else math.inf

    def request(self, call: Call) -> Request:
        steps = 1 + math.ceil((call.output - 1) / self.tokens_per_step)
        # The scheduler adds one token a step, so accepted drafts are held from the start.
        drafted = self._groups * ((call.output - steps) // 2 // self._block_size)
        fixed = self._fixed_blocks(call.prompt + call.output) + drafted
        return Request(call.prompt, steps, call.text, fixed, call.at_s, pause_s=call.pause_s)

    @cached_property
    def _typical(self) -> Request:
        return self.request(Call(0, round(self.load.mean_prompt), self.load.output_len))

    @property
    def hits_are_a_bound(self) -> bool:
        """vLLM also needs a window or a state to have been kept, which is not followed here."""
        return bool(self._bounded)

    @property
    def warm_conversations(self) -> float:
        """How many the cache of one engine holds at their full length."""
        last = self.request(Call(0, self.load.total_len - 1, 1))
        return self._room(last, 1)

    def _room(self, request: Request, generated: float) -> float:
        pool = self._blocks - self._groups * self._common / self._block_size
        return pool / self._blocks_of(request, generated, self._common)

    def server(self, requests: list[Request]) -> Server:
        roofline, settings = self.roofline, self.roofline.plan.settings
        largest = max(self._blocks_of(each, each.outputs) for each in requests)
        limits = Limits(
            settings.max_num_batched_tokens,
            min(settings.max_num_seqs, settings.max_num_batched_tokens),
            max(min(self._blocks, _NO_LIMIT), largest + self._groups + 1),
            self._block_size,
            self._groups,
            self.lanes,
            settings.prefix_caching,
        )
        constants = roofline.constants
        return Server(
            limits,
            roofline.step_seconds,
            roofline.is_asynchronous,
            settings.pp,
            constants.request_s,
            constants.prompt_token_s,
        )

    @property
    def can_fill_cache(self) -> bool:
        """Whether the requests that may run at once could need more blocks than there are."""
        load, settings = self.load, self.roofline.plan.settings
        typical = self._typical
        # When every step is full, no more than this many are under way.
        in_steps = self.lanes * (
            1
            + typical.outputs
            * settings.max_num_batched_tokens
            / max(typical.prompt - self._common, 1)
        )
        running = min(settings.max_num_seqs, in_steps) * (1 + load.length_cv)
        return running * self._blocks_of(typical, typical.outputs, self._common) > self._blocks

    def ceiling(self) -> Ceiling:
        """Of one engine, with every request of the mean length."""
        load, warm = self.load, self._ceiling(self.hit_tokens)
        if load.recorded or self.hit_tokens == self._common:
            return warm
        # A conversation keeps its blocks through a pause only if the cache holds all that pause.
        room = self._room(self._typical, self._typical.outputs)
        if warm.running_requests + warm.request_rate * load.think_s <= room:
            return warm
        counts = range(1, math.ceil(warm.running_requests))
        most = bisect.bisect(counts, room, key=lambda n: n + self.request_rate(n) * load.think_s)
        rate = self.request_rate(most) if most else room / max(load.think_s, 1)
        kept = Ceiling(min(rate, warm.request_rate), "cache", max(most, 1))
        return max(kept, self._ceiling(self._common)._replace(limit="cache"))

    @cached_property
    def hit_tokens(self) -> float:
        """Of the mean prompt, where conversations stay in the cache."""
        load = self.load
        if not (load.has_history and self.roofline.plan.settings.prefix_caching):
            return self._common
        if load.recorded:
            blocks = self._blocks * self.engines if self._evicting else math.inf
            share = trace_hit_share(load.recorded, blocks, self._block_size, self._groups)
            return share * load.mean_prompt
        # A later turn also reads again the block that its last reply left unfinished.
        later = (load.turns - 1) * (load.turn_len + self._block_size / 2)
        new = load.input_len - self._common + later
        return load.mean_prompt - new / load.turns

    def _ceiling(self, hit_tokens: float) -> Ceiling:
        load, settings, typical = self.load, self.roofline.plan.settings, self._typical
        # Those in flight are half-way through their output, unless they all began together.
        room = self._room(typical, typical.outputs * self._progress)
        budget, new_tokens = settings.max_num_batched_tokens, max(typical.prompt - hit_tokens, 1)
        steps = typical.outputs - 1
        bounds: dict[Limit, float] = {
            "max_num_seqs": settings.max_num_seqs,
            "cache": max(room // 1, 1),
            # When every step is full, requests finish as fast as they can start.
            "compute": self.lanes * (1 + steps * budget / (new_tokens + steps)),
        }
        if load.request_rate and load.is_capped:
            bounds["concurrency"] = max(load.concurrency / self.engines, 1)
        limit = min(bounds, key=bounds.__getitem__)
        running = bounds[limit]
        rate = self.request_rate(running, hit_tokens)
        if self.request_rate(2 * running, hit_tokens) < _WORTH_A_LARGER_BATCH * rate:
            limit = "compute"
        return Ceiling(rate, limit, running)

    def request_rate(self, running: float, hit_tokens: float | None = None) -> float:
        """What one engine carries with this many requests always running."""
        roofline, load, settings = self.roofline, self.load, self.roofline.plan.settings
        typical, lanes = self._typical, min(self.lanes, running)
        hit_tokens = self.hit_tokens if hit_tokens is None else hit_tokens
        batch, new_tokens = running / lanes, max(typical.prompt - hit_tokens, 1)
        context = typical.prompt + load.output_len * self._progress
        # In one cycle, every request of the batch is prefilled and decoded once.
        room = max(settings.max_num_batched_tokens - batch + 1, 1)
        chunks = math.ceil(new_tokens / room)
        steps = max(typical.outputs - 1 + chunks, batch * new_tokens / room)
        mixed = min(batch * chunks, steps)
        chunk_tokens, attended = batch * new_tokens / mixed, typical.prompt - new_tokens / 2
        decoding = batch * (typical.outputs - 1) / steps
        cycle_s = mixed * roofline.step_seconds(decoding, context, chunk_tokens, attended)
        cycle_s += (steps - mixed) * roofline.step_seconds(batch, context, 0, 0)
        return running / cycle_s

    @property
    def _progress(self) -> float:
        """The mean output so far of those in flight, over the mean output. Long ones linger."""
        return (1 + min(self.load.length_cv, 1.5) ** 2 + self.load.random_range_ratio**2 / 3) / 2

    def _blocks_of(self, request: Request, generated: float, shared: int = 0) -> float:
        tokens = request.prompt - shared + generated
        return request.fixed_blocks + self._groups * math.ceil(tokens / self._block_size)

    def _fixed_blocks(self, tokens: int) -> float:
        """While it decodes, a request holds only its window."""
        if self._bounded and tokens not in self._fixed:
            self._fixed[tokens] = sum(
                self._layout.group_blocks(table, min(tokens, table.window or tokens))
                for table in self._bounded
            )
        return self._fixed.get(tokens, 0)
