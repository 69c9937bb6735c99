"""Why a run can earn no pass, however good its figures are.

Each note's text is a clause that can follow "because".
"""

import pandas as pd

from workbench.core import notes
from workbench.core.dtypes import KvDtype, find_dtype, is_plain
from workbench.core.notes import Note
from workbench.core.rows import RunRow

REPLAY_ONLY = notes.warning(
    "replay_only",
    "it was stored before decoding was checked: only the replay was judged, and not the text "
    "that the server wrote. Run it again",
)


def not_in_force(run: RunRow, baseline: RunRow, outputs: pd.DataFrame) -> list[Note]:
    """The signs that a run did not have the precision that it was declared with."""
    declared, reported = find_dtype(run["kv_dtype"]), find_dtype(run["resolved_kv_dtype"])
    if declared and reported and not declared.plain and _format(declared) != _format(reported):
        return [
            notes.warning(
                "not_in_force.reported",
                "{declared} was not in force: the server reports a {reported} cache. Start it "
                "with --kv-cache-dtype {flag}",
                declared=declared.short.upper(),
                reported=reported.short.upper(),
                flag=declared.name,
            )
        ]
    other_cache = run["kv_dtype"] != baseline["kv_dtype"]
    theirs = baseline["resolved_kv_dtype"]
    if other_cache and not is_plain(theirs) and theirs == run["resolved_kv_dtype"]:
        return [
            notes.warning(
                "not_in_force.baseline",
                "the baseline's server reports the same {reported} cache, so the cache was not "
                "compared with anything. Check how both were started",
                reported=str(theirs).upper(),
            )
        ]
    # A running server says nothing of its weights.
    unconfirmed = []
    if not run["settings_verified"] and run["weights_dtype"] != baseline["weights_dtype"]:
        unconfirmed.append(run["weights_dtype"])
    if other_cache and not (reported and theirs and reported.short != theirs):
        unconfirmed.append(run["kv_dtype"])
    same = int(outputs["same_logprobs"].astype("boolean").sum())
    # Batches can move the last bits of some replies, but a change of precision moves those of all.
    if not any(unconfirmed) or same * 2 <= len(outputs):
        return []
    return [
        notes.warning(
            "not_in_force.same_logprobs",
            "{declared} was not in force, or the baseline has it too: the logprobs of {same:,} "
            "of {outputs:count output} equal the baseline's to the last bit. Check the two "
            "addresses, and how each server was started",
            declared=str(next(filter(None, unconfirmed))).upper(),
            same=same,
            outputs=len(outputs),
        )
    ]


def _format(dtype: KvDtype) -> object:
    """vLLM may rewrite fp8 to another layout of the same numbers, such as fp8_ds_mla."""
    rewritten = dtype.encoding in ("e4m3", "nvfp4") and not dtype.scale_bytes
    return dtype.encoding if rewritten else dtype.name
