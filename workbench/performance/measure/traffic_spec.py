"""A load as a speed experiment's request holds it. A trace stays in the home folder, by its id."""

import math
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field

from workbench.core.checked import Checked, declared
from workbench.core.errors import InputError
from workbench.core.load import Load
from workbench.core.trace import MAX_TRACE_REQUESTS

# A load at a rate goes on for this long, or for this many conversations' pauses if that is longer.
_PACED_S = 60
_PACED_LIFETIMES = 3


class TrafficSpec(Checked):
    """The fields of `Load`, but for its concurrency, which is swept."""

    input_len: int
    output_len: int
    request_rate: float | None = declared(Load, "request_rate")
    length_cv: float = 0
    random_range_ratio: float = 0
    prefix_share: float = 0
    turns: int = 1
    turn_len: int = 0
    think_s: float = 0
    shared_len: int = 0
    burstiness: float = 1
    num_prompts: int | None = None
    input_lens: tuple[int, ...] = ()
    trace_id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None

    @classmethod
    def of(cls, load: Load) -> Self:
        from workbench.store.traces import keep_trace

        fields = {name: getattr(load, name) for name in cls.model_fields if name != "trace_id"}
        # JSON has no infinity, and arrivals are as even from here on.
        fields["burstiness"] = min(load.burstiness, 1e6)
        return cls.checked(**fields, trace_id=load.recorded and keep_trace(load.recorded))

    def load(self, concurrency: int | None, each_client: int) -> Load:
        """With an end: by default, after `each_client` conversations from every client."""
        load = Load(**self.model_dump(exclude={"trace_id"}), **self._rest(concurrency))
        if load.recorded or load.num_prompts:
            requests = load.num_prompts
        elif rate := load.request_rate:
            span_s = max(_PACED_S, _PACED_LIFETIMES * (load.turns - 1) * load.think_s)
            requests = load.turns * max(math.ceil(rate * span_s / load.turns), each_client)
        else:
            requests = load.turns * load.concurrency * each_client
        if (requests or 0) > MAX_TRACE_REQUESTS:
            raise InputError(
                f"That load has {requests:,} requests, and the limit is {MAX_TRACE_REQUESTS:,}. "
                "Give fewer with --num-prompts."
            )
        return replace(load, num_prompts=requests)

    def _rest(self, concurrency: int | None) -> dict[str, Any]:
        if not self.trace_id:
            return {"concurrency": concurrency}
        from workbench.store.traces import kept_trace

        trace = kept_trace(self.trace_id)
        return {"concurrency": concurrency, "trace": trace.name, "recorded": trace}
