"""What differed in one turn. One prompt is too little for a verdict, so none is given."""

import math

from workbench.core import notes
from workbench.core.notes import Note
from workbench.core.variants import Variant
from workbench.core.words import percent, wrote
from workbench.quality.analysis.margins import Margins
from workbench.quality.live.record import Record, Reply

_NEAR_TIE_RATIO = math.exp(Margins().near_tie_nats)
# Up to ten times the usual margin, one token's odds are alike enough for the draw to decide.
_ALIKE_NATS = 10 * Margins().kl_nats
_CAUSES = {
    "near_tie": "That was a near tie: {baseline:words} itself gives the two {odds}, so any "
    "rounding can tip it.",
    "baseline_noise": "Reading the same text in one pass, {baseline:words} prefers the other token "
    "too, so the split is its own noise.",
    "decoding": "Reading the same text in one pass, it prefers {baseline:words}'s token. "
    "Rounding does that now and then; if it is frequent, run a comparison to test its decoding.",
    "changed": "That is a real change: {baseline:words} gives the two {odds}.",
    "sampling": "That comes from sampling: their odds are much alike there, and the draw fell "
    "between them.",
    "sampled_apart": "Both were sampling, but their odds differ widely there too.",
    "sampled": "Both were sampling, so that may be chance.",
}


def describe(record: Record, variants: list[Variant], sampled: bool) -> list[Note]:
    found = []
    for position, reply in list(enumerate(record.replies))[1:]:
        if reply.token_ids and record.replies[0].token_ids:
            found += _about(record, position, variants, sampled)
    if not record.replays:
        found.append(
            notes.info(
                "live.no_replay",
                "The text is not shaded: with latent attention or this kind of cache, vLLM's "
                "replay does not read the cache, and would hide its error.",
            )
        )
    return found


def _about(record: Record, position: int, variants: list[Variant], sampled: bool) -> list[Note]:
    baseline, reply = record.replies[0], record.replies[position]
    split, reading = reply.split_from(baseline), baseline.readings.get(position)
    found = [_outcome(baseline, reply, variants[0], variants[position])]
    if reading and None in reading.kl_nats:
        broken = notes.warning(
            "live.broken",
            "For {count:count token}, {variant:words} or the baseline gave probabilities that are "
            "not numbers.",
            variant=variants[position],
            count=reading.kl_nats.count(None),
        )
        return [*found, broken]
    if split is None:
        return found
    tokens = reply.token_ids[split], baseline.token_ids[split]
    odds = [_share(record, 0, token_id, split) for token_id in tokens]
    if (
        cause := _sampled_cause(record, position, split)
        if sampled
        else _cause(record, position, split)
    ):
        words = " and ".join("almost nothing" if not share else percent(share) for share in odds)
        found.append(
            notes.info(f"live.cause.{cause}", _CAUSES[cause], baseline=variants[0], odds=words)
        )
    if reading:
        # A greedy split is a disagreement, even where the replays happen to agree.
        differ = {
            at for at, flip in enumerate(reading.flipped) if flip or (at == split and not sampled)
        }
        found.append(
            notes.info(
                "live.agreement",
                "On {baseline:words}'s text, both variants favour the same next token at "
                "{same:,} of {total:count position}.",
                baseline=variants[0],
                same=len(reading.flipped) - len(differ),
                total=len(reading.flipped),
            )
        )
    return found


def _cause(record: Record, position: int, split: int) -> str | None:
    """Why two greedy replies parted, by their replays. None where there are none."""
    if not {0, position} <= record.replies[0].readings.keys():
        return None
    tokens = [record.replies[at].token_ids[split] for at in (position, 0)]
    ours, theirs = (_share(record, 0, token_id, split) for token_id in tokens)
    if 0 < max(ours, theirs) <= _NEAR_TIE_RATIO * min(ours, theirs):
        return "near_tie"
    if ours > theirs:
        return "baseline_noise"
    ours, theirs = (_share(record, position, token_id, split) for token_id in tokens)
    return "decoding" if theirs > _NEAR_TIE_RATIO * ours else "changed"


def _sampled_cause(record: Record, position: int, split: int) -> str:
    reading = record.replies[0].readings.get(position)
    if reading is None:
        return "sampled"
    return "sampling" if (reading.kl_nats[split] or 0) <= _ALIKE_NATS else "sampled_apart"


def _share(record: Record, reader: int, token_id: int, split: int) -> float:
    """A variant's probability of a token after the baseline's text. 0 where it is not listed."""
    baseline = record.replies[0]
    if (reading := baseline.readings.get(reader)) is None:
        return 0
    listed = dict(zip(reading.top_ids[split], reading.top_shares[split], strict=True))
    listed[baseline.token_ids[split]] = reading.shares[split]
    return listed.get(token_id) or 0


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
