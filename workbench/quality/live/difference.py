"""What differed in one turn. One prompt is too little for a verdict, so none is given."""

from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.variants import Variant
from workbench.core.words import wrote
from workbench.quality.live.record import Record, Reply


def describe(record: Record, variants: list[Variant], sampled: bool) -> list[Note]:
    baseline, found = record.replies[0], []
    for position, variant in list(enumerate(variants))[1:]:
        reply = record.replies[position]
        if not (reply.token_ids and baseline.token_ids):
            continue
        found.append(_outcome(baseline, reply, variants[0], variant))
        reading = baseline.readings.get(position)
        if reading and None in reading.kl_nats:
            broken = reading.kl_nats.count(None)
            found.append(
                notes.warning(
                    "live.broken",
                    "For {count:count token}, {variant:words} or the baseline gave probabilities "
                    "that are not numbers.",
                    variant=variant,
                    count=broken,
                )
            )
        elif reading and (sampled or reply.split_from(baseline) is not None):
            total = len(reading.flipped)
            same = total - sum(reading.flipped)
            found.append(
                notes.info(
                    "live.agreement",
                    "Given {baseline:words}'s text, it favours the same next token at {same:,} "
                    "of {total:count position}.",
                    baseline=variants[0],
                    same=same,
                    total=total,
                )
            )
    if not record.replays:
        found.append(
            notes.info(
                "live.no_replay",
                "The text is not shaded: with latent attention or this kind of cache, vLLM's "
                "replay does not read the cache, and would hide its error.",
            )
        )
    return found


def _outcome(baseline: Reply, reply: Reply, first: Variant, variant: Variant) -> Note:
    split = reply.split_from(baseline)
    if split is None:
        count = min(len(reply.token_ids), len(baseline.token_ids))
        return notes.info(
            "live.same",
            "{variant:words} wrote the same {count:count token} as {baseline:words}.",
            variant=variant,
            baseline=first,
            count=count,
        )
    ours, theirs = (_token(each, split) for each in (reply, baseline))
    return notes.info(
        "live.split",
        "At token {number:,}, {variant:words} {ours} where {baseline:words} {theirs}.",
        variant=variant,
        baseline=first,
        number=split + 1,
        ours=wrote(ours),
        theirs=wrote(theirs, ours),
    )


def _token(reply: Reply, index: int) -> str | None:
    """None for the token that ends a reply. Part of a character stands for the whole of it."""
    ends = reply.finish_reason == "stop" and index == len(reply.pieces) - 1
    return None if ends else next(filter(None, reply.pieces[index:]), "")
