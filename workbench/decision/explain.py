"""The reasons for a decision, and what is still unmeasured."""

from workbench.core import notes
from workbench.core.flags import VllmFlags, option
from workbench.core.notes import Note
from workbench.core.words import listed, per_second, roughly
from workbench.decision.choose import Decision
from workbench.decision.evaluation import Evaluation
from workbench.decision.evidence import Evidence, verdict_words
from workbench.decision.fleet import BINDING_WORDS, routing_notes
from workbench.decision.headline import name_of, nearest_miss
from workbench.decision.question import CAPS
from workbench.decision.tuning import added_flags, servable
from workbench.memory.settings import resolve
from workbench.performance.predict import speed_advice
from workbench.performance.predict.ranges import thin_evidence


def reasons(decision: Decision, evidence: Evidence, viewed: Evaluation | None) -> list[Note]:
    """About the option in view, and then why others are missing."""
    found, asked = [], decision.rivals[0].asked
    if failed := evidence.failed_start(command=viewed.setup if viewed else None, given=asked):
        found.append(failed)
    found += about_option(decision, viewed) if viewed else []
    return [
        *found,
        *_within_doubt(decision),
        *_as_many_gpus(decision),
        *_reported(decision, viewed),
        *_ranking(decision),
        *_left_out(decision),
    ]


def about_option(decision: Decision, viewed: Evaluation) -> list[Note]:
    about = _about_fleet if decision.question.goal.is_fleet else _about_server
    found = [*about(decision, viewed), *_about_command(viewed)]
    if viewed.quality and not viewed.is_baseline:
        verdict = verdict_words(viewed.quality)
        found.append(notes.info("choice_quality", "Its quality was {verdict}.", verdict=verdict))
    found += (notes.info("published", "{text}", text=text) for text in viewed.published.sentences)
    faults = (each.note for each in viewed.known_faults)
    return [*faults, *found, *viewed.served.roofline.plan.traps]


def _about_server(decision: Decision, viewed: Evaluation) -> list[Note]:
    fleet, speed = viewed.served, viewed.served.speed
    at_once = (
        max(round(speed.running_requests), 1) if fleet.load.request_rate else fleet.load.concurrency
    )
    found = [
        notes.info(
            "choice_holds",
            "Its cache holds {capacity_requests:,.1f} {unit}s of {total_len:,} tokens, and the "
            "load has {concurrency:,} (predicted).",
            capacity_requests=speed.capacity_requests,
            total_len=fleet.load.total_len,
            concurrency=at_once,
            unit="request" if fleet.load.request_rate else fleet.load.unit,
        ),
        *speed_advice.load_advice(fleet.roofline, fleet.load, speed),
    ]
    plain, cache = decision.rivals[:2] if len(decision.rivals) > 1 else (viewed, viewed)
    if cache.steps == 1 and cache.variant.kv_quantized and not (plain.obstacle or cache.obstacle):
        found += speed_advice.capacity_advice(plain.served.speed, cache.served.speed, fleet.load)
    return found + [
        notes.info(
            "extra_flags",
            "To make room, the pair with {pair} also needs {flags}.",
            pair=name_of(each),
            flags=" ".join(each.extra_flags.to_args(each.setup.version)),
        )
        for each in decision.rivals
        if each.extra_flags and each is not viewed
    ]


