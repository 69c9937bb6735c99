"""What each head puts in the cache, against the limits of a variant's FP8 format."""

from collections import defaultdict

import pandas as pd
import torch
from torch import Tensor

from workbench.engines.torch.rounding import format_of
from workbench.engines.torch.scales import CacheRounding, RangeWatcher


class RangeCounter(RangeWatcher):
    def __init__(self, rounding: CacheRounding) -> None:
        super().__init__()
        self._rounding = rounding
        # By layer and part: for each head, the elements seen, saturated and underflowed.
        self._counts: dict[tuple[int, str], Tensor] = defaultdict(lambda: torch.zeros(1))

    def note(self, where: tuple[int, str], magnitudes: Tensor) -> None:
        if where[1] == "q":
            return
        super().note(where, magnitudes)
        variant = self._rounding.variant
        stored = format_of(variant.kv_dtype)
        scaled = magnitudes.cpu() / self._rounding.scale(*where, len(magnitudes))[:, None]
        lost = (scaled > 0) & (stored.read_back(scaled, 1.0, variant.rounding) == 0)
        tallies = torch.stack([scaled >= 0, scaled > stored.largest, lost]).sum(-1)
        self._counts[where] = self._counts[where] + tallies.double()

    def table(self) -> pd.DataFrame:
        """Rows of `cache_ranges`."""
        frames = []
        for (layer, part), (seen, saturated, underflowed) in self._counts.items():
            columns = {
                "layer": layer,
                "head": range(len(seen)),
                "part": {"k": "keys", "v": "values"}[part],
                "largest_magnitude": self.largest[layer, part].tolist(),
                "scale": self._rounding.scale(layer, part, len(seen)).tolist(),
                "saturated_share": (saturated / seen).tolist(),
                "underflow_share": (underflowed / seen).tolist(),
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)
