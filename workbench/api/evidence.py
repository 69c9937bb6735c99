"""What the store knows that bears on a decision."""

import warnings

from workbench.api.stored_startups import stored_rows
from workbench.core.errors import WorkbenchError
from workbench.core.paths import has_store
from workbench.decision.evidence import Evidence

__all__ = ["Evidence", "evidence_if_readable", "stored_evidence"]


def stored_evidence() -> Evidence:
    if not has_store():
        return Evidence()
    from workbench.api.measurements import stored_points
    from workbench.store.verdicts import stored_verdicts

    return Evidence(stored_points(), stored_verdicts(), stored_rows())


def evidence_if_readable() -> Evidence:
    """A prediction needs no store, so one that is busy or damaged does not stop it."""
    try:
        return stored_evidence()
    except WorkbenchError as problem:
        warnings.warn(f"Stored results were not checked. {problem}", stacklevel=3)
        return Evidence()