def _about_fleet(decision: Decision, viewed: Evaluation) -> list[Note]:
    fleet, speed, question = viewed.served, viewed.served.speed, decision.question
    smaller = "a higher rate" if question.goal.fleet_gpus else "fewer GPUs"
    found = [
        notes.info(
            "fleet_layout",
            "Run {replicas:count replica} of {gpus:count GPU}. {each} gets {rate}, and falls "
            "behind at {most}.{why}",
            replicas=fleet.replicas,
            gpus=fleet.setup.flags.gpu_count,
            each="Each" if fleet.replicas > 1 else "It",
            rate=per_second(fleet.share.request_rate or 0),
            most=f"{speed.max_request_rate:,.3g}"
            if speed.max_request_rate < 100
            else roughly(speed.max_request_rate),
            why=f" What rules out {smaller} is {BINDING_WORDS[viewed.limit]}."
            * (viewed.limit != "none"),
        )
    ]
    found += routing_notes(fleet)
    assert viewed.asked
    for name in CAPS.get(viewed.limit, ()):
        if (value := getattr(viewed.asked.flags, name)) and name not in question.searched_flags:
            found.append(
                notes.warning(
                    "fleet_capped",
                    "Your {flag} {value} holds each replica back. Raise it, or leave it out to "
                    "have it chosen, and fewer GPUs may do.",
                    flag=option(name),
                    value=value,
                )
            )
    own, served = viewed.asked.flags.given(), viewed.setup.flags.given()
    if replaced := {
        n: own[n] for n in question.searched_flags if n in own and own[n] != served.get(n)
    }:
        found.append(
            notes.info(
                "fleet_replaces",
                "The command does not keep your {flags}, as the fleet does better without.",
                flags=" ".join(VllmFlags(**replaced).to_args()),
            )
        )
    ttft, tpot = speed.ranges["p95_ttft_ms"], speed.ranges["p95_tpot_ms"]
    if ttft[1] > (question.goal.ttft_ms or 0) or tpot[1] > (question.goal.tpot_ms or 0):
        found.append(
            notes.warning(
                "fleet_may_miss",
                "A real run may miss a target: its p95 is likely to be {ttft_ms[0]:,.0f} to "
                "{ttft_ms[1]:,.0f} ms for the first token, and {tpot_ms[0]:,.1f} to "
                "{tpot_ms[1]:,.1f} ms for each one after. Time one replica before you commit to "
                "the fleet.",
                ttft_ms=ttft,
                tpot_ms=tpot,
            )
        )
    advice = speed_advice.load_advice(fleet.roofline, fleet.share, speed)
    return found + [note for note in advice if note.code != "load_waits"]


def _about_command(viewed: Evaluation) -> list[Note]:
    """What it changes beside the precision."""
    asked, served, plan = viewed.asked, viewed.setup, viewed.served.roofline.plan
    assert asked
    added, found = added_flags(asked, served), []
    if added.get("max_num_seqs", 0) > (usual := resolve(asked).max_num_seqs):
        found.append(
            notes.info(
                "batch_raised",
                "The command raises --max-num-seqs to {max_num_seqs}, as vLLM's default of {usual} "
                "requests at once would need more GPUs.",
                max_num_seqs=added.pop("max_num_seqs"),
                usual=usual,
            )
        )
    if added:
        flags = " ".join(VllmFlags(**added).to_args(served.version))
        template = "The command adds {flags}, to make room at no cost in quality."
        found.append(notes.info("tuned_flags", template, flags=flags))
    if "language_model_only" in added:
        found.append(
            notes.warning("text_only", "With this command the server takes no images or video.")
        )
    if served.flags.attention_backend != asked.flags.attention_backend:
        found.append(
            notes.info(
                "backend_pinned",
                "The command pins the {backend} backend, on which its quality was tested. vLLM "
                "would choose another.",
                backend=served.flags.attention_backend,
            )
        )
    if servable(asked) is not asked:
        template = "The command leaves speculation out, as the model has no MTP layers."
        found.append(notes.info("command_without_speculation", template))
    limit = notes.info(
        "longest_request",
        "The server rejects any request of more than {tokens:,} tokens (--max-model-len). The "
        "load's mean is {total_len:,}.",
        tokens=plan.max_model_len,
        total_len=viewed.served.load.total_len,
    )
    return [*found, limit]


def _within_doubt(decision: Decision) -> list[Note]:
    """A table may show a better figure than the chosen one's, so say why it was passed over."""
    if not ((chosen := decision.chosen) and (own := decision.gain(chosen))):
        return []
    better = [
        name_of(each)
        for each in decision.rivals
        if not each.ruled_out and each.steps > chosen.steps
        if (gain := decision.gain(each))
        and own.ratio * 1.005 < gain.ratio
        and gain.low <= own.ratio
    ]
    template = (
        "The gain from {pairs:and} is within the doubt of such figures, so it is not advised."
    )
    return [notes.info("gain_within_doubt", template, pairs=tuple(better))] if better else []


