"""Which commands start vLLM: directly, in a container, or behind any other program."""

import io
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from workbench.core import notes, unplanned
from workbench.core.errors import InputError
from workbench.memory.deployments import arguments, nodes, shell
from workbench.memory.deployments.options import MAX_COMMAND_CHARACTERS
from workbench.memory.deployments.placed import UNKNOWN, Text, Word
from workbench.memory.deployments.scope import STEP, Scope, file_name
from workbench.memory.deployments.server import Server, count

MAX_SERVERS = 200
NAMES_VLLM = re.compile(
    r"""vllm\S{0,40}\s+(?:\\\s+)?serve\b|vllm[./]entrypoints[./]|/vllm[\w-]{0,40}[:@\s]"""
)
_VLLM = re.compile(r"vllm(\.exe|\.entrypoints\.cli\.main|(@|==).*)?|\$\{\w*vllm\w*\}", re.I)
_API_SERVER = re.compile(r"(\S*/)?vllm[./]entrypoints[./](openai[./])?api_server(\.py)?")
_BEFORE_A_MODULE = re.compile(r"|-\w?[mu]|python[\d.]*(\.exe)?|\$\{\w+\}")
_SHELL = re.compile(r"(ba|da|z|a|k)?sh")
# These only speak of a command. The second kind are too plain a word to be known further on.
_MENTIONS = re.compile(r"echo|printf|[pe]?grep|pkill|killall|pidof|rg|sed|awk")
_MENTIONS_FIRST = re.compile(
    r"kill|ps|cat|man|which|type|test|alias|log\w*|info|warn|error|die|trap"
)
# These take a whole command as one word.
_RUNS_A_LINE = ("ssh", "tmux", "screen", "su", "runuser", "watch", "sbatch", "flock", "script")
_ENGINES = ("docker", "podman", "nerdctl")
_DOCKER_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|init|privileged|detach|interactive|tty|read-only|replace|quiet|publish-all"
    r"|no-healthcheck|oom-kill-disable|sig-proxy)"
)
_VLLMS_OWN_FLAG = re.compile(r"--(tensor.parallel|max.model.len|gpu.memory.util)")
_PINNED = re.compile(r"vllm(?:\[[\w,]*\])?(?:==|@)v?(\d\.\d{1,3}(?:\.\d{1,3})?)")


def in_script(script: Text, scope: Scope, pasted: bool = False) -> list[Server]:
    """`pasted` is for a command that may have lost the backslashes at its lines' ends."""
    found: list[Server] = []
    last: list[Word] = []  # the command before this one, if that started a server

    def on_command(words: list[Word], around: Scope, given: Text | None) -> None:
        nonlocal last
        if last and unplanned.is_option(words[0].value):
            found[-1] = _with_stray_line(found[-1], last, words, around, pasted)
            last = last + words
            return
        if pinned := _PINNED.search(" ".join(word.value for word in words)):
            around.release = pinned[1]
        started = in_command(words, around.child(), given)
        found.extend(started)
        last = words if started else []
        if len(found) > MAX_SERVERS:
            raise InputError(f"it starts more than the limit of {MAX_SERVERS} servers")

    shell.follow(script, scope, on_command, lambda: bool(found))
    return found


def _with_stray_line(
    server: Server, command: list[Word], stray: list[Word], scope: Scope, pasted: bool
) -> Server:
    again = in_command(command + stray, scope.child()) if pasted else []
    note = notes.warning(
        "deployment_stray_flags",
        "A shell ends the command before the flags on {where}, since the line above is a comment "
        "or lacks its backslash. They were {outcome}.",
        where=stray[0].text.where,
        outcome="read all the same" if again else "left out",
    )
    said = [each for each in server.scope.notes if each.key == note.key] or [note]
    server = again[-1] if again else server
    kept = (each for each in server.scope.notes if each.key != note.key)
    return replace(server, scope=replace(server.scope, notes=(*kept, *said)))


