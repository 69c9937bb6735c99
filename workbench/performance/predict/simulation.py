"""Clients, the scheduler and the GPUs, on one clock."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from workbench.performance.predict.scheduler import Batch, Limits, Request, Scheduler

# Decoding requests and their mean context, then prompt tokens and theirs.
StepSeconds = Callable[[float, float, float, float], float]


class Server(NamedTuple):
    limits: Limits
    step_seconds: StepSeconds  # through every pipeline stage
    asynchronous: bool  # a step is scheduled while the one before it runs
    stages: int = 1
    request_s: float = 0
    prompt_token_s: float = 0


class Stretch(NamedTuple):
    """Steps that are alike."""

    gap_s: float  # between two tokens of a request
    end_s: float
    steps: int
    decoding: int
    prefill_tokens: int


def turns_of(request: Request | None) -> Iterator[Request]:
    while request:
        yield request
        request = request.next_turn


class Simulation:
    """Each request's `sent_s` is when it is due. It is sent once one of `clients` is free.

    A client sends a request's next turn a pause after its reply. `run` writes the times into
    the requests.
    """

    def __init__(self, server: Server, requests: Sequence[Request], clients: int) -> None:
        self.server = server
        self.scheduler = Scheduler(server.limits, server.asynchronous)
        self.stretches: list[Stretch] = []
        self.sent = 0
        self._unsent = deque(requests)
        self._to_count = sum(each.counted for first in requests for each in turns_of(first))
        self._arriving: list[tuple[float, int, Request]] = []
        self._in_flight: deque[tuple[float, list[Request]]] = deque()
        self._now_s = 0.0  # of the scheduler, which runs ahead of the GPUs
        self._stage_free_s = [0.0] * server.stages
        self._lane_end_s = [0.0] * server.limits.lanes
        for _ in range(min(clients, len(requests))):
            self._send(self._unsent.popleft(), 0.0)

    def run(self) -> "Simulation":
        scheduler, arriving, in_flight = self.scheduler, self._arriving, self._in_flight
        lanes, depth = self.server.limits.lanes, self.server.stages + self.server.asynchronous
        turn, plain_steps, idle_steps = 0, 0, 0
        while self._to_count:
            while arriving and arriving[0][0] <= self._now_s:
                scheduler.waiting.append(heapq.heappop(arriving)[2])
            if plain_steps >= depth - 1 and turn == 0:
                self._skip()
            batch = scheduler.schedule(scheduler.lanes[turn])
            if batch.decoding or batch.prefill_tokens:
                in_flight.append((self._execute(batch, turn), batch.finished))
                idle_steps = 0
            else:
                idle_steps += 1
            plain_steps = 0 if batch.prefill_tokens or batch.finished else plain_steps + 1
            turn = (turn + 1) % lanes
            if in_flight and (len(in_flight) >= depth or idle_steps):
                self._collect()
            elif idle_steps >= lanes and not scheduler.waiting and arriving:
                self._now_s = max(self._now_s, arriving[0][0])
        return self

    def _send(self, request: Request, free_s: float) -> None:
        self.sent += 1
        request.sent_s = max(request.sent_s, free_s)
        delay_s = self.server.request_s + request.prompt * self.server.prompt_token_s
        heapq.heappush(self._arriving, (request.sent_s + delay_s, self.sent, request))

    def _execute(self, batch: Batch, turn: int) -> float:
        free_s, last_s = self._stage_free_s, self._lane_end_s[turn]
        stage_s = self.server.step_seconds(*batch[:4]) / len(free_s)
        # A request's next token needs its last one, but the chunks of a prompt follow each other.
        end_s = max(self._now_s, last_s) if batch.decoding else self._now_s
        for stage, busy_until_s in enumerate(free_s):
            end_s = free_s[stage] = max(end_s, busy_until_s) + stage_s
        self._lane_end_s[turn] = end_s
        if len(self._lane_end_s) == 1 and (batch.decoding or batch.started):
            free_s[0] = end_s  # the first stage waits for the sampled tokens
        self.stretches.append(
            Stretch(end_s - last_s, end_s, 1, batch.decoding, batch.prefill_tokens)
        )
        for request in batch.started:
            request.first_token_s = end_s
        return end_s

    def _collect(self) -> None:
        end_s, finished = self._in_flight.popleft()
        self._now_s = max(self._now_s, end_s)
        for request in finished:
            request.done_s = end_s
            self.scheduler.release(request)
            self._to_count -= request.counted
            if request.next_turn:
                self._send(request.next_turn, end_s + request.next_turn.pause_s)
            elif self._unsent:
                self._send(self._unsent.popleft(), end_s)

    def _skip(self) -> None:
        """Pass over steps of pure decoding, up to the next thing that happens."""
        scheduler, step_seconds = self.scheduler, self.server.step_seconds
        if (
            any(finished for _, finished in self._in_flight)
            or (steps := scheduler.quiet_steps()) < 2
        ):
            return
        lanes = [lane for lane in scheduler.lanes if lane.count]

        def round_s(ahead: float) -> float:
            return max([step_seconds(e.count, e.tokens / e.count + ahead, 0, 0) for e in lanes])

        gap_s = round_s((steps + 1) / 2)
        if self._arriving and not scheduler.waiting:
            until_arrival = math.floor((self._arriving[0][0] - self._now_s) / gap_s) - 1
            if until_arrival < 1:
                return
            if until_arrival < steps:
                steps, gap_s = until_arrival, round_s((until_arrival + 1) / 2)
        elapsed_s = steps * gap_s
        self._now_s += elapsed_s
        for times in (self._stage_free_s, self._lane_end_s):
            times[:] = [each + elapsed_s for each in times]
        for index, (end_s, finished) in enumerate(tuple(self._in_flight)):
            self._in_flight[index] = end_s + elapsed_s, finished
        for lane in lanes:
            scheduler.decode(lane, steps)
            self.stretches.append(Stretch(gap_s, self._stage_free_s[-1], steps, lane.count, 0))
