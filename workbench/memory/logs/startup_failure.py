"""Finds why a start-up failed: the root cause, not the wrapper that ends the log."""

import re
from dataclasses import dataclass, field, replace

from workbench.core import notes
from workbench.core.flags import FlagOptions, VllmFlags
from workbench.core.notes import Note
from workbench.memory.logs.known_failures import KNOWN
from workbench.memory.logs.log_text import message

_EXCEPTION = re.compile(r"(?<![\w.])(?:\w{1,40}\.){0,6}\w{0,60}(?:Error|Exception)(?:: |$).*")
_WRAPPERS = re.compile(
    r"Engine\score\sinitialization|WorkerProc\sinitialization|See\sroot\scause"
    r"|EngineDeadError|validation errors? for|Engine process failed to start"
)
_HARMLESS = re.compile(r"\b(?:DEBUG|WARNING|INFO)\b")
_DIED = re.compile(
    r"EngineCore\sencountered\sa\sfatal|died\sunexpectedly|EngineDeadError"
    r"|The process ended with status (?!0\.)"
)
_KILLED = re.compile(r"(?:ended with status|exit code:) -9\b")
_LINE_CHARACTERS = 600
_LOWEST_DEFAULT_UTILIZATION = 0.9


@dataclass(frozen=True)
class Failure:
    code: str
    cause_note: Note
    remedy_note: Note
    line: str  # the log's own words
    # Flags that the log itself points to.
    changes: FlagOptions = field(default_factory=FlagOptions)

    @property
    def cause(self) -> str:
        return self.cause_note.text

    @property
    def remedy(self) -> str:
        return self.remedy_note.text

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


def find_failure(text: str) -> Failure | None:
    """The failure in a log that never reached a running server."""
    serious = "\n".join(message(line) for line in text.split("\n") if not _is_harmless_error(line))
    for code, pattern, diagnose in KNOWN:
        if found := re.search(pattern.replace(" ", r"\s?"), serious):
            cause, remedy, changes = diagnose(found, serious)
            return Failure(
                code,
                cause,
                remedy,
                _line_at(serious, found.start(), found.end()),
                changes.copy() if changes else {},
            )
    lines = [
        line
        for line in serious.split("\n")
        if "Error" in line or "Exception" in line or "error" in line
    ]
    for line in lines:
        found = re.search(r"(?:Value error|Assertion failed), .*", line) or _EXCEPTION.search(line)
        if found and not _WRAPPERS.search(line) and not re.search(r"\b(raise|except) \w", line):
            words = found[0].split(" [type=")[0][:_LINE_CHARACTERS]
            remedy = notes.info(
                "remedy.other",
                "The workbench knows no remedy for this error. The lines above it say where.",
            )
            return Failure(
                "other",
                notes.stop("failure.other", "vLLM stopped with: {words}", words=words),
                remedy,
                words,
            )
    if found := _KILLED.search(serious):
        return Failure(
            "killed",
            notes.stop(
                "failure.killed",
                "It was killed from outside, which the system does when host memory runs out.",
            ),
            notes.info(
                "remedy.killed",
                "Look for “Out of memory” in dmesg, and free some memory or raise the job's limit.",
            ),
            _line_at(serious, found.start()),
        )
    if found := _WRAPPERS.search(serious):
        return Failure(
            "cause_missing",
            notes.stop(
                "failure.cause_missing",
                "The engine failed to start, and the cause is not in these lines.",
            ),
            notes.info(
                "remedy.cause_missing",
                "Give the log from its beginning. If it names no error, the system may have "
                "killed the engine for lack of host memory.",
            ),
            _line_at(serious, found.start()),
        )
    return None


def find_crash(text: str, flags: VllmFlags) -> Failure | None:
    """Why a server died, from the part of its log after the start-up."""
    if not (failure := _last_words(text)):
        return None
    if failure.code == "out_of_memory":
        failure = Failure(
            "serving_memory",
            notes.stop(
                "failure.serving_memory", "The GPU ran out of memory while serving a request."
            ),
            notes.info(
                "remedy.serving_memory",
                "Leave more headroom with a lower --gpu-memory-utilization, and shorten "
                "--max-model-len if the smaller cache needs it. Or prefill in smaller batches, "
                "with a lower --max-num-batched-tokens.",
            ),
            failure.line,
            _more_headroom(flags),
        )
    return replace(
        failure,
        cause_note=notes.stop(
            "failure.after_start",
            "The server started, and crashed later. {cause}",
            cause=failure.cause_note,
        ),
    )


def _more_headroom(flags: VllmFlags) -> FlagOptions:
    if flags.kv_cache_memory_bytes:  # which vLLM takes in place of the utilization
        return {"kv_cache_memory_bytes": max(1, flags.kv_cache_memory_bytes * 9 // 10)}
    share = flags.gpu_memory_utilization or _LOWEST_DEFAULT_UTILIZATION
    return {"gpu_memory_utilization": round(max(share - 0.05, share / 2), 3)}


def _last_words(text: str) -> Failure | None:
    died = _DIED.search(text)
    if not died:
        # An engine does not survive this, so a log that ends there was only cut short.
        failure = find_failure(text) if "out of memory" in text else None
        return failure if failure and failure.code == "out_of_memory" else None
    # Errors before the engine's last words were single requests', which it survived. A worker
    # logs its own just before, though, and the engine then has nothing to add.
    tail, whole = find_failure(text[died.start() :]), find_failure(text)
    failure = tail if tail and tail.code not in ("other", "cause_missing") else whole
    if failure and failure.code == "other" and tail and tail.code == "other":
        failure = tail
    if failure is None or failure.code == "cause_missing":
        return Failure(
            "cause_missing",
            notes.stop("failure.died", "The engine died without naming a cause."),
            notes.info(
                "remedy.died",
                "The system may have killed it for lack of host memory: look in dmesg.",
            ),
            _line_at(text, died.start()),
        )
    return failure


def _is_harmless_error(line: str) -> bool:
    """vLLM logs errors that it recovers from below the ERROR level."""
    erring = "Error" in line or "Exception" in line or "out of memory" in line
    return erring and "ERROR" not in line and bool(_HARMLESS.search(line[:200]))


def _line_at(text: str, position: int, last: int = 0) -> str:
    start, end = text.rfind("\n", 0, position) + 1, text.find("\n", max(position, last))
    return text[start : end if end >= 0 else None].strip().replace("\n", " ")[:_LINE_CHARACTERS]
