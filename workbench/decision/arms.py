"""An experiment's runs as the arms of a question, each with the verdict that counts for it."""

from collections.abc import Iterable

from workbench.core.model_id import ModelId, checkpoint_that_ran
from workbench.core.rows import RunRow, VerdictRow
from workbench.core.variants import parse_variant
from workbench.decision.verdicts import WORST_FIRST, Quality, quality_of_run


def checkpoint_name(model: str, run: RunRow | VerdictRow) -> str:
    return checkpoint_that_ran(parse_variant(run["variant"]).model or model, run["served_model"])


def verdict_that_counts(own: Quality | None, elsewhere: list[Quality]) -> Quality | None:
    """Another experiment on the same pair fills in for a missing verdict, or overrules a pass."""
    found = [own, *(each for each in elsewhere if each.verdict == "degraded")] if own else elsewhere
    return min(found, key=lambda each: WORST_FIRST.index(each.verdict), default=None)


def same_pair(
    name: str, model: str, baseline: RunRow, run: RunRow, others: Iterable[VerdictRow]
) -> list[Quality]:
    """The verdicts on this run's variant against its baseline, with its checkpoint and kernels."""
    checkpoint = ModelId.parse(checkpoint_name(model, run))
    pair = parse_variant(baseline["variant"]), parse_variant(run["variant"])
    return [
        quality_of_run(
            name, row["verdict"], row, row["context_tokens"], row["device"], row.get("reply_tokens")
        )
        for row in others
        if (parse_variant(row["baseline"]), parse_variant(row["variant"])) == pair
        and checkpoint.same_checkpoint(ModelId.parse(checkpoint_name(row["model"], row)))
        and (row["origin"] == "emulated" or _same_kernels(row, run))
    ]


def _same_kernels(row: VerdictRow, run: RunRow) -> bool:
    backends = {row["backend"], run["backend"]} - {None}
    return row["engine_version"] == run["engine_version"] and len(backends) < 2
