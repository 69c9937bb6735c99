"""Every stored verdict, with the scope in which it was reached."""

from workbench.core.rows import VerdictRow, rows_of
from workbench.store.reads import query

_VERDICTS = """
SELECT e.model, e.variants[1] AS baseline, r.variant, r.verdict, r.origin, experiment_id,
    r.engine_version, r.served_model, r.backend, e.device, r.replay_only, r.enforce_eager,
    context_tokens, reply_tokens
FROM runs r JOIN experiments e USING (experiment_id)
LEFT JOIN (
    SELECT run_id, max(context_tokens) AS context_tokens, max(position) + 1 AS reply_tokens
    FROM tokens GROUP BY run_id
) USING (run_id)
WHERE r.position > 0 AND r.verdict IS NOT NULL
ORDER BY r.origin = 'measured' DESC, r.created_at DESC
"""


def stored_verdicts() -> list[VerdictRow]:
    """Measured ones first, and then the newest."""
    return rows_of(VerdictRow, query(_VERDICTS))
