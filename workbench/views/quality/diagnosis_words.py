"""What a diagnosis found and advises, without its statistics."""

from workbench.quality.analysis.recipe import findings
from workbench.quality.analysis.results import Assessment, Results
from workbench.views.quality.quality_tables import best_held_out
from workbench.views.quality.quality_words import subject

# One part is named as the cause when it does this many times the other's harm.
_DOMINANT = 2


def advice(results: Results, assessments: list[Assessment]) -> list[str]:
    """What to do, and then the cause. Empty for a plain comparison."""
    trials, ranges = results.cache_trials, results.cache_ranges
    if trials is None or ranges is None:
        return []
    recipe = trials.loc[trials["chosen"], "variant"].iloc[0]
    if all(each.run["variant"] != recipe for each in assessments):
        lead = f"The trials chose {recipe}, but the test that confirms it did not finish."
    else:
        best = best_held_out(assessments[1:])
        lead = {
            "within_margin": f"Use {subject(best)}. It passed on prompts that did not choose it.",
            "degraded": f"Keep a 16-bit cache: even the best setting, {subject(best)}, fails.",
            "inconclusive": f"The best setting so far is {subject(best)}, but it is not confirmed.",
        }[best.verdict.name]
    kl = trials.set_index("label")["mean_kl_nats"]
    keys, values = kl["keys only"], kl["values only"]
    cause = "Rounding the keys and rounding the values do similar harm."
    if max(keys, values) > _DOMINANT * min(keys, values):
        cause = (
            f"Most of the error comes from rounding the {'keys' if keys > values else 'values'}."
        )
    found = {note.code: note for note in findings(trials, ranges)}
    scales = "helps" if found["cache_scales"].key == "cache_scales.help" else "does not help"
    layers = found["cache_skip"].values["effect"]
    return [
        lead,
        f"{cause} Calibrating the scales {scales}, and keeping the most sensitive layers in 16 "
        f"bits {layers}.",
    ]
