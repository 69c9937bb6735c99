"""vLLM's scheduler, on requests that are only lengths. Source: its v1/core/sched/scheduler.py.

Running requests go first, prompts fill the rest of the token budget in chunks, a prompt is
admitted only when all of it fits, and the newest request is preempted when blocks run out.
Decoding requests are counted together, so a step costs the same whatever the batch.
"""

import heapq
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.core.trace import Text
from workbench.performance.predict.block_pool import BlockPool, Path


@dataclass(slots=True, eq=False)
class Request:
    prompt: int
    outputs: int  # steps that yield a token
    text: Text = ()
    fixed_blocks: float = 0  # recurrent state and sliding windows
    sent_s: float = 0
    next_turn: "Request | None" = None
    pause_s: float = 0  # from the reply to the turn before it
    counted: bool = True  # a simulation ends with the last of these
    hit_tokens: int = 0  # when it was first admitted
    first_token_s: float = 0
    done_s: float = 0
    generated: int = 0  # these two are brought up to date when it stops decoding
    computed: int = 0
    lane: "Lane | None" = None
    joined_tick: int = 0
    last_tick: int = 0
    path: Path | None = None
    path_blocks: int = 0  # those of its blocks that others can find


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
        self.pool = BlockPool(limits.blocks, limits.block_size, limits.groups)
        self.preemptions = 0
        self.most_running = 0
        self.short_of_blocks = False
        self._joined = 0

    def schedule(self, lane: Lane) -> Batch:
        """One step. The caller releases those that finish, once the step's output is in."""
        limits, before = self.limits, self.preemptions
        while self.running and self._blocks_wanted(lane) > self.pool.free:
            self._preempt()
        decoding, finished = lane.count, []
        context = lane.tokens / decoding + 1 if decoding else 0
        self.decode(lane, 1)
        while lane.count and lane.next_ending() == 0:
            request = lane.endings[0][2]
            self._leave(request, lane)
            finished.append(request)

        budget, tokens, attended, started = limits.token_budget - decoding, 0, 0.0, []
        while tokens < budget and (
            self.prefilling or (self.waiting and before == self.preemptions and self._admit())
        ):
            assert self.prefilling
            request = self.prefilling
            left = request.prompt + request.generated - request.computed
            chunk = min(left, budget - tokens)
            self.pool.take(self._growth(request.computed, chunk))
            tokens += chunk
            attended += chunk * (request.computed + chunk / 2)
            request.computed += chunk
            if chunk == left:
                self.prefilling = None
                if request.text:
                    self._publish(request)
                request.generated += 1
                if request.generated == 1:
                    started.append(request)
                if request.generated < request.outputs:
                    self._join(request, lane)
                else:
                    finished.append(request)
        return Batch(decoding, context, tokens, attended / (tokens or 1), started, finished)

    def quiet_steps(self) -> int:
        """How many steps every lane can decode with nothing else happening, if none arrives."""
        if self.prefilling or (self.waiting and self._hit_if_room(self.waiting[0]) is not None):
            return 0
        lanes = [lane for lane in self.lanes if lane.count]
        steps = min([lane.next_ending() for lane in lanes], default=1) - 1
        groups, free = self.limits.groups, self.pool.free
        while steps and groups * sum([each.new_blocks(steps) for each in lanes]) > free:
            steps //= 2
        return steps

    def decode(self, lane: Lane, steps: int) -> None:
        self.pool.take(self.limits.groups * lane.new_blocks(steps))
        lane.tick += steps
        lane.tokens += steps * lane.count

    def release(self, request: Request) -> None:
        if request not in self.running:
            return  # it was preempted during its last step
        del self.running[request]
        self.seats += 1
        self._publish(request)
        uncached = self._growth(0, request.computed) - self.limits.groups * request.path_blocks
        self.pool.give_back(request.fixed_blocks + uncached)
        self.pool.drop(request.path or [], request.path_blocks)
        request.path_blocks = 0

    def _publish(self, request: Request) -> None:
        """Let others find its whole blocks. It gives up its copy of one that is cached already."""
        if (
            request.path
            and (whole := request.computed // self.limits.block_size) > request.path_blocks
        ):
            copies = self.pool.hold(request.path, request.path_blocks, whole)
            self.pool.give_back(self.limits.groups * copies)
            request.path_blocks = whole

    def _growth(self, tokens: int, more: int) -> float:
        size = self.limits.block_size
        return self.limits.groups * (-tokens // size - -(tokens + more) // size)

    def _blocks_wanted(self, lane: Lane) -> float:
        limits = self.limits
        wanted = limits.groups * lane.phases[lane.tick % limits.block_size]
        if request := self.prefilling:
            left = request.prompt + request.generated - request.computed
            wanted += self._growth(request.computed, min(left, limits.token_budget - lane.count))
        return wanted

    def _hit_if_room(self, request: Request) -> int | None:
        """The blocks that it would find in the cache. None if it cannot be admitted."""
        if not self.seats:
            return None
        limits, tokens = self.limits, request.prompt + request.generated
        hit = idle = 0
        if limits.prefix_caching:
            request.path = request.path or self.pool.path_of(request.text)
            # The last token is always computed, for its logits.
            hit, idle = self.pool.look_up(request.path, (tokens - 1) // limits.block_size)
        wanted = request.fixed_blocks + self._growth(0, tokens) - limits.groups * (hit - idle)
        if wanted > self.pool.free:
            self.short_of_blocks = True
            return None
        return hit

    def _admit(self) -> bool:
        if (hit := self._hit_if_room(self.waiting[0])) is None:
            return False
        request = self.waiting.popleft()
        if hit and request.path:
            self.pool.hold(request.path, 0, hit)
        if not request.computed:
            request.hit_tokens = hit * self.limits.block_size
        request.path_blocks, request.computed = hit, hit * self.limits.block_size
        self.seats -= 1
        if request.fixed_blocks:
            self.pool.take(request.fixed_blocks)
        self.running[request] = None
        self.most_running = max(self.most_running, len(self.running))
        self.prefilling = request
        return True

    def _preempt(self) -> None:
        request = next(reversed(self.running))
        if request is self.prefilling:
            self.prefilling = None
        else:
            if request.lane:
                self._leave(request, request.lane)
            # A block that the step in flight fills is not cached yet.
            if self.asynchronous and request.computed % self.limits.block_size == 0:
                request.computed -= 1
        self.release(request)
        if request.generated < request.outputs:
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
