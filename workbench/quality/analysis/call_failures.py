"""Where tool calls fail: by the length of the context, and one by one."""

import numpy as np
import pandas as pd

_SHORTEST_BAND_TOKENS = 1024


def scored_calls(outputs: pd.DataFrame, prompts: pd.DataFrame) -> pd.DataFrame:
    """The outputs that had to call a tool, with their prompts' columns. Shortest context first."""
    asked = prompts.loc[prompts["task"] == "tool_call", ["prompt_index", "prompt_tokens"]]
    rows = outputs[outputs["correct"].notna()].merge(asked, on="prompt_index")
    rows["failed"] = ~rows["correct"].astype(bool)
    return rows.sort_values(["prompt_tokens", "prompt_index"], kind="stable")


def failures_by_depth(calls: pd.DataFrame) -> pd.DataFrame:
    """`failed` of `calls`, for each run, in bands of context that each double the one before."""
    tokens = calls["prompt_tokens"].astype(float).clip(lower=_SHORTEST_BAND_TOKENS)
    up_to = (2 ** np.ceil(np.log2(tokens))).astype(int).rename("up_to_tokens")
    return calls.groupby([up_to, "run_id"])["failed"].agg(failed="sum", calls="size").reset_index()
