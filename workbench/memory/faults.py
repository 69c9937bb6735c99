"""The known faults whose scope a server is in, and what avoids each."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, TypedDict

from workbench.catalog import Gpu, Model
from workbench.catalog.evidence_faults import SETTINGS, KnownFault, known_faults
from workbench.core import notes, releases
from workbench.core.dtypes import find_dtype, is_plain
from workbench.core.flags import VllmFlags
from workbench.core.notes import Note
from workbench.core.releases import Version
from workbench.core.words import listed
from workbench.memory.refusals import refusals
from workbench.memory.settings import resolve, resolve_kv_dtype, select_backends
from workbench.memory.setup import Setup

# later: past the last release reported, with no fix known. possible: part of the scope is unknown.
Reach = Literal["within", "later", "possible", "outranked"]
_HARMS = {
    "wrong_output": "to harm the output",
    "crash": "to crash",
    "no_start": "not to start",
    "slow": "to be slow",
}
_CARDS = {"8.*": "Ampere or Ada", "9.0": "Hopper", "10.*": "data-centre Blackwell", "amd": "AMD"}


@dataclass(frozen=True)
class Circumstances:
    """A server, as far as it is known. None is whatever is not."""

    model: Model
    flags: VllmFlags
    gpu: Gpu | None = None
    version: Version | None = None
    backend: str | None = None  # where it was seen, and need not be predicted
    tokens: int | None = None  # of its longest request
    seen_settings: tuple[str, ...] | None = None  # from a log, whose own flags are not kept

    @classmethod
    def of(cls, setup: Setup, tokens: int | None) -> "Circumstances":
        return cls(setup.model, setup.flags, setup.gpu, setup.version, tokens=tokens)

    @functools.cached_property
    def settings(self) -> tuple[str, ...]:
        return settings_of(self.flags) if self.seen_settings is None else self.seen_settings

    @functools.cached_property
    def kv_dtype(self) -> str:
        word = resolve_kv_dtype(self.model, self.gpu, self.flags, self.version or releases.NEWEST)
        return row.name if (row := find_dtype(word)) else word

    @functools.cached_property
    def likely_backend(self) -> str | None:
        if named := self.backend or self.flags.attention_backend:
            return named
        if not self.gpu:
            return None
        version = self.version or releases.NEWEST
        return resolve(Setup(self.model, self.gpu, self.flags, version)).backend

    @property
    def backend_is_sure(self) -> bool:
        """vLLM's choice is followed only on NVIDIA's cards."""
        followed = self.gpu and self.gpu.vendor == "nvidia"
        return bool(self.backend or self.flags.attention_backend or followed)


class FaultRow(TypedDict):
    fault_id: str
    summary: str
    confirmed: bool  # for this very server
    rules_out: bool
    kind: str
    source: str


@dataclass(frozen=True)
class Finding:
    """A known fault that bears on a server."""

    fault: KnownFault
    server: Circumstances
    reach: Reach
    conditions: tuple[str, ...] = ()  # what else would have to hold

    @property
    def warns(self) -> bool:
        """It breaks the server or its output, and this server is in its scope."""
        return self.reach == "within" and self.fault.kind != "slow"

    @property
    def rules_out(self) -> bool:
        return self.warns and self.fault.confirmed

    @property
    def stops(self) -> bool:
        return self.rules_out and self.fault.kind == "no_start"

    @functools.cached_property
    def sound_backends(self) -> tuple[str, ...]:
        """Those that vLLM accepts here, and against which nothing is reported."""
        server, gpu, version = self.server, self.server.gpu, self.server.version
        if not (self.fault.backends and self.warns and version and gpu and gpu.vendor == "nvidia"):
            return ()
        found = []
        for name in select_backends(server.model, gpu, server.flags, version).nameable:
            flags = replace(server.flags, attention_backend=name)
            reported = any(e.warns for e in findings(replace(server, flags=flags, backend=None)))
            if not (reported or refusals(server.model, gpu, flags, version)):
                found.append(name)
        return tuple(found)

    @property
    def ways_round(self) -> str:
        fault, ways = self.fault, []
        if fault.fixed_in:
            ways.append(f"vLLM {fault.fixed_in} has the fix.")
        elif fault.status == "closed" and fault.last_release:
            ways.append(f"It is not reported after vLLM {fault.last_release}.")
        if self.sound_backends:
            ways.append(f"The {self.sound_backends[0]} backend avoids it.")
        own_choice = not (is_plain(self.server.kv_dtype) or self.server.model.checkpoint_kv_fp8)
        if fault.caches and own_choice and self.rules_out and not ways:
            ways.append("A 16-bit cache avoids it.")
        return " ".join(filter(None, [*ways, fault.way_round]))

    @property
    def in_brief(self) -> str:
        """Such as "known to crash"."""
        how = {"single_report": "reported", "inferred": "likely"}.get(self.fault.certainty, "known")
        return f"{how} {_HARMS[self.fault.kind]}"

    @property
    def account(self) -> str:
        """What happens, what avoids it, and who says so."""
        source = self.fault.source.removeprefix("https://")
        return " ".join(filter(None, [self.fault.symptom, self.ways_round, f"Source: {source}"]))

    @property
    def note(self) -> Note:
        make = notes.stop if self.stops else notes.warning if self.warns else notes.info
        key = f"known_fault.{self.fault.fault_id}"
        return make(key, "{lead} {account}", lead=self._lead, account=self.account)

    @property
    def _lead(self) -> str:
        fault = self.fault
        if self.reach == "outranked":
            return "Your own measured pass outranks this known fault."
        if self.reach == "possible":
            return f"A reported fault applies if {listed(self.conditions)}."
        if self.reach == "later":
            return f"Reported up to vLLM {fault.last_release}, and no fix is known."
        if fault.confirmed:
            return "Known to be slow." if fault.kind == "slow" else "Known fault."
        return (
            "Not tested, but likely."
            if fault.certainty == "inferred"
            else "One report, unconfirmed."
        )

    @property
    def row(self) -> FaultRow:
        return {
            "fault_id": self.fault.fault_id,
            "summary": self.note.text.rpartition(" Source: ")[0],
            "confirmed": self.fault.confirmed and self.reach in ("within", "outranked"),
            "rules_out": self.rules_out,
            "kind": self.fault.kind,
            "source": self.fault.source,
        }


def findings(server: Circumstances, table: Sequence[KnownFault] | None = None) -> list[Finding]:
    """The gravest first."""
    of_model = _of_model(server.model, known_faults() if table is None else tuple(table))
    found = (_finding(fault, server) for fault in of_model)
    return sorted(filter(None, found), key=lambda each: (not each.rules_out, not each.warns))


@functools.lru_cache(maxsize=64)
def _of_model(model: Model, table: tuple[KnownFault, ...]) -> list[KnownFault]:
    return [fault for fault in table if fault.covers_model(model)]


def settings_of(flags: VllmFlags) -> tuple[str, ...]:
    return tuple(name for name, holds in SETTINGS.items() if holds(flags))


def covers_card(fault: KnownFault, gpu: Gpu) -> bool:
    capability = f"{gpu.compute_capability:.1f}" if gpu.compute_capability else ""
    words = (gpu.name, gpu.vendor, capability)
    return not fault.cards or any(fnmatchcase(w, each) for each in fault.cards for w in words)


def _finding(fault: KnownFault, server: Circumstances) -> Finding | None:
    gpu, version, tokens = server.gpu, server.version, server.tokens
    if not (
        fault.covers_cache(server.kv_dtype)
        and all(name in server.settings for name in fault.settings)
        and (not gpu or covers_card(fault, gpu))
        and (tokens is None or tokens > fault.past_tokens)
        and (not version or _may_be_in(fault, version))
    ):
        return None
    conditions = []
    if not version and (span := _releases(fault)):
        if fault.last_release and fault.last_release < releases.OLDEST:
            return None
        conditions.append(f"vLLM is {span}")
    if not gpu and fault.cards:
        conditions.append(f"the GPU is {' or '.join(map(_card_words, fault.cards))}")
    if fault.backends:
        expected = server.likely_backend in fault.backends
        same_kind = server.model.has_latent_attention == ("MLA" in fault.backends[0])
        if not (expected or (same_kind and not server.backend_is_sure)):
            return None
        if not expected:
            conditions.append(f"the backend is {' or '.join(fault.backends)}")
    if tokens is None and fault.past_tokens:
        conditions.append(f"a request has more than {fault.past_tokens:,} tokens")
    if fault.only_if:
        conditions.append(fault.only_if)
    if conditions:
        return Finding(fault, server, "possible", tuple(conditions))
    later = version and fault.last_release and version > fault.last_release
    return Finding(fault, server, "later" if later else "within")


def _may_be_in(fault: KnownFault, version: Version) -> bool:
    if fault.first_release and version < fault.first_release:
        return False
    if fault.fixed_in:
        return version < fault.fixed_in
    return not (fault.status == "closed" and fault.last_release and version > fault.last_release)


def _releases(fault: KnownFault) -> str:
    first, last = fault.first_release, fault.last_release
    if first and first == last:
        return str(first)
    ends = [f"{first} or later" if first else "", f"{last} at the latest" if last else ""]
    return ", but ".join(filter(None, [*ends, fault.fixed_in and f"older than {fault.fixed_in}"]))


def _card_words(pattern: str) -> str:
    word = pattern.strip("*.")
    return _CARDS.get(pattern, f"of compute capability {word}" if "." in pattern else f"an {word}")
