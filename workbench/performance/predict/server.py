"""What the scheduler needs to know of a plan, and the most that the server can carry."""

import math
from typing import Literal, NamedTuple

from workbench.core.load import Load
from workbench.memory.activations import second_runner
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


class Ceiling(NamedTuple):
    request_rate: float  # past it, the queue grows without end
    limit: Limit
    running_requests: float


class Serving:
    """One engine under one load. With data parallelism, there are `engines` of them."""

    def __init__(self, roofline: Roofline, load: Load) -> None:
        self.roofline, self.load = roofline, load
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
        self.prefix_share = load.prefix_share * settings.prefix_caching
        drafts = settings.speculative_tokens
        self.tokens_per_step = sum(load.acceptance_rate**depth for depth in range(drafts + 1))
        # vLLM keeps one block back. A load that does not fit is timed as if it did.
        self._blocks = plan.num_blocks - 1 if plan.concurrency_at(load.total_len) >= 1 else math.inf

    def request(self, prompt: int, output: int, due_s: float = 0) -> Request:
        size = self._block_size
        steps = 1 + math.ceil((output - 1) / self.tokens_per_step)
        shared = min(int(prompt * self.prefix_share), prompt - 1) // size * size
        # The scheduler adds one token a step, so accepted drafts are held from the start.
        drafted = self._groups * ((output - steps) // 2 // size)
        return Request(prompt, steps, shared, self._fixed_blocks(prompt + output) + drafted, due_s)

    def server(self, requests: list[Request]) -> Server:
        roofline, settings = self.roofline, self.roofline.plan.settings
        shared = self._groups * max(each.shared for each in requests) / self._block_size
        largest = max(self._blocks_of(each, each.outputs) for each in requests)
        limits = Limits(
            settings.max_num_batched_tokens,
            min(settings.max_num_seqs, settings.max_num_batched_tokens),
            max(self._blocks - shared, largest + self._groups + 1),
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
        typical = self.request(load.input_len, load.output_len)
        # When every step is full, no more than this many are under way.
        in_steps = self.lanes * (
            1
            + typical.outputs
            * settings.max_num_batched_tokens
            / max(typical.prompt - typical.shared, 1)
        )
        running = min(settings.max_num_seqs, in_steps) * (1 + load.length_cv)
        return running * self._blocks_of(typical, typical.outputs) > self._blocks

    def ceiling(self) -> Ceiling:
        """Of one engine, with every request of the mean length."""
        load, settings = self.load, self.roofline.plan.settings
        typical = self.request(load.input_len, load.output_len)
        pool = self._blocks - self._groups * typical.shared / self._block_size
        # Those in flight are half-way through their output, unless they all began together.
        room = pool / self._blocks_of(typical, typical.outputs * self._progress)
        budget, new_tokens = settings.max_num_batched_tokens, typical.prompt - typical.shared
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
        rate = self.request_rate(running)
        if self.request_rate(2 * running) < _WORTH_A_LARGER_BATCH * rate:
            limit = "compute"
        return Ceiling(rate, limit, running)

    def request_rate(self, running: float) -> float:
        """What one engine carries with this many requests always running."""
        roofline, load, settings = self.roofline, self.load, self.roofline.plan.settings
        typical = self.request(load.input_len, load.output_len)
        lanes = min(self.lanes, running)
        batch, new_tokens = running / lanes, typical.prompt - typical.shared
        context = load.input_len + load.output_len * self._progress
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

    def _blocks_of(self, request: Request, generated: float) -> float:
        tokens = request.prompt - request.shared + generated
        return request.fixed_blocks + self._groups * math.ceil(tokens / self._block_size)

    def _fixed_blocks(self, tokens: int) -> float:
        """While it decodes, a request holds only its window."""
        if self._bounded and tokens not in self._fixed:
            self._fixed[tokens] = sum(
                self._layout.group_blocks(table, min(tokens, table.window or tokens))
                for table in self._bounded
            )
        return self._fixed.get(tokens, 0)