def in_command(words: Sequence[Word], scope: Scope, given: Text | None = None) -> list[Server]:
    """`given` is the command's standard input."""
    scope.file.spend(STEP * len(words))
    names = [posixpath.basename(word.text.spelled) for word in words]
    runs_a_line = False
    for index, (word, name) in enumerate(zip(words, names, strict=True)):
        following = names[index + 1 : index + 3]
        before = names[index - 1] if index else ""
        if _MENTIONS.fullmatch(name) or (not index and _MENTIONS_FIRST.fullmatch(name)):
            return []
        if re.match(r"(--env=)?[A-Za-z_]\w*=", word.value):
            scope.export_pair(word.text[len("--env=") * word.value.startswith("--env=") :])
        elif _VLLM.fullmatch(name) and following[:1] == ["serve"]:
            return _started(words[index + 2 :], scope, words[index + 1])
        elif _API_SERVER.fullmatch(word.value) and _BEFORE_A_MODULE.fullmatch(before):
            return _started(words[index + 1 :], scope, word)
        elif name in _ENGINES and (following[:1] == ["run"] or following == ["container", "run"]):
            return _docker_run(words[index + 2 + following.index("run") :], scope)
        elif (
            _SHELL.fullmatch(name)
            and (found := _in_shell(words[index + 1 :], scope, given)) is not None
        ):
            return found
        elif (
            (runs_a_line or name.startswith("--wrap="))
            and NAMES_VLLM.search(word.value)
            and " " in word.value
        ):
            return in_script(word.text[len("--wrap=") * word.value.startswith("--wrap=") :], scope)
        elif (
            name.endswith(".sh") and name not in scope.scripts and (script := scope.read(word.text))
        ):
            scope.variables["@"], scope.scripts = tuple(words[index + 1 :]), (*scope.scripts, name)
            return in_script(script, scope)
        elif re.fullmatch(r"(docker://)?[\w./:-]+/vllm[\w-]*:[\w.-]+", word.value):
            scope.image = word.value.removeprefix("docker://")
        runs_a_line |= name in _RUNS_A_LINE or word.value == "-c"
    return (
        in_script(given, scope) if given and runs_a_line and NAMES_VLLM.search(given.value) else []
    )


def _in_shell(words: Sequence[Word], scope: Scope, given: Text | None) -> list[Server] | None:
    """None unless the shell is handed its script, after -c or as its input."""
    flagged = (n for n, word in enumerate(words[:6]) if re.fullmatch(r"-[a-z]*c[a-z]*", word.value))
    if (index := next(flagged, None)) is None:
        return in_script(given, scope) if given else None
    rest = [
        word for word in words[index + 1 :] if word.value != "--" or word is not words[index + 1]
    ]
    # The word after a script is its own name, and not an argument.
    scope.variables["@"] = tuple(rest[2:])
    return in_script(rest[0].text, scope) if rest else []


def _started(words: Sequence[Word], scope: Scope, start: Word | None) -> list[Server]:
    if any(word.value in ("-h", "--help") or word.value.startswith("--help=") for word in words):
        return []
    where = (start or words[0]).text.where
    words, missing = with_config(one_each(words, scope), scope)
    editor = arguments.in_words(scope.file.text.value, words, start)
    return [Server(where, where, words, scope, editor, missing_config=missing)]


def one_each(words: Sequence[Word], scope: Scope) -> list[Word]:
    """A list's item such as `--max-model-len 8192` is read as the two words that were meant."""
    apart = []
    for word in words:
        if word.form not in ("item", "flow") or not re.match(
            r"--?[A-Za-z][\w.-]*\s+\S", word.value
        ):
            apart.append(word)
            continue
        name = word.value.split()[0]
        value = word.text[len(name) :].stripped()
        parts = [Word(value, value.span)] if value.value[0] in "{[" else split(value)
        flag = word.text[: len(name)]
        apart += [replace(each, within=word) for each in (Word(flag, flag.span), *parts)]
        scope.notes += (
            notes.warning(
                "deployment_joined_item",
                "The item on {where} holds a flag and its value, which vLLM gets as one argument "
                "and may refuse. It was read as two. Put = between them.",
                where=word.text.where,
            ),
        )
    return apart


def with_config(words: Sequence[Word], scope: Scope) -> tuple[list[Word], str | None]:
    """The words with those of a `--config` file, and that file's name if it is not at hand."""
    named = (n for n, word in enumerate(words) if re.match(f"--config{UNKNOWN}?(=|$)", word.value))
    if (index := next(named, None)) is None or (
        words[index] is words[-1] and "=" not in words[-1].value
    ):
        return list(words), None
    joined = "=" in words[index].value
    path = words[index].text[len("--config=") :] if joined else words[index + 1].text
    rest = [*words[:index], *words[index + 2 - joined :]]
    if (content := scope.read(path)) is None:
        return rest, file_name(path)
    if content.value.strip().startswith(UNKNOWN):
        raise InputError(
            f"{file_name(path)} depends on {content.cause}, so it is not known what it holds. "
            "Give the finished file in place of this one"
        )
    settings = nodes.settings_in(content, file_name(path))
    # The command line overrides the file, whose model counts only if the line has none.
    first = next((n for n, word in enumerate(rest) if unplanned.is_option(word.value)), len(rest))
    if first:
        settings.pop("model", None)
    return [*rest[:first], *(w for each in settings.values() for w in each), *rest[first:]], None


