"""How two distributions differ at each position of one text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.scores import Scores, common_prefix_length

# Float32 logprobs do not resolve a smaller remainder.
_SMALLEST_REST = 1e-6


def kl_lower_bound(baseline: Scores, other: Scores) -> NDArray[np.float32]:
    """KL over the tokens that both top-k lists hold, with all the others merged into one.

    Merging outcomes can only lower KL. The text's own token counts too, since its logprob is
    known even outside a list; without it, two lists with nothing in common would give zero.
    """
    same = baseline.top_ids[:, :, None] == other.top_ids[:, None, :]
    own_known = ~np.isnan(baseline.logprobs + other.logprobs)
    is_own = baseline.top_ids == np.array(baseline.token_ids)[:, None]
    known = np.column_stack([same.any(2) & ~(is_own & own_known[:, None]), own_known])
    matched = np.take_along_axis(other.top_logprobs, same.argmax(2), axis=1)
    log_p = np.where(known, np.column_stack([baseline.top_logprobs, baseline.logprobs]), 0.0)
    log_q = np.where(known, np.column_stack([matched, other.logprobs]), 0.0)
    p, q = (np.exp(logs.astype(np.float64)) * known for logs in (log_p, log_q))
    rest_p, rest_q = (np.maximum(1 - shares.sum(1), _SMALLEST_REST) for shares in (p, q))
    total = (p * (log_p - log_q)).sum(1) + rest_p * np.log(rest_p / rest_q)
    bound: NDArray[np.float32] = np.maximum(total, 0).astype(np.float32)
    return bound


def first_divergence(baseline_ids: list[int], other_ids: list[int]) -> int | None:
    return None if baseline_ids == other_ids else common_prefix_length(baseline_ids, other_ids)


def decoded_overlap(baseline: Scores, own: Scores) -> Scores:
    """A free-running text as a replay of the baseline's, for as long as their contexts agree.

    That includes the position where they split, and nothing after it.
    """
    if not own.token_ids:
        return Scores.unscored(baseline.token_ids[:1], baseline.top_ids.shape[1])
    count = common_prefix_length(baseline.token_ids, own.token_ids) + 1
    count = min(count, len(baseline.token_ids), len(own.token_ids))
    token_ids, overlap = baseline.token_ids[:count], own.first(count)
    listed = overlap.top_ids == np.array(token_ids)[:, None]
    logprobs = np.where(listed.any(1), (overlap.top_logprobs * listed).sum(1), np.nan)
    return Scores(token_ids, logprobs.astype(np.float32), overlap.top_ids, overlap.top_logprobs)


def token_columns(baseline: Scores, replayed: Scores) -> dict[str, Any]:
    """The comparison of one text, as columns of the `tokens` table."""
    baseline = baseline.first(len(replayed.token_ids))
    kl_nats = kl_lower_bound(baseline, replayed) if replayed.kl_nats is None else replayed.kl_nats
    return {
        "position": np.arange(len(replayed.token_ids)),
        "token_id": np.array(replayed.token_ids),
        "kl_nats": np.where(baseline.broken | replayed.broken, np.nan, kl_nats),
        "flipped": (baseline.top_ids[:, 0] != replayed.top_ids[:, 0]) | replayed.broken,
        "baseline_margin_nats": baseline.top_logprobs[:, 0] - baseline.top_logprobs[:, 1],
        "baseline_logprob_nats": baseline.logprobs,
        "logprob_nats": replayed.logprobs,
        "top_ids": list(replayed.top_ids),
        "top_logprobs_nats": list(replayed.top_logprobs),
    }
