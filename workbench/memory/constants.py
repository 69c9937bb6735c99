"""The overhead's fitted constants. `kv-workbench refit memory` derives them from data/evidence."""

from typing import NamedTuple


class Constants(NamedTuple):
    # Bytes for each logit: a 16-bit logit, a float32 copy, and what top-k and top-p need.
    sorting_sampler_bytes: float = 38.05
    lean_sampler_bytes: float = 14.48
    input_buffers_gib: float = 0.06
    # The next two are for a card of 80 GiB or more.
    library_handles_gib: float = 0.14
    graph_profiling_gib: float = 0.11
    switched_all_reduce_gib: float = 1.88
    plain_all_reduce_gib: float = 0.03
    unified_host_gib: float = 1.62
    # Widens every range, by what it takes to hold start-ups that were left out of the fit.
    unexplained_gib: float = 0.33


SHIPPED = Constants()
# What the model lacks more often takes memory than gives it back.
UNEXPLAINED_SHARE_BELOW = 0.5
