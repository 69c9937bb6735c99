"""How divergence grows along the output, and with the depth of the context."""

import numpy as np
import pandas as pd

from workbench.quality.analysis.intervals import mean_interval


def survival(outputs: pd.DataFrame) -> pd.DataFrame:
    """The share of prompts still identical to the baseline after each token (Kaplan and Meier).

    An output that never splits is censored at its end, and is not counted as a split there.
    """
    split = outputs["first_divergence"].astype(float).to_numpy()
    diverged = ~np.isnan(split)
    seen = np.where(diverged, split + 1, outputs["token_ids"].map(len)).astype(int)
    at_risk = np.bincount(seen)[::-1].cumsum()[::-1]
    splits = np.bincount(seen[diverged], minlength=len(at_risk))
    return pd.DataFrame(
        {"tokens": np.arange(len(at_risk)), "identical_share": np.cumprod(1 - splits / at_risk)}
    )


def kl_by_depth(tokens: pd.DataFrame, prompts: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Mean KL in bins of context length that each double the one before."""
    doubling = np.log2(tokens["context_tokens"].astype(float).clip(lower=1)).astype(int)
    clustered = tokens[["kl_nats", "context_tokens"]].assign(
        cluster=tokens["prompt_index"].map(prompts.set_index("prompt_index")["cluster"])
    )
    rows = []
    for _, part in clustered.groupby(doubling):
        by_cluster = part.groupby("cluster")["kl_nats"]
        value, low, high = mean_interval(by_cluster.sum(), by_cluster.count(), confidence)
        rows.append((part["context_tokens"].mean(), len(part), value, max(low, 0), high))
    return pd.DataFrame(rows, columns=["context_tokens", "tokens", "kl_nats", "low", "high"])


def needle_grid(outputs: pd.DataFrame, prompts: pd.DataFrame) -> pd.DataFrame:
    """The share of needle prompts answered, with depths as rows and lengths as columns."""
    found = prompts.dropna(subset="needle_depth").merge(outputs, on="prompt_index")
    return found.astype({"correct": float}).pivot_table(
        "correct", index="needle_depth", columns="needle_context_tokens"
    )
