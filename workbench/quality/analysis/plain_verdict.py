"""Verdicts in plain words: what happened, then the figure.

The stored reasons, with their statistics, are in `verdict`. These are made from the same notes.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from workbench.catalog.evidence_scores import FP8_CACHES, FP8_CHECKPOINTS, kl_by_format
from workbench.core.notes import Note
from workbench.core.variants import parse_variant
from workbench.core.words import capital, counted, decimals_for, name_in_words, percent, spelled
from workbench.quality.analysis.verdict import own_replies

Standing = Literal["passes", "drifts", "fails", "too_few", "close", "unjudged"]
_STANDINGS: dict[str, Standing] = {
    "verdict.within_margin": "passes",
    "verdict.degraded": "fails",
    "verdict.open": "close",
    "verdict.hopeless": "close",
    "verdict.task_fell": "close",
}
# In the singular and the plural.
_PREDICATES: dict[Standing, tuple[str, str]] = {
    "passes": ("passes", "pass"),
    "drifts": ("drifts past your margin", "drift past your margin"),
    "fails": ("fails", "fail"),
    "too_few": ("needs more prompts", "need more prompts"),
    "close": ("is too close to call", "are too close to call"),
    "unjudged": ("cannot be judged", "cannot be judged"),
}
_UNJUDGED = {
    "verdict.too_few_logprobs": "the engine returned too few of its probabilities",
    "bad_baseline.broken": "{} itself gave probabilities that are missing or not numbers",
    "bad_baseline.blank": "{} itself wrote nothing, or one symbol over and over, for most prompts",
    "bad_baseline.noisy": (
        "{} differs from itself by more than is allowed. More prompts will not help: widen the "
        "margins, or use batch-invariant kernels"
    ),
}


@dataclass(frozen=True)
class Subject:
    """A variant as a sentence calls it: "the FP8 cache passes", but "FP8 weights pass"."""

    words: str
    plural: bool = False
    # A label is the user's own, and is left as it was typed.
    is_label: bool = False
    # The published figures that its drift can be set beside.
    published_format: str | None = field(default=None, compare=False)

    @classmethod
    def named(cls, name: str) -> "Subject":
        words = name_in_words(name)
        if words == name:
            return cls(name, is_label=True)
        kind = words.partition(" (")[0]
        plural = " weights" in kind
        if kind.startswith("Checkpoint"):
            return cls(f"the c{words[1:]}")
        variant = parse_variant(name.partition(" (")[0])
        like = FP8_CHECKPOINTS if variant.weights == "fp8" else None
        if variant.kv_quantized:
            like = FP8_CACHES if variant.kv == "fp8" and not like else None
        article = "the " * (kind.endswith(" cache") and not plural)
        return cls(article + words, plural, published_format=like)

    def __str__(self) -> str:
        return self.words

    @property
    def opening(self) -> str:
        return (
            capital(self.words)
            if self.words.startswith("the ") and not self.is_label
            else self.words
        )

    @property
    def whose(self) -> str:
        return "their" if self.plural else "its"

    def it(self, verb: str) -> str:
        return f"they {verb}" if self.plural else f"it {verb}s"

    def stands(self, standing: Standing) -> str:
        return _PREDICATES[standing][self.plural]


def standing_of(why: Note) -> Standing:
    """A variant fails where output or tasks were lost. A margin alone is the user's own line."""
    if _clauses(why, "too_few_prompts"):
        return "too_few"
    standing = _STANDINGS.get(why.key, "unjudged")
    only_margins = _clauses(why) and _clauses(why) == _clauses(why, "margin_check")
    return "drifts" if standing == "fails" and only_margins else standing


def lacks_only_tokens(why: Note) -> bool:
    """No clear flip was seen, and all that is open is how many more tokens might show."""
    doubts = [each for each in _clauses(why) if each.code != "tasks_open"]
    unseen = (_values(each).get("value") == 0 and _topic(each) == "clear_flips" for each in doubts)
    return standing_of(why) == "close" and all(unseen)


def too_few(whys: list[Note], noun: str = "prompt") -> str:
    """For verdicts on the same prompts. It asks for enough to settle all of them."""
    count = _values(_clauses(whys[0], "too_few_prompts")[0])
    more = max(_values(why)["more"] or count["least"] - count["prompts"] for why in whys)
    subject = f"{noun} is" if count["prompts"] == 1 else f"{noun}s are"
    return (
        f"{capital(spelled(count['prompts']))} {subject} too few to judge. Add about "
        f"{spelled(more)} more."
    )