def in_container(entrypoint: Sequence[Word], command: Sequence[Word], scope: Scope) -> list[Server]:
    """vLLM's image starts the server itself, so its command is only the arguments."""
    if (found := in_command([*entrypoint, *command], scope.child())) or not command:
        return found
    image = scope.image or ""
    is_vllm = "vllm" in image and not re.search(r"router|proxy|exporter|operator", image)
    is_vllm |= any(_VLLMS_OWN_FLAG.match(word.value) for word in command)
    is_vllm |= not image and any(re.match(r"--model(=|$)", word.value) for word in command)
    wrapper = entrypoint[-1].text if entrypoint else None
    own = command[command[0].value == "serve" :]
    if not (is_vllm and _are_arguments(own)) or (wrapper and not wrapper.value.endswith(".sh")):
        return []
    unread = (f"the script {file_name(wrapper)}",) if wrapper else ()
    return [replace(each, unread=unread) for each in _started(own, scope, None)]


def _are_arguments(words: Sequence[Word]) -> bool:
    """Options, or a model and then options; not another program such as `sleep infinity`."""
    program = posixpath.basename(words[0].value) if words else "sh"
    if _SHELL.fullmatch(program) or re.fullmatch(r"python[\d.]*|.*\.(sh|py)|tail|ray", program):
        return False
    is_model = len(words) == 1 and re.search(f"/|{UNKNOWN}", words[0].value)
    return bool(is_model) or any(unplanned.is_option(word.value) for word in words[:2])


def _docker_run(words: Sequence[Word], outside: Scope) -> list[Server]:
    given: list[tuple[str, Text]] = []
    index = 0
    while index < len(words) and (words[index].value[:1] == "-" or _is_more_options(words[index:])):
        name, equals, _ = words[index].value.replace(UNKNOWN, "").partition("=")
        takes_next = not equals and name[:1] == "-" and not _DOCKER_SWITCHES.fullmatch(name)
        # As in: -p8000:8000
        takes_next &= name[:2] == "--" or len(name) == 2 or name.strip("-ditPq") in ("e", "v", "p")
        value = (
            Text.joined(w.text for w in words[index + 1 : index + 2])
            if takes_next
            else words[index].text[len(name) + 1 :]
        )
        given.append((name, value))
        index += 1 + takes_next
    if index >= len(words):
        return []
    scope, facts = outside.container(words[index].text), dict(given)
    for name, value in sorted(given, key=lambda pair: pair[0] != "--env-file"):
        if name == "--env-file":
            scope.export_file(value, outside)
        elif name in ("-e", "--env"):
            scope.export_pair(value, outside)
        elif name in ("-v", "--volume"):
            mount(value, scope, outside)
    entrypoint = [Word(facts["--entrypoint"])] if facts.get("--entrypoint") else []
    gpus, label = facts.get("--gpus", Text()), facts.get("--name", Text())
    return [
        replace(
            each,
            name=label.value if label and not label.cause else each.name,
            gpu_count=count(gpus.value),
            gpu_texts=[gpus],
        )
        for each in in_container(entrypoint, words[index + 1 :], scope)
    ]


def _is_more_options(words: Sequence[Word]) -> bool:
    """Whether the first word stands before the image, as `$DOCKER_OPTIONS` does."""
    first = words[0].text.spelled.lower()
    if ("vllm" in first and "/" in first) or "image" in first:
        return False
    is_list = words[0].value == UNKNOWN and re.search(r"args|opt|flags|env|mount|vol|gpu", first)
    return bool(is_list) or any("/vllm-openai" in word.value for word in words[1:40])


def mount(volume: Text, scope: Scope, outside: Scope) -> None:
    """Note a `HOST:CONTAINER` pair, so that a file is found under the container's name for it."""
    host, _, inside = volume.value.partition(":")
    inside = inside.partition(":")[0]
    source = volume[: len(host)].spelled.replace("${PWD}", ".")
    if inside and scope.mounts is not None:
        scope.mounts[inside] = source
        written = f"file:{posixpath.normpath(posixpath.join(outside.folder, source))}"
        for name, words in outside.variables.items():
            if f"{name}/".startswith(f"{written}/"):
                scope.variables[f"file:{inside.rstrip('/')}{name.removeprefix(written)}"] = words


def split(line: Text) -> list[Word]:
    """The words of a command that no shell reads, as in Compose's `command` or a unit file."""
    if len(line) > MAX_COMMAND_CHARACTERS:
        raise InputError(f"its command passes the limit of {MAX_COMMAND_CHARACTERS:,} characters")
    line = line.replaced(r"\\[ \t]*\n|\\ +(?=-)", " ")
    stream, words, start = io.StringIO(line.value), [], 0
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        for token in lexer:
            source, start = line[start : stream.tell()].stripped(), stream.tell()
            if re.fullmatch(r"&&?|\|\|?|;|\d?>.*", source.value):
                break
            words.append(Word(source.read_as(token), source.span))
    except ValueError:
        where = line[start:].stripped().where
        raise InputError(f"a quotation mark on {where} is never closed") from None
    return words