def _as_many_gpus(decision: Decision) -> list[Note]:
    """A table may show a faster fleet of the same size, so say why it was passed over."""
    chosen, goal = decision.chosen, decision.question.goal
    if not chosen or not goal.is_fleet or goal.fleet_gpus:
        return []
    alike = tuple(
        each.name
        for each in decision.options[1:]
        if (each.gpu, each.gpus) == (chosen.gpu, chosen.gpus)
    )
    template = (
        "The fleet is as large with {pairs:and}. Of equals, the one that risks the least quality "
        "is advised, even if another is faster."
    )
    return [notes.info("fleet_tie", template, pairs=alike)] if alike else []


def _reported(decision: Decision, viewed: Evaluation | None) -> list[Note]:
    """Unconfirmed faults of the other pairs on this GPU, each of which loses a close call."""
    pairs: dict[Note, list[str]] = {}
    for each in decision.on_gpu(viewed.gpu) if viewed else ():
        for found in each.known_faults:
            if (
                viewed
                and found.warns
                and not each.ruled_out
                and found.fault.fault_id not in viewed.reports
            ):
                pairs.setdefault(found.note, []).append(each.name)
    template = "A report counts against {pairs:and} in a close call. {report}"
    return [
        notes.warning("pair_is_reported", template, pairs=tuple(names), report=note)
        for note, names in pairs.items()
    ]


def _ranking(decision: Decision) -> list[Note]:
    options = decision.options
    unpriced = tuple(dict.fromkeys(each.gpu for each in options if each.gpu_per_hour is None))
    if len({each.gpu for each in options}) < 2 or not unpriced or decision.question.goal.fleet_gpus:
        return []
    if options[0].gpu_per_hour is None:
        template = (
            "Without prices, options are ranked by their number of GPUs, which favours large cards."
        )
        return [notes.info("fleet_ranked.by_count", template)]
    template = "Options on {gpus:and} have no price, so they come last."
    return [notes.info("fleet_ranked.unpriced", template, gpus=unpriced)]


def _left_out(decision: Decision) -> list[Note]:
    alike: dict[tuple[str, Note], list[Evaluation]] = {}
    for each in decision.evaluations:
        if each.ruled_out:
            alike.setdefault((each.gpu, each.ruled_out), []).append(each)
    if not decision.chosen and len({why for _, why in alike}) == 1 and not nearest_miss(decision):
        return []  # the headline gives the one reason
    several_gpus = len(decision.question.setups) > 1
    make = notes.info if several_gpus else notes.warning
    return [
        make(
            "pair_is_out",
            "{opening} {pairs} out: {why}.",
            opening=f"On the {gpu}, the" if several_gpus else "The",
            pairs=(
                f"pair with {name_of(pairs[0])} ({pairs[0].name}) is"
                if len(pairs) == 1
                else f"pairs {listed(each.name for each in pairs)} are"
            ),
            why=why,
        )
        for (gpu, why), pairs in alike.items()
    ]


def unmeasured(viewed: Evaluation) -> list[str]:
    """What would settle this option."""
    gaps = []
    if not (viewed.is_baseline or viewed.passed):
        gaps.append(
            f"The quality of {name_of(viewed)}. Compare {viewed.variant} with {viewed.baseline} on "
            "your prompts, on the Run page or with kv-workbench run."
        )
    elif not viewed.is_baseline and (quality := viewed.quality):
        gaps += map(str, (*viewed.quality_gaps, *quality.assumed))
        if quality.origin == "emulated":
            gaps.append("Its quality on vLLM's own kernels: the verdict comes from emulated FP8.")
    gaps += viewed.timed.caveats
    if viewed.timed.origin == "predicted":
        thin = speed_advice.wide_ranges(thin_evidence(viewed.served.roofline))
        speed = "Speed under this load. Measure it on the Run page or with kv-workbench bench."
        gaps.append(f"{speed} {thin}" if thin else speed)
    return [*gaps, "Cache capacity is predicted here. A start-up log checks it on the Memory page."]
