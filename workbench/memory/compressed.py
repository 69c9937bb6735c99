"""DeepSeek-V4's caches, and how vLLM packs their pages of many sizes into blocks.

Source: its models/deepseek_v4, and `_get_packed_kv_cache_groups` in v1/core/kv_cache_planning.py.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from workbench.catalog import Layer
from workbench.catalog.architecture import Attention

_ENTRY_BYTES = 584  # 448 values in FP8, 64 rotary ones in BF16, and their scales
_PAGE_STEP_BYTES = 576
_WINDOW_BLOCK = 64
_STATE_BLOCK = {4: 4, 128: 8}


def compressed_caches(layer: Layer, shape: Attention) -> Iterator[tuple[Layer, tuple[int, int]]]:
    """Each cache of one layer, as a layer of its own, with the tokens and bytes of its page."""
    ratio, dim = layer.compression, layer.head_dim

    def cache(
        heads: int, block: int, size: float, window: int = 0, reach: int = 0
    ) -> tuple[Layer, tuple[int, int]]:
        part = Layer(
            "sliding" if window else "latent",
            *(heads, 1, dim, dim, window),
            index_topk=reach,
            packed_bytes=math.ceil(size),
        )
        return part, (block, math.ceil(block * size / _PAGE_STEP_BYTES) * _PAGE_STEP_BYTES)

    yield cache(layer.heads, _WINDOW_BLOCK, _ENTRY_BYTES, shape.window)
    if ratio == 1:
        return
    # Work is counted by the token, and a head meets one entry for each `ratio` of them.
    heads, reach = math.ceil(layer.heads / ratio), layer.index_topk * ratio * bool(layer.index_dim)
    yield cache(heads, shape.block_size, _ENTRY_BYTES / ratio, reach=reach)
    if layer.index_dim:
        yield cache(0, shape.block_size, (layer.index_dim + 4 * (layer.index_dim // 128)) / ratio)
    # Tokens wait to be compressed as values and scores in float32. Entries of 4 overlap.
    overlap = 1 + (ratio == 4)
    for width in filter(None, (dim, layer.index_dim)):
        yield cache(0, _STATE_BLOCK[ratio], 2 * overlap * width * 4, overlap * ratio)


def group_counts(tables: Sequence[tuple[bool, Counter[int]]]) -> list[int]:
    """Into how many groups each block table's pages are dealt.

    A table is given as whether it slides, and its number of pages of each size.
    """
    repeats = [max(pages.values()) if len(set(pages.values())) == 1 else 0 for _, pages in tables]
    mixed = (count for count, (_, pages) in zip(repeats, tables, strict=True) if len(pages) > 1)
    if least := max(mixed, default=0):
        # The size that leaves the fewest empty places, and of those the largest.
        size = min(
            range(max(repeats), least - 1, -1), key=lambda n: sum(-count % n for count in repeats)
        )
        return [math.ceil(count / size) or 1 for count in repeats]
    widest = max(sum(pages) if slides else sum(pages.elements()) for slides, pages in tables)
    return [
        math.ceil(pages.total() / max(widest // next(iter(pages)), 1)) if slides else 1
        for slides, pages in tables
    ]
