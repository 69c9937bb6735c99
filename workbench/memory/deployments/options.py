"""A server's words as vLLM's settings: each one known and cited, or named as unknown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.core import flag_values, unplanned
from workbench.core.errors import InputError
from workbench.core.flags import FLAGS
from workbench.memory.deployments.placed import UNKNOWN, Text, Word, as_variable
from workbench.memory.deployments.scope import Scope
from workbench.memory.logs.serve_command import VARIABLES, ServeCommand, read_words, setting_of

MAX_COMMAND_CHARACTERS = 50_000
# What a template leaves for envsubst, Helm or the cluster to fill in.
_LEFT_TO_FILL = re.compile(r"\$[{(]?([A-Z_][A-Z\d_]*)\b|\$\{(\w+)|\{\{ *[.\w]")


@dataclass(frozen=True)
class Option:
    words: Sequence[Word]  # the flag, and all up to the next
    setting: str | None  # the field of `VllmFlags` that it sets

    @property
    def own(self) -> Sequence[Word]:
        """Without the words that only follow it, such as the model."""
        reader = FLAGS[self.setting]["read"] if self.setting else None
        if reader is flag_values.layers:
            return self.words
        if reader is flag_values.switch:
            stated = [word.value.lower() for word in self.words[1:2]] in (["true"], ["false"])
            return self.words[: 1 + stated]
        return self.words[: 1 if "=" in self.words[0].value else 2]


@dataclass(frozen=True)
class Reading:
    command: ServeCommand
    places: dict[str, str]  # the line or file that gave each flag, and the `model`
    unset: dict[str, str]  # what each unknown flag, or the `model`, depends on
    more_flags: tuple[str, ...]  # the unknown things that may stand for further flags


def options_in(words: Sequence[Word]) -> list[Option]:
    starts = [n for n, word in enumerate(words) if unplanned.is_option(word.value)]
    return [
        Option(words[start:end], setting_of(words[start].value.replace(UNKNOWN, "")))
        for start, end in zip(starts, [*starts[1:], len(words)], strict=False)
    ]


def read_options(words: Sequence[Word], scope: Scope) -> Reading:
    if sum(len(word.text) + 1 for word in words) > MAX_COMMAND_CHARACTERS:
        raise InputError(f"its command passes the limit of {MAX_COMMAND_CHARACTERS:,} characters")
    options = options_in(words)
    loose = list(words[: len(words) - sum(len(option.words) for option in options)])
    known: list[Option] = []
    places, unset, environment, more_flags = {}, {}, {}, []
    for variable, setting in VARIABLES.items():
        if variable in scope.exported and (text := scope.text(variable)):
            if text.cause:
                unset[setting] = text.cause
            else:
                environment[variable], places[setting] = text.value, text.where
    for option in options:
        name, setting = option.words[0].value.partition("=")[0], option.setting or ""
        cause = next(filter(None, (_cause(word.text) for word in option.own)), None)
        if setting and cause:
            unset[setting] = cause
            loose += option.words[len(option.own) :]
        elif cause and UNKNOWN in name:
            more_flags.append(cause)
        else:
            known.append(option)
            places[setting] = option.own[-1].text.where
            if "." not in name:
                unset.pop(setting, None)
    kept = [*loose, *(word for each in known if each.setting not in unset for word in each.words)]
    environment = {
        name: value for name, value in environment.items() if VARIABLES[name] not in unset
    }
    command = read_words([word.text.spelled for word in kept], environment)
    for word in kept:
        named = word.text[len("--model=") :] if word.value.startswith("--model=") else word.text
        if command.model == named.spelled:
            places["model"] = named.where
            unset |= {"model": cause} if (cause := _cause(named)) else {}
    causes = {as_variable(word.text.cause): word.text.cause for word in kept}
    more_flags += [causes.get(each) or each for each in command.unexpanded]
    given = [*(["model"] if "model" not in unset else []), *command.flags.given()]
    return Reading(
        replace(command, model=None) if "model" in unset else command,
        {name: places[name] for name in given if places.get(name)},
        unset,
        tuple(dict.fromkeys(more_flags)),
    )


def _cause(text: Text) -> str | None:
    if text.cause or not (found := _LEFT_TO_FILL.search(text.value)):
        return text.cause
    return found[1] or found[2] or f"the placeholder on {text.where}"
