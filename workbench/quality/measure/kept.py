"""The finished prompts of a job, kept in its folder until it is done so that it can resume."""

import dataclasses
import io
import json
import shutil
from pathlib import Path
from typing import Any, get_args

import numpy as np

from workbench.core.chat import Reply
from workbench.core.files import write_whole
from workbench.core.scores import Scores
from workbench.engines.base import Resolved
from workbench.quality.analysis.decoding import Sent
from workbench.quality.measure.passes import Outcome
from workbench.quality.prompts.cases import Case

_PARTS = ("own", "reference", "replayed")
_BY_SENT = ("repeats", "rescored")
_ARRAYS = ("logprobs", "top_ids", "top_logprobs", "kl_nats")


class Kept:
    """With no folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    def part(self, name: str) -> "Kept":
        return Kept(self.folder and self.folder / name)

    def value(self, name: str) -> Any:
        """What `keep_value` was given, or None."""
        path = self.folder and self.folder / f"{name}.json"
        return json.loads(path.read_bytes()) if path and path.exists() else None

    def keep_value(self, name: str, value: Any) -> None:
        self._write(f"{name}.json", json.dumps(value).encode())

    def same_cases(self, cases: list[Case]) -> list[Case]:
        """The cases as they were first sent. A chat template may put today's date in them."""
        sent = self.value("cases")
        if sent is None:
            self.keep_value("cases", [[case.token_ids, case.recorded_ids] for case in cases])
            return cases
        return [
            dataclasses.replace(case, token_ids=token_ids, recorded_ids=recorded_ids)
            for case, (token_ids, recorded_ids) in zip(cases, sent, strict=True)
        ]

    def resolved(self) -> Resolved | None:
        fields = self.value("resolved")
        return Resolved(**fields | {"warnings": tuple(fields["warnings"])}) if fields else None

    def start(self, resolved: Resolved) -> None:
        """One run never mixes two releases, models or kernels, so work from another is dropped."""
        before = self.resolved()
        if before and self.folder and _identity(before) != _identity(resolved):
            shutil.rmtree(self.folder)
        self.keep_value("resolved", dataclasses.asdict(resolved))

    def outcomes(self) -> dict[int, Outcome]:
        """Of a case that was added twice, the later."""
        found = {}
        for path in sorted(self.folder.glob("*.npz")) if self.folder else ():
            with np.load(path) as file:
                for index, texts in json.loads(str(file["texts"])).items():
                    reply = texts.pop("reply", None)
                    parts = {name: _scores(file, f"{index}.{name}", *texts[name]) for name in texts}
                    found[int(index)] = _outcome(parts, reply)
        return found

    def add(self, outcomes: dict[int, Outcome]) -> None:
        if self.folder is None:
            return
        texts: dict[int, dict[str, Any]] = {i: {"reply": o.reply} for i, o in outcomes.items()}
        arrays: dict[str, Any] = {}
        for index, outcome in outcomes.items():
            for part, scores in _parts(outcome).items():
                texts[index][part] = [scores.token_ids, scores.finish_reason]
                given = (name for name in _ARRAYS if getattr(scores, name) is not None)
                arrays |= {f"{index}.{part}.{name}": getattr(scores, name) for name in given}
        packed = io.BytesIO()
        np.savez(packed, texts=json.dumps(texts), **arrays)
        number = sum(1 for _ in self.folder.glob("*.npz"))
        self._write(f"batch-{number:06}.npz", packed.getvalue())

    def _write(self, name: str, data: bytes) -> None:
        if self.folder:
            write_whole(self.folder / name, data, durable=True)


def _parts(outcome: Outcome) -> dict[str, Scores]:
    parts = {name: getattr(outcome, name) for name in _PARTS}
    for name in _BY_SENT:
        parts |= {f"{name}.{sent}": scores for sent, scores in getattr(outcome, name).items()}
    return parts


def _outcome(parts: dict[str, Scores], reply: Reply | None) -> Outcome:
    fields: dict[str, Any] = {name: parts[name] for name in _PARTS}
    for name in _BY_SENT:
        fields[name] = {s: parts[f"{name}.{s}"] for s in get_args(Sent) if f"{name}.{s}" in parts}
    return Outcome(**fields, reply=reply)


def _scores(file: Any, prefix: str, token_ids: list[int], finish_reason: str | None) -> Scores:
    arrays = {name: file.get(f"{prefix}.{name}") for name in _ARRAYS}
    return Scores(token_ids, finish_reason=finish_reason, **arrays)


def _identity(resolved: Resolved) -> tuple[str | None, ...]:
    return (
        resolved.engine_version,
        resolved.served_model,
        resolved.backend,
        resolved.resolved_kv_dtype,
    )
