"""Files with one setting a line: units of systemd, Quadlet and supervisord, and Dockerfiles."""

import re
from collections.abc import Iterator

from workbench.memory.deployments import launches, nodes
from workbench.memory.deployments.containers import named, words_of
from workbench.memory.deployments.placed import Text, Word
from workbench.memory.deployments.scope import File, Scope
from workbench.memory.deployments.server import Server

IS_UNIT = re.compile(r"(?m)^\[(Service|Container|program:[^\]\n]*)\][ \t]*$")
IS_DOCKERFILE = re.compile(r"(?:[ \t]*(?:#.*|ARG .*)?\n)*+FROM +\S")
# A comment line within a continued line is skipped, in both kinds of file.
_VALUE = r"((?:\\[ \t]*\n(?:[ \t]*[#;].*\n)*|.)*+)"


def _lines(file: File, key: str) -> Iterator[tuple[str, Text]]:
    for found in re.finditer(rf"(?m)^[ \t]{{0,20}}{key}{_VALUE}", file.text.value):
        value = file.text[found.start(2) : found.end(2)]
        yield found[1], value.replaced(r"(?<=\n)[ \t]*[#;].*\n", "")


def unit_servers(file: File) -> Iterator[Server]:
    sections: list[tuple[str, list[tuple[str, Text]]]] = [("", [])]
    for key, value in _lines(file, r"(\[|\w+(?= *=)) *=? *"):
        if key == "[":
            sections.append((value.value.strip("] \t"), []))
        else:
            sections[-1][1].append((key, value))
    for title, settings in sections:
        scope, commands = _environment(file, settings), list[Text]()
        for key, value in settings:
            if key in ("ExecStart", "Exec", "command"):
                # An empty one clears those before it.
                commands = (
                    [*commands, value.replaced(r"^[-+!:]+", "") if key == "ExecStart" else value]
                    if value
                    else []
                )
        for command in commands:
            words = _filled(launches.split(command), scope)
            found = (
                launches.in_container([], words, scope.child())
                if scope.image
                else launches.in_command(words, scope.child())
            )
            yield from named(found, title.partition(":")[2] or None)


def _environment(file: File, settings: list[tuple[str, Text]]) -> Scope:
    scope = Scope(file)
    for key, value in settings:
        if key.lower() == "environment":
            pairs = value.replaced(r",\s*(?=\w+=)", " ") if key.islower() else value
            for word in launches.split(pairs):
                scope.export_pair(word.text)
        elif key == "Image":
            scope.image = value.value.strip()
        elif key in ("WorkingDirectory", "directory"):
            scope.folder = value.value.strip()
    # A file's variables override the unit's own, wherever it is named.
    for path in (value.stripped() for key, value in settings if key == "EnvironmentFile"):
        known = scope.unread
        scope.export_file(path.replaced("^-", ""), scope)
        for name in list(scope.exported) if scope.unread != known else ():
            scope.export(name, Text.unknown(f"{name}, which {scope.unread[-1]} may set"))
    return scope


def _filled(words: list[Word], scope: Scope) -> list[Word]:
    """`${A}` is one word, and `$A` by itself is as many as its value has."""

    def value_of(name: str | None, reference: Text) -> Text:
        known = scope.text(name) if name else None
        value = (
            Text.unknown(name or f"the specifier on {reference.where}") if known is None else known
        )
        scope.file.spend(len(value))
        return (reference[1:] if reference.value in ("$$", "%%") else value).standing_at(reference)

    filled = []
    for word in words:
        if re.fullmatch(r"\$\w+", word.value):
            filled += launches.split(value_of(word.value[1:], word.text))
            continue
        text = word.text.replaced(
            r"\$\$|%%|\$\{(\w+)\}|%\(ENV_(\w+)\)s|%[a-zA-Z]\b",
            lambda found, old=word.text: value_of(
                found[1] or found[2], old[found.start() : found.end()]
            ),  # type: ignore[misc]
        )
        filled.append(Word(text, word.span))
    return filled


def dockerfile_servers(file: File) -> list[Server]:
    scope, parts = Scope(file), dict[str, Text]()
    for key, value in _lines(file, r"(FROM|ENV|ARG|ENTRYPOINT|CMD) +"):
        if key == "FROM":
            image = next((each for each in value.tokens() if each.value[0] != "-"), Text())
            scope, parts = scope.container(Text() if "$" in image.value else image), {}
        elif key in ("ENV", "ARG"):
            words = _filled(launches.split(value), scope)
            if words[1:] and "=" not in words[0].value:
                words = [
                    Word(
                        words[0].text
                        + Text.of("=", "")
                        + Text.joined((w.text for w in words[1:]), " ")
                    )
                ]
            for word in words:
                scope.export_pair(word.text)
        else:
            parts[key] = value
    entrypoint, command = (_exec_form(parts.get(key), scope) for key in ("ENTRYPOINT", "CMD"))
    return launches.in_container(entrypoint, command, scope)


def _exec_form(value: Text | None, scope: Scope) -> list[Word]:
    if not (value and value.span):
        return []
    if not value.value.startswith("["):
        return [Word(Text.of("sh", "")), Word(Text.of("-c", "")), Word(value)]
    start, end = value.span
    text = scope.file.text.value
    [listed] = nodes.documents(" " * start + text[start:end].replace("\\\n", " \n"))[:1]
    return words_of(listed, scope, lambda text: text)
