"""What each head puts in the cache, against the limits of a variant's format."""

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

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        variant = self._rounding.variant
        for part, heads in (("k", key), ("v", value)):
            self.note((layer, part), heads.float().abs().flatten(1))
            stored = format_of(variant.kv_dtype, part)
            # Vectors stay whole, as most formats scale or rotate each by itself.
            scale = self._rounding.scale(layer, part, len(heads))
            scaled = heads.float().cpu() / scale[:, None, None]
            lost = (scaled != 0) & (stored.read_back(scaled, 1.0, variant.rounding) == 0)
            sizes = scaled.abs()
            tallies = torch.stack([sizes >= 0, sizes > stored.largest, lost]).sum((-2, -1))
            self._counts[layer, part] = self._counts[layer, part] + tallies.double()
        return query, key, value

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
