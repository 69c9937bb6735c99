"""vLLM's scheduler, on requests that are only lengths. Source: its v1/core/sched/scheduler.py.

Running requests go first, prompts fill the rest of the token budget in chunks, a prompt is
admitted only when all of it fits, and the newest request is preempted when blocks run out.
Decoding requests are counted together, so a step costs the same whatever the batch.
"""

import heapq
import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(slots=True, eq=False)
class Request:
    prompt: int
    outputs: int  # steps that yield a token
    shared: int = 0  # tokens that hit the prefix cache, in whole blocks that are held once for all
    fixed_blocks: float = 0  # recurrent state and sliding windows
    sent_s: float = 0
    first_token_s: float = 0
    done_s: float = 0
    generated: int = 0  # these two are brought up to date when it stops decoding
    computed: int = 0
    lane: "Lane | None" = None
    joined_tick: int = 0
    last_tick: int = 0
    evictions_mark: float = 0


class Limits(NamedTuple):
    token_budget: int
    max_num_seqs: int
    blocks: float
    block_size: int
    groups: float = 1  # the blocks that each `block_size` tokens take
    lanes: int = 1
    prefix_caching: bool = False


class Batch(NamedTuple):
    decoding: int
    context: float  # the mean of those decoding
    prefill_tokens: int
    prefill_context: float
    started: list[Request]  # which get their first token
    finished: list[Request]


@dataclass(slots=True)
class Lane:
    """Requests that decode in the same steps. A pipeline has one lane for each stage."""

    phases: list[int]  # how many need a new block at each tick, modulo the block size
    tick: int = 0
    count: int = 0
    tokens: int = 0
    endings: list[tuple[int, int, Request]] = field(default_factory=list)

    def next_ending(self) -> int:
        """Steps until one finishes. The entries of preempted requests are dropped here."""
        while True:
            tick, _, request = self.endings[0]
            if request.lane is self and request.last_tick == tick:
                return tick - self.tick
            heapq.heappop(self.endings)

    def new_blocks(self, steps: int) -> int:
        phases = self.phases
        if steps == 1:
            return phases[self.tick % len(phases)]
        rounds, rest = divmod(steps, len(phases))
        start = self.tick % len(phases)
        wrapped = max(start + rest - len(phases), 0)
        return rounds * self.count + sum(phases[start : start + rest]) + sum(phases[:wrapped])