def plain_verdict(why: Note, who: Subject, baseline: Subject, agreement: float | None) -> str:
    """`agreement` is the share of positions at which both pick the same next token."""
    standing = standing_of(why)
    lead = f"{who.opening} {who.stands(standing)}"
    if why.key == "verdict.unearned":
        return f"{lead}, because {'. Also, '.join(map(str, _clauses(why)))}."
    if standing == "unjudged":
        return f"{lead}, because {_UNJUDGED[why.key].format(baseline)}."
    same = ""
    if agreement is not None and not _clauses(why, "broken_logprobs"):
        same = f"the same next token as {baseline} {percent(agreement)} of the time"
    if standing in ("fails", "drifts"):
        # A bound and an estimate of KL are one cause.
        causes = {_topic(each): _damage(each, who, baseline) for each in reversed(_clauses(why))}
        # The replay's agreement would only confuse, where it is decoding that failed.
        decoded = any(each.code == "astray" or _values(each).get("sent") for each in _clauses(why))
        rest = f" {capital(who.it('pick'))} {same}." if same and not decoded else ""
        if standing == "drifts" and "kl" in causes:
            kl = _values(next(each for each in _clauses(why) if _topic(each) == "kl"))
            where = "" if kl["sent"] is None else f" {own_replies(kl['sent'], who.whose)}"
            # By name, as "they" would now be the published ones.
            rest = rest and f" {who.opening} {'pick' if who.plural else 'picks'} {same}."
            also = f" {capital(causes['clear_flips'])}." if "clear_flips" in causes else ""
            return f"{lead}{where} ({_against_margin(kl)}).{_yardstick(who)}{rest}{also}"
        return f"{lead}: {'; '.join(reversed(causes.values()))}.{rest}"
    text = f"{lead}: {who.it('pick')} {same}." if same else f"{lead}."
    if standing == "too_few" and same:
        text = f"So far, {who} {'pick' if who.plural else 'picks'} {same}."
    for collapse in _clauses(why, "collapsed"):
        text += f" {capital(_damage(collapse, who, baseline))}, which may be chance."
    flips = [each for each in _clauses(why, "margin_check") if _topic(each) == "clear_flips"]
    for check in [c for c in flips if _values(c)["value"] > _values(c)["margin"]][:1]:
        text += f" {capital(_damage(check, who, baseline))}."
    for task in _clauses(why, "task_fell"):
        text += f" But {_damage(task, who, baseline)}, which is a larger fall than is allowed."
    for note in _clauses(why, "answered") + _clauses(why, "unanswered"):
        text += f" {capital(note.text)}."
    if why.key == "verdict.task_fell":
        text += " It may be chance, so add more prompts of that kind."
    elif standing == "close" and (more := _values(why).get("more")):
        text += f" Add about {spelled(more)} more prompt{'s' * (more > 1)} to settle it."
    elif standing == "close":
        text += " More prompts are unlikely to settle it, so test the tasks that you care about."
    return text


def _against_margin(check: dict[str, Any]) -> str:
    value, margin = check["value"], check["margin"]
    # With as many figures as it takes to tell the two apart.
    figures = next((n for n in range(2, 6) if float(f"{value:.{n}g}") != margin), 6)
    least = "at least " * (check["measure"] == "kl_bound")
    return f"{least}{value:,.{decimals_for(value, figures, least=0)}f} against {margin:g}"


def _yardstick(who: Subject) -> str:
    if not who.published_format:
        return ""
    figures = [row.mean_kl_nats for row in kl_by_format()[who.published_format]]
    return (
        f" Most published {who.published_format} lie between {min(figures):.3f} and "
        f"{max(figures):.3f}."
    )


def _damage(clause: Note, who: Subject, baseline: Subject) -> str:
    v = _values(clause)
    whose = who.whose
    where = "" if v.get("sent") is None else f"{own_replies(v['sent'], whose)}, "
    match _topic(clause):
        case "kl":
            return f"{where}{whose} predictions drift past your margin ({_against_margin(v)})"
        case "clear_flips":
            doubt = ", though that may be chance" * (v["relation"] == "straddles")
            return (
                f"{where}{who.it('change')} a clear choice of token {percent(v['value'], 1)} of "
                f"the time, where {v['margin'] * 100:g}% is allowed{doubt}"
            )
        case "collapsed":
            return (
                f"{v['count']:,} of {counted(v['outputs'], 'output')} broke down "
                f"({', '.join(v['kinds'])}) where those of {baseline} did not"
            )
        case "broken_logprobs":
            return (
                f"{who.it('return')} probabilities that are missing or not numbers for "
                f"{v['broken']:,} of {v['of']}"
            )
        case "astray":
            return clause.text.replace("the baseline", str(baseline))
    return (
        f"{who.it('get')} {v['after']:,} of {v['prompts']:,} right in {task_words(v['task'])}, "
        f"where {baseline} got {v['before']:,}"
    )


def task_words(task: str) -> str:
    own = {"tool_call": "tool calling", "needle": "the needle test", "answer": "the answer check"}
    return own.get(task, task)


def _topic(clause: Note) -> str:
    if clause.code == "margin_check":
        return "clear_flips" if _values(clause)["measure"] == "clear_flips" else "kl"
    return f"task {_values(clause)['task']}" if clause.code == "task_fell" else clause.code


def _clauses(why: Note, code: str | None = None) -> list[Note]:
    return [each for each in _values(why).get("clauses", ()) if code in (None, each.code)]


def _values(note: Note) -> dict[str, Any]:
    return note.values
