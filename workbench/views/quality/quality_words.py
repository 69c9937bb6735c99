"""What a comparison found, for someone who has never heard of KL."""

from workbench.core.words import counted, spelled, with_code, wrote
from workbench.quality.analysis.margins import Margins
from workbench.quality.analysis.plain_verdict import (
    Subject,
    lacks_only_tokens,
    plain_verdict,
    standing_of,
    task_words,
    too_few,
)
from workbench.quality.analysis.results import Assessment

_STANDING_WORDS = {
    "passes": "passes",
    "drifts": "past your margin",
    "fails": "fails",
    "too_few": "too few prompts",
    "close": "too close to call",
    "unjudged": "cannot be judged",
}


def headline(assessments: list[Assessment]) -> str:
    """Every verdict in one sentence."""
    clauses = (f"{subject(each)} {_predicate(each)}" for each in assessments[1:])
    against = Subject.named(assessments[0].name)
    return _in_place_of_verdicts(assessments) or f"Against {against}, {'; '.join(clauses)}."


def _in_place_of_verdicts(assessments: list[Assessment]) -> str:
    """What to say where no variant has a verdict. Empty where one has."""
    baseline, others = Subject.named(assessments[0].name), assessments[1:]
    if not others:
        return f"Only the baseline, {baseline}, has run, so nothing is compared yet."
    waiting = [each for each in others if standing_of(each.verdict.why) == "too_few"]
    if len(waiting) == len(others) and not _is_one_prompt(waiting[0]):
        return _too_few(waiting)
    if len(others) == 1 and _is_one_prompt(others[0]):
        return _difference(others[0], baseline)
    return ""


def explanation(each: Assessment, baseline: Assessment) -> str:
    """What happened to one variant. `each.verdict.reason` has the statistics."""
    who, against, figures = subject(each), Subject.named(baseline.name), each.figures
    if lacks_only_tokens(each.verdict.why):
        return (
            f"{who.opening} {who.stands('close')}: no clear difference was seen, but "
            f"{figures.tokens:,} tokens are too few. Allow longer replies, or add prompts."
        )
    if not _is_one_prompt(each):
        agreement = figures.agreement.value if figures.tokens else None
        return plain_verdict(each.verdict.why, who, against, agreement)
    same = round(figures.agreement.value * figures.tokens)
    broke = " Its output broke down." * bool(figures.new_collapses)
    return (
        f"{_difference(each, against)} Given the same text so far, the two pick the same next "
        f"token {same:,} of {counted(figures.tokens, 'time')}.{broke}"
    )


def grounds(each: Assessment, baseline: Assessment) -> str:
    """`explanation` without the verdict, for where the headline has given that."""
    who, text = subject(each), explanation(each, baseline)
    verdict = f"{who.opening} {who.stands(standing_of(each.verdict.why))}"
    for joint in (": ", ", because "):
        if text.startswith(verdict + joint):
            return f"{who.opening}: {text.removeprefix(verdict + joint)}"
    if text.startswith(f"{verdict} ("):
        figures, _, rest = text.removeprefix(f"{verdict} (").partition(")")
        return f"{who.opening}: the drift is {figures}{rest}"
    return text


def findings(assessments: list[Assessment]) -> list[str]:
    """With no headline: a paragraph for each variant, then what limits the verdicts."""
    lead = _in_place_of_verdicts(assessments)
    told = [
        explanation(each, assessments[0]).removeprefix(lead).strip() for each in assessments[1:]
    ]
    return [*filter(None, [lead]), *told, *caveats(assessments)]


def drift_meaning(assessments: list[Assessment], margins: Margins) -> list[str]:
    """For a headline that speaks of drift, where no figures stand beside it."""
    if all(standing_of(each.verdict.why) != "drifts" for each in assessments[1:]):
        return []
    return [
        f"Drift (mean KL) is how far the odds of each next token move from those of "
        f"{Subject.named(assessments[0].name)}. Your margin, {margins.kl_nats:g}, is the most that "
        "you accept."
    ]


def caveats(assessments: list[Assessment]) -> list[str]:
    """Only those that could change the decision. What limits a pass is moot after a failure."""
    baseline, found = Subject.named(assessments[0].name), []
    waiting = [each for each in assessments[1:] if standing_of(each.verdict.why) == "too_few"]
    if waiting and _too_few(waiting) != headline(assessments):
        found.append(_too_few(waiting))
    if waiting and waiting[0].figures.outputs > waiting[0].figures.prompts:
        found.append("Repeats, samples and turns of one prompt count as one.")
    passing = [each for each in assessments[1:] if each.verdict.name == "within_margin"]
    for task in (task for each in passing for task in each.figures.tasks):
        name = f"The score for {task_words(task.task)}"
        if task.status == "uninformative":
            wrong = "most of it" if task.baseline_right else "it"
            also = "also get" if baseline.plural else "also gets"
            found.append(f"{name} says nothing here, because {baseline} {also} {wrong} wrong.")
        elif task.status == "undecided":
            few = f"{spelled(task.prompts)} prompt{' is' if task.prompts == 1 else 's are'} too few"
            found.append(f"{name} could still be worse: {few} to rule that out.")
    if any(each.run["origin"] == "emulated" for each in passing):
        found.append("This was emulated. A real kernel can do worse, so confirm a pass on vLLM.")
    elif assessments[0].run["origin"] == "emulated":
        found.append("This was emulated, and not measured on vLLM.")
    return list(dict.fromkeys(found))


def subject(each: Assessment) -> Subject:
    who = Subject.named(each.name)
    return Subject(f"the repeat of {who}") if each.is_control and each.run["position"] else who


def title(each: Assessment) -> str:
    """For a table or a list: `FP8 cache (bf16/fp8)`."""
    control = each.label.removeprefix(each.name).strip(" ()")
    return ", ".join(filter(None, [with_code(each.name), control]))


def verdict_words(each: Assessment) -> str:
    """For a table's cell."""
    standing = standing_of(each.verdict.why)
    if each.is_control and standing != "unjudged":
        return "noise floor"
    return _STANDING_WORDS[standing]


def _is_one_prompt(each: Assessment) -> bool:
    """One that showed no damage. It is described, and not judged."""
    return each.splits is not None and standing_of(each.verdict.why) == "too_few"


def _too_few(waiting: list[Assessment]) -> str:
    noun = "held-out prompt" if waiting[0].held_out else "prompt"
    return too_few([each.verdict.why for each in waiting], noun)


def _predicate(each: Assessment) -> str:
    if not _is_one_prompt(each):
        return subject(each).stands(standing_of(each.verdict.why))
    if not each.splits:
        return "wrote the same text"
    if each.figures.outputs == 1:
        return f"first differed at token {each.splits[0].number:,}"
    return f"wrote other text in {len(each.splits):,} of {each.figures.outputs:,} outputs"


def _difference(each: Assessment, baseline: Subject) -> str:
    who = subject(each)
    if not each.splits:
        return f"{who.opening} wrote the same text as {baseline}."
    if each.figures.outputs > 1:
        return f"Against {baseline}, {who} {_predicate(each)}."
    number, ours, theirs = each.splits[0]
    return f"At token {number:,}, {who} {wrote(ours)} where {baseline} {wrote(theirs, ours)}."
