"""How vLLM lays caches out in pages, groups and blocks.

Source: its v1/core/kv_cache_planning.py (kv_cache_utils.py before 0.35) and platforms/interface.py.
"""

import bisect
import functools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from workbench.catalog.architecture import DELTA_NET, KIMI_DELTA
from workbench.core import releases
from workbench.core.dtypes import KV_DTYPES
from workbench.memory.compressed import group_counts
from workbench.memory.layers import CacheLayer, cache_layers, stage_layers, token_bytes
from workbench.memory.settings import Settings, resolve
from workbench.memory.setup import Setup

_KERNEL_BLOCK = 16
_LATENT_HYBRID_BLOCK = 128


class Table(NamedTuple):
    """What the layers of one group must agree on, since they share a block table."""

    kind: str  # full, sliding, chunked or state
    block_size: int
    window: int = 0


class Page(NamedTuple):
    """One layer's storage for one block."""

    cache: CacheLayer
    table: Table
    size_bytes: int


class Group(NamedTuple):
    table: Table
    pages: tuple[Page, ...]


@dataclass(frozen=True)
class Layout:
    groups: tuple[Group, ...]
    block_size: int
    stage_block_bytes: tuple[int, ...]  # what one block costs on each pipeline stage
    padding_layers: int
    state_blocks: int | None  # for each request and group; None where every block keeps a state
    tokens_in_flight: int
    unequal_pages: bool
    # The bytes of a page that does not divide the largest, and of the largest.
    undivided_pages: tuple[int, int] | None

    def group_blocks(self, table: Table, tokens: int) -> int:
        """The most blocks of one group that a request of this length holds at once."""
        if table.kind == "state" and self.state_blocks:
            return self.state_blocks
        if table.kind == "sliding":
            held = min(table.window - 1 + self.tokens_in_flight, tokens)
            return _divide_up(held, table.block_size) + 1
        if table.kind == "chunked":
            tokens = min(table.window + self.tokens_in_flight, tokens)
        return _divide_up(tokens, table.block_size)

    def request_blocks(self, tokens: int) -> int:
        return sum(self.group_blocks(group.table, tokens) for group in self.groups)

    def longest_request(self, blocks: int, limit: int) -> int:
        """The longest request, up to `limit` tokens, that this many blocks hold."""
        return bisect.bisect_right(range(1, limit + 1), blocks, key=self.request_blocks)


def cache_bytes_needed(setup: Setup, requests: int, tokens: int) -> int:
    """The `--kv-cache-memory-bytes` that holds this many requests of this length at once."""
    layout = cache_layout(setup)
    # vLLM keeps one block back.
    return (requests * layout.request_blocks(tokens) + 1) * max(layout.stage_block_bytes)


@functools.lru_cache(maxsize=256)
def cache_layout(setup: Setup) -> Layout:
    settings, caches = resolve(setup), cache_layers(setup)
    block_size, shared_page = _block_size(setup, settings, caches)
    pages = [_page(setup, cache, block_size, shared_page) for cache in caches]
    unequal, undivided = False, None
    if len({page.table for page in pages}) == 1:
        groups, padding = [Group(pages[0].table, tuple(pages))], 0
    elif setup.model.has_compressed_attention:
        groups, padding = _packed_groups(pages), 0
    else:
        *smaller, largest = sorted({page.size_bytes for page in pages})
        unequal = bool(smaller)
        undivided = next(((size, largest) for size in smaller if largest % size), None)
        groups, padding = _groups(setup, _equalized(pages))
    return Layout(
        groups=tuple(groups),
        block_size=block_size,
        stage_block_bytes=_stage_block_bytes(groups, len(setup.model.layers), settings.pp),
        padding_layers=padding,
        state_blocks=None if _keeps_every_state(setup) else _state_blocks(setup, settings),
        tokens_in_flight=settings.tokens_in_flight,
        unequal_pages=unequal,
        undivided_pages=undivided,
    )


def _block_size(
    setup: Setup, settings: Settings, caches: tuple[CacheLayer, ...]
) -> tuple[int, int]:
    """Tokens in a block, and the page that states and skipped windows are padded to, or 0."""
    block = setup.model.architecture.attention.block_size or settings.block_size
    state_bytes = max(cache.state_bytes for cache in caches)
    first = next((cache for cache in caches if cache.bytes_per_token), None)
    if first is None:
        return max(block, setup.model.architecture.state.chunk), state_bytes
    per_token = token_bytes(first.layer, first.kv_heads, settings.kv_dtype)
    if state_bytes:
        step = max(block, _LATENT_HYBRID_BLOCK if first.kind == "latent" else _KERNEL_BLOCK)
        if _keeps_every_state(setup):
            step = math.lcm(step, setup.model.architecture.state.chunk or 1)
        block = max(block, step * _divide_up(state_bytes, step * per_token))
    in_windows = KV_DTYPES[settings.kv_dtype].in_layer(sliding=True)
    widest = settings.dtype if setup.flags.kv_cache_dtype_skip_layers else in_windows
    widest_per_token = token_bytes(first.layer, first.kv_heads, widest)
    if widest_per_token > per_token and setup.version >= releases.SKIPPED_PAGE_ALIGNMENT:
        block *= _divide_up(widest_per_token * _KERNEL_BLOCK, block * per_token)
        return block, block * per_token
    return block, block * per_token if state_bytes else 0


