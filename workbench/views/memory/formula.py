"""The arithmetic of a plan, with this model's numbers in it."""

from collections import Counter

from workbench.core.dtypes import KV_DTYPES
from workbench.memory.layers import CacheLayer, cache_layers, token_bytes
from workbench.memory.plan import Plan
from workbench.memory.setup import GIB

_WINDOW_WORDS = {"sliding": "window", "chunked": "chunk"}


def formula_lines(plan: Plan) -> list[str]:
    tokens, caches = plan.max_model_len, cache_layers(plan.setup)
    alike = Counter(_term(cache, tokens) for cache in caches)
    held = sum(cache.bytes_at(tokens) for cache in caches)
    across = " across its pipeline stages" if plan.settings.pp > 1 else " on each GPU"
    lines = [f"One request of {tokens:,} tokens{across}"]
    for (kind, product, size), count in alike.items():
        lines.append(f"  {count} {kind} layers × {product} = {count * size:,} bytes")
    lines.append(f"  in all {held / GIB:,.2f} GiB, which is {held / 1e9:,.2f} GB")
    return [*lines, "", *_budget(plan), "", *_blocks(plan)]


def _term(cache: CacheLayer, tokens: int) -> tuple[str, str, int]:
    size, layer = cache.bytes_at(tokens), cache.layer
    if cache.kind == "state":
        return "recurrent", f"{cache.state_bytes:,} bytes of state, whatever the length", size
    kept = min(tokens, cache.window or tokens)
    length = f"{kept:,} tokens" + (f" (the {_WINDOW_WORDS[cache.kind]})" if kept < tokens else "")
    row = KV_DTYPES[cache.kv_dtype]
    value_bytes = row.value_bytes
    if row.scale_bytes or row.latent_row_bytes or layer.index_dim:
        each = token_bytes(layer, cache.kv_heads, cache.kv_dtype)
        width = f"{each:,} bytes ({cache.kv_dtype}, with scales and any index)"
    elif cache.kind == "latent":
        width = f"{layer.head_dim} latent values × {value_bytes} bytes"
    else:
        width = f"{cache.kv_heads} KV heads × {layer.head_dim} × 2 (K and V) × {value_bytes} bytes"
    return cache.kind, f"{length} × {width}", size


def _budget(plan: Plan) -> list[str]:
    budget, flags = plan.budget, plan.setup.flags
    if flags.kv_cache_memory_bytes or flags.num_gpu_blocks_override:
        return ["The pool", f"  fixed by a flag at {plan.kv_pool_gib:.2f} GiB"]
    terms = budget.overhead
    spare = budget.requested_gib - budget.weights_gib - budget.overhead_gib - budget.pool.gib
    taken = {
        "weights": budget.weights_gib,
        f"activation peak, set by the {terms.peak_cause} step": terms.activations.gib,
        "non-torch memory": terms.non_torch.gib,
        "CUDA graphs": terms.graphs.gib * terms.graphs_in_budget,
        "correction from your logs": budget.shift_gib,
        "CUDA itself, and what the extensible cache leaves free": spare,
    }
    share = f"the card's {budget.total_gib:.2f} × utilization {plan.settings.utilization}"
    return [
        "The pool, in GiB",
        f"  {budget.requested_gib:7.2f}  {share}",
        *(f"  {-gib:+7.2f}  {name}" for name, gib in taken.items() if abs(gib) >= 0.005),
        f"= {budget.pool.gib:7.2f}  (from {budget.pool.gib - budget.pool.below:.2f} "
        f"to {budget.pool.gib + budget.pool.above:.2f})",
    ]


def _blocks(plan: Plan) -> list[str]:
    layout, tokens = plan.layout, plan.max_model_len
    tables = Counter(group.table for group in layout.groups)
    shares = " + ".join(
        f"{count} × {layout.group_blocks(table, tokens):,} ({table.kind})"
        for table, count in tables.items()
    )
    needed = layout.request_blocks(tokens)
    padding = f", with {layout.padding_layers} padding layers" if layout.padding_layers else ""
    return [
        f"Blocks of {layout.block_size:,} tokens{padding}",
        f"  pool ÷ {plan.block_bytes:,} bytes a block = {plan.num_blocks:,} blocks",
        f"  a request takes groups × blocks: {shares} = {needed:,}",
        f"  {plan.num_blocks:,} ÷ {needed:,} = {plan.max_concurrency:,.2f} requests",
    ]