class Scheduler:
    def __init__(self, limits: Limits, asynchronous: bool) -> None:
        self.limits, self.asynchronous = limits, asynchronous
        self.lanes = [Lane([0] * limits.block_size) for _ in range(limits.lanes)]
        self.waiting: deque[Request] = deque()
        self.running: dict[Request, None] = {}  # oldest first
        self.prefilling: Request | None = None
        self.seats = limits.max_num_seqs
        self.free = limits.blocks
        # Free blocks are taken in order: part-filled ones, which cache nothing, then the oldest.
        self._blank = 0.0
        self._evicted = 0.0  # ever
        self.preemptions = 0
        self.most_running = 0
        self.short_of_blocks = False
        self._joined = 0

    def schedule(self, lane: Lane) -> Batch:
        """One step. The caller releases those that finish, once the step's output is in."""
        limits, before = self.limits, self.preemptions
        while self.running and self._blocks_wanted(lane) > self.free:
            self._preempt()
        decoding, finished = lane.count, []
        context = lane.tokens / decoding + 1 if decoding else 0
        self.decode(lane, 1)
        while lane.count and lane.next_ending() == 0:
            request = lane.endings[0][2]
            self._leave(request, lane)
            del self.running[request]
            finished.append(request)

        budget, tokens, attended, started = limits.token_budget - decoding, 0, 0.0, []
        while tokens < budget and (
            self.prefilling or (before == self.preemptions and self._admit())
        ):
            assert self.prefilling
            request = self.prefilling
            left = request.prompt + request.generated - request.computed
            chunk = min(left, budget - tokens)
            self._allocate(self._growth(request.computed, chunk))
            tokens += chunk
            attended += chunk * (request.computed + chunk / 2)
            request.computed += chunk
            if chunk == left:
                self.prefilling = None
                request.generated += 1
                if request.generated == 1:
                    started.append(request)
                if request.generated < request.outputs:
                    self._join(request, lane)
                else:
                    del self.running[request]
                    finished.append(request)
        return Batch(decoding, context, tokens, attended / (tokens or 1), started, finished)

    def quiet_steps(self) -> int:
        """How many steps every lane can decode with nothing else happening, if none arrives."""
        if self.prefilling or (self.waiting and self._has_room(self.waiting[0])):
            return 0
        lanes = [lane for lane in self.lanes if lane.count]
        steps = min([lane.next_ending() for lane in lanes], default=1) - 1
        while steps and self.limits.groups * sum([e.new_blocks(steps) for e in lanes]) > self.free:
            steps //= 2
        return steps

    def decode(self, lane: Lane, steps: int) -> None:
        self._allocate(self.limits.groups * lane.new_blocks(steps))
        lane.tick += steps
        lane.tokens += steps * lane.count

    def release(self, request: Request) -> None:
        self.seats += 1
        self.free += self._held(request, request.computed)
        self._blank += self.limits.groups * (request.computed % self.limits.block_size > 0)

    def _held(self, request: Request, tokens: int) -> float:
        return request.fixed_blocks + self._growth(request.shared, tokens - request.shared)

    def _growth(self, tokens: int, more: int) -> float:
        size = self.limits.block_size
        return self.limits.groups * (-tokens // size - -(tokens + more) // size)

    def _allocate(self, blocks: float) -> None:
        self.free -= blocks
        if blocks > self._blank:
            self._evicted += blocks - self._blank
            self._blank = 0
        else:
            self._blank -= blocks

    def _blocks_wanted(self, lane: Lane) -> float:
        limits = self.limits
        wanted = limits.groups * lane.phases[lane.tick % limits.block_size]
        if request := self.prefilling:
            left = request.prompt + request.generated - request.computed
            wanted += self._growth(request.computed, min(left, limits.token_budget - lane.count))
        return wanted

    def _has_room(self, request: Request) -> bool:
        if not self.seats:
            return False
        fits = self._held(request, request.prompt + request.generated) <= self.free
        self.short_of_blocks |= not fits
        return fits

    def _admit(self) -> bool:
        if not (self.waiting and self._has_room(self.waiting[0])):
            return False
        request, limits = self.waiting.popleft(), self.limits
        kept = 0
        if limits.prefix_caching and request.computed and limits.groups:
            # A preempted request's blocks stay cached until others take them, its last ones first.
            taken = max(math.ceil((self._evicted - request.evictions_mark) / limits.groups), 0)
            kept = (request.computed // limits.block_size - taken) * limits.block_size
        request.computed = max(request.shared, kept)
        self.seats -= 1
        self.free -= self._held(request, request.computed)
        self.running[request] = None
        self.most_running = max(self.most_running, len(self.running))
        self.prefilling = request
        return True

    def _preempt(self) -> None:
        request, _ = self.running.popitem()
        if request.lane:
            self._leave(request, request.lane)
            # A block that the step in flight fills is not cached yet.
            if self.asynchronous and request.computed % self.limits.block_size == 0:
                request.computed -= 1
        else:
            self.prefilling = None
        request.evictions_mark = self._evicted + self.free - self._blank
        self.release(request)
        self.waiting.appendleft(request)
        self.preemptions += 1
        self.short_of_blocks = True

    def _join(self, request: Request, lane: Lane) -> None:
        request.lane, request.joined_tick = lane, lane.tick
        request.last_tick = lane.tick + request.outputs - request.generated
        lane.count += 1
        lane.tokens += request.computed
        lane.phases[(lane.tick - request.computed) % len(lane.phases)] += 1
        self._joined += 1
        heapq.heappush(lane.endings, (request.last_tick, self._joined, request))

    def _leave(self, request: Request, lane: Lane) -> None:
        steps = lane.tick - request.joined_tick
        request.lane = None
        request.generated += steps
        request.computed += steps
        lane.count -= 1
        lane.tokens -= request.computed
        lane.phases[(lane.tick - request.computed) % len(lane.phases)] -= 1
