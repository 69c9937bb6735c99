"""Timed loads, each with its run and its experiment."""

import pandas as pd

from workbench.store.reads import query

_POINTS = """
SELECT e.model, e.device, coalesce(l.name, e.name) AS experiment_name, e.created_at,
    r.variant, r.position, r.origin,
    r.enforce_eager, r.speculation, r.kv_pool_tokens, r.engine_version, r.command, r.warnings,
    r.served_model, p.*, r.variant AS variant_name
FROM speed_points p
JOIN runs r USING (experiment_id, run_id)
JOIN experiments e USING (experiment_id)
LEFT JOIN (
    SELECT DISTINCT ON (experiment_id) experiment_id, name FROM labels ORDER BY edited_at DESC
) l USING (experiment_id)
WHERE $1::VARCHAR[] IS NULL OR list_contains($1, experiment_id)
ORDER BY e.created_at DESC, experiment_id, position, start_index, repeat_index, concurrency,
    input_tokens
"""


def timed_points(experiment_ids: list[str] | None = None) -> pd.DataFrame:
    """Of these experiments or of all, the newest first."""
    return query(_POINTS, [experiment_ids])