def _page(setup: Setup, cache: CacheLayer, block_size: int, shared_page: int) -> Page:
    if cache.kind == "state":
        return Page(cache, Table("state", block_size), shared_page)
    as_full = setup.flags.disable_hybrid_kv_cache_manager or (
        cache.kind == "chunked" and setup.version < releases.CHUNKED_GROUPS
    )
    if cache.page:
        tokens, size = cache.page
        table = Table("full", tokens) if cache.grows else Table("sliding", tokens, cache.window)
        return Page(cache, table, size)
    if cache.grows or as_full:
        return Page(cache, Table("full", block_size), block_size * cache.bytes_per_token)
    if cache.kind == "sliding" and shared_page:
        steps = max(1, shared_page // cache.bytes_per_token // _KERNEL_BLOCK)
        block_size = steps * _KERNEL_BLOCK
    size = max(block_size * cache.bytes_per_token, shared_page)
    return Page(cache, Table(cache.kind, block_size, cache.window), size)


def _equalized(pages: list[Page]) -> list[Page]:
    """Groups draw on one pool, so a smaller page takes more tokens, or failing that, padding."""
    largest = max(page.size_bytes for page in pages)
    equal = []
    for cache, table, size in pages:
        if size < largest and largest % size == 0 and table.kind != "state":
            table = table._replace(block_size=table.block_size * largest // size)
        equal.append(Page(cache, table, largest))
    return equal


def _groups(setup: Setup, pages: list[Page]) -> tuple[list[Group], int]:
    """Groups of equal size, and the number of empty layer slots in them."""
    kinds: dict[Table, list[Page]] = defaultdict(list)
    for page in pages:
        kinds[page.table].append(page)
    size, most = min(map(len, kinds.values())), max(map(len, kinds.values()))
    reach = 1.5 if setup.version >= releases.WIDE_GROUPS else 1.25
    if setup.version >= releases.UNEQUAL_PAGES and most < size * reach:
        size = most
    groups = []
    for table, members in kinds.items():
        count = _divide_up(len(members), size)
        groups += [Group(table, tuple(members[start::count])) for start in range(count)]
    return groups, len(groups) * max(len(group.pages) for group in groups) - len(pages)


def _packed_groups(pages: list[Page]) -> list[Group]:
    """Pages keep their own sizes, and each group gets a like share of every size."""
    tables: dict[Table, dict[int, list[Page]]] = defaultdict(lambda: defaultdict(list))
    for page in pages:
        tables[page.table][page.size_bytes].append(page)
    counts = group_counts(
        [
            (table.kind == "sliding", Counter({size: len(each) for size, each in sizes.items()}))
            for table, sizes in tables.items()
        ]
    )
    return [
        Group(table, tuple(page for each in sizes.values() for page in each[start::count]))
        for (table, sizes), count in zip(tables.items(), counts, strict=True)
        for start in range(count)
    ]


def _stage_block_bytes(groups: list[Group], num_layers: int, stages: int) -> tuple[int, ...]:
    """A block must hold the stage's largest group. Draft layers sit on the last stage."""
    return tuple(
        max(
            sum(p.size_bytes for p in group.pages if min(p.cache.index, num_layers - 1) in layers)
            for group in groups
        )
        for layers in stage_layers(num_layers, stages)
    )


def _keeps_every_state(setup: Setup) -> bool:
    """Prefix caching once kept a Mamba layer's state at the end of every block."""
    shape = setup.model.architecture
    mamba = shape.state.dim > 0 and not {DELTA_NET, KIMI_DELTA} & set(shape.mixers)
    settings = resolve(setup)
    old = setup.version < releases.LAST_STATES_ONLY
    return mamba and old and settings.prefix_caching and not settings.speculative_tokens


def _state_blocks(setup: Setup, settings: Settings) -> int:
    shape = setup.model.architecture
    checkpoints = DELTA_NET in shape.mixers or shape.state.chunk > 0
    for_prefixes = 1 + (checkpoints and setup.version >= releases.STATE_CHECKPOINTS)
    for_drafts = settings.speculative_tokens * (setup.version >= releases.HYBRID_PREFIX_CACHING)
    return 1 + for_drafts + for_prefixes * settings.prefix_caching


def _divide_up(amount: int, step: int) -> int:
    return -(-amount // step)
