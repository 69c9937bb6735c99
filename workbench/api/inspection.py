"""Looking at a server that is already running. Nothing here sends it a completion."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from workbench import catalog
from workbench.api.evidence import Evidence, evidence_if_readable
from workbench.api.memory import make_setup
from workbench.catalog import Gpu
from workbench.core import notes, text
from workbench.core.arm_options import server_url
from workbench.core.dtypes import find_dtype, is_plain
from workbench.core.errors import InputError, WorkbenchError
from workbench.core.flags import FlagOptions, option
from workbench.core.load import Load
from workbench.core.notes import Note
from workbench.core.outside_text import quoted
from workbench.decision.observed import fp8_cache_notes
from workbench.engines.vllm.client import Client
from workbench.engines.vllm.transport import Transport
from workbench.memory.faults import Circumstances, Finding, settings_of
from workbench.memory.logs.review import findable_name
from workbench.memory.logs.startup_log import read_log
from workbench.memory.settings import resolve
from workbench.memory.setup import Setup
from workbench.performance.analysis.matching import release_of
from workbench.performance.traffic.log_lines import read_log_lines
from workbench.performance.traffic.metrics import read_metrics
from workbench.performance.traffic.snapshot import Snapshot
from workbench.performance.traffic.traffic import Bottleneck, Traffic
from workbench.views.document import blocks as b
from workbench.views.document.shown import Shown
from workbench.views.performance.traffic import load_options, traffic_chart, traffic_rows

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go

__all__ = ["Inspection", "Snapshot", "Traffic", "inspect", "inspection_of", "scrape", "traffic_in"]

MAX_WATCH_S = 3600
# Where the card is not named, one that holds any model stands in for the cache's layout.
_ANY_GPU = ("H100", 4096)


@dataclass(frozen=True, repr=False)
class Inspection(Shown):
    """What a server has seen. None is what it did not say."""

    source: str
    traffic: Traffic
    setup: Setup | None
    gpu_known: bool
    evidence: Evidence

    @property
    def bottleneck(self) -> Bottleneck:
        return self.traffic.finding[0]

    @property
    def sentence(self) -> str:
        return self.traffic.finding[1].text

    @property
    def load(self) -> Load | None:
        return self.traffic.load

    @property
    def load_options(self) -> dict[str, float]:
        """The traffic as keywords: `workbench.speed(model, gpu, **found.load_options)`.

        Its `prefix_share` is what today's cache found. See `traffic.hits_may_rise`.
        """
        return load_options(self.load) if self.load else {}

    @cached_property
    def fp8_cache(self) -> list[Note]:
        """What an FP8 cache would change. These are predictions."""
        found = fp8_cache_notes(self.traffic, self.setup, self.gpu_known, self.evidence)
        if not (server := self._server) or not is_plain(server.kv_dtype):
            return found
        # Another cache may get another backend.
        then = replace(server, flags=replace(server.flags, kv_cache_dtype="fp8"), backend=None)
        now = {each.fault for each in self.known_faults}
        new = [
            each.note
            for each in self.evidence.known_faults(then)
            # One that may apply to any model on some other server says nothing of this one.
            if each.fault not in now and (each.warns or each.fault.families or each.fault.traits)
        ]
        hints = [note for note in new if note.severity == "info"]
        return [*(note for note in new if note not in hints), *found, *hints]

    @cached_property
    def known_faults(self) -> list[Finding]:
        """Of the server as it runs. One whose scope cannot be seen from here says what it needs."""
        return self.evidence.known_faults(self._server) if self._server else []

    @cached_property
    def _server(self) -> Circumstances | None:
        if not (setup := self.setup):
            return None
        seen, flags = self.traffic.last, setup.flags
        if not is_plain(seen.kv_cache_dtype) and (dtype := find_dtype(seen.kv_cache_dtype)):
            flags = replace(flags, kv_cache_dtype=dtype.name)
        gpu, tokens = setup.gpu if self.gpu_known else None, resolve(setup).max_model_len
        version = release_of(seen.vllm_version)
        return Circumstances(
            setup.model, flags, gpu, version, seen.backend, tokens, seen.fault_settings
        )

    @property
    def warnings(self) -> list[Note]:
        traffic = self.traffic
        found = [traffic.gaps] if traffic.gaps else []
        if traffic.restarts:
            found.append(
                notes.info(
                    "traffic_restarted",
                    "The server restarted {times:count time}. Counts go on through restarts.",
                    times=traffic.restarts,
                )
            )
        if traffic.from_log and traffic.mean_input_len:
            found.append(
                notes.info(
                    "traffic_from_log",
                    "Lengths are estimated from the log's throughput, at one line every 10 s.",
                )
            )
        elif not (traffic.from_log or traffic.is_window):
            found.append(
                notes.info(
                    "traffic_since_start",
                    "Counts are since the server started, and the queue is as it is now.",
                )
            )
        if self.load and not self.setup:
            found.append(
                notes.info(
                    "traffic_model_unknown",
                    "The model is not known, so speed is not predicted. Name the model to have it "
                    "predicted.",
                )
            )
        elif self.load and not self.gpu_known:
            found.append(
                notes.info(
                    "traffic_gpu_unknown",
                    "Metrics do not name the GPU. Name it to have the speed predicted too.",
                )
            )
        return found

    def chart(self) -> "go.Figure":
        """The cache's use and the queue over time."""
        return traffic_chart(self.traffic)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each snapshot."""
        import pandas as pd

        from workbench.api.snapshots import snapshot_rows

        return pd.DataFrame(snapshot_rows(self.source, self.traffic)).drop(columns="snapshot_json")

    def to_dict(self) -> dict[str, object]:
        """What `kv-workbench inspect --json` prints."""
        traffic = self.traffic
        return {
            "model": traffic.last.model,
            "kv_cache_dtype": traffic.last.kv_cache_dtype,
            "kv_tokens": traffic.last.kv_tokens,
            "engines": len(traffic.last.engines) or None,
            "peak_cache_use": traffic.peak_cache_use,
            "prefix_hit_share": traffic.prefix_hit_share,
            "prefix_hit_share_may_rise": traffic.hits_may_rise,
            "preemptions": traffic.preemptions,
            "mean_input_len": traffic.mean_input_len,
            "mean_output_len": traffic.mean_output_len,
            "request_rate": traffic.request_rate,
            "bottleneck": self.bottleneck,
            "summary": self.sentence,
            "fp8_cache": [note.text for note in self.fp8_cache],
            "known_faults": [each.row for each in self.known_faults],
            "load": self.load_options or None,
            "warnings": [note.text for note in self.warnings],
        }

    def document(self) -> list[b.Block]:
        handed_on = []
        if self.load:
            given = " ".join(f"{option(k)} {v:g}" for k, v in self.load_options.items())
            handed_on = [f"This load, for `speed`, `recommend` and `size`: {given}"]
            if not self.load.request_rate and (rate := self.traffic.request_rate):
                handed_on.append(
                    f"For `size`, put --request-rate {rate:.3g} in place of --concurrency. That is "
                    "the mean since the server started, and a busy hour has more."
                )
            if self.traffic.hits_may_rise:
                handed_on.append(
                    "That load gives every cache today's hit share, so it may understate FP8. If "
                    "these are conversations, put --turns T --turn-len N --think-s S "
                    "--shared-len K in place of --prefix-share, with the first prompt as "
                    "--input-len. Or give --trace FILE in place of the whole load."
                )
        return [*self.findings(), *map(b.Text, handed_on)]

    def findings(self) -> list[b.Block]:
        predicted = b.Bullets([note.text for note in self.fp8_cache])
        return [
            b.Lead(self.sentence),
            b.Warnings([note.text for note in self.warnings if note.severity != "info"]),
            b.Warnings([each.note.text for each in self.known_faults if each.warns]),
            b.Cards(
                [
                    b.Section("What it has seen", [b.Table(traffic_rows(self.traffic))]),
                    b.Section("With an FP8 cache (predicted)", [predicted]),
                ]
            ),
            b.Section(
                "Reported faults that may apply",
                [b.Bullets([each.note.text for each in self.known_faults if not each.warns])],
            ),
            b.Text(
                " ".join(note.text for note in self.warnings if note.severity == "info"), "soft"
            ),
        ]


def inspect(
    source: str | Path,
    gpu: str | Gpu | None = None,
    *,
    model: str | None = None,
    watch_s: float = 0,
    interval_s: float = 2,
    on_snapshot: Callable[[Snapshot], None] | None = None,
    **flags: Unpack[FlagOptions],
) -> Inspection:
    """Say whether the KV cache limits a server, and what an FP8 cache would change. It only reads.

    Args:
        source: The server's URL, a saved `/metrics` dump, or a log with its periodic statistics.
        gpu: The server's card. With it, speed is predicted for the traffic seen.
        model: The checkpoint, where the server goes by another name.
        watch_s: Keep reading a URL for this long. Interrupting it keeps what was seen.
        interval_s: The time between two readings.
        on_snapshot: Called with each reading. After one that fails, it gets the last good one
            again, with its `failure`.
        **flags: vLLM's flags that metrics do not show, such as `tensor_parallel_size=2`.

    Returns:
        The `bottleneck` (cache, other, none or unknown), the `fp8_cache` notes and the observed
        `load`. The snapshots are kept in the table `server_snapshots`.
    """
    from workbench.api.snapshots import save_snapshots

    if not (0 <= watch_s <= MAX_WATCH_S and 0.1 <= interval_s <= MAX_WATCH_S):
        raise InputError(f"Watch for up to {MAX_WATCH_S:,} s, at intervals of 0.1 s or more.")
    # What was typed is checked before minutes of watching.
    make_setup(model or catalog.model_names()[0], gpu or _ANY_GPU[0], **flags)
    if "://" in str(source):
        name = checked_url(str(source))
        traffic = Traffic(_watch(name, watch_s, interval_s, on_snapshot or (lambda _: None)))
    elif watch_s:
        raise InputError("Only a server can be watched. Give its URL, such as http://host:8000.")
    else:
        name = Path(source).name
        traffic = traffic_in(text.decode(text.read_bytes(source), name, lossy=True), name)
    save_snapshots(name, traffic)
    return inspection_of(name, traffic, gpu, model, **flags)


def inspection_of(
    source: str,
    traffic: Traffic,
    gpu: str | Gpu | None = None,
    model: str | catalog.Model | None = None,
    **flags: Unpack[FlagOptions],
) -> Inspection:
    # A name that a server gives is never opened as a path, or looked up on a hub.
    model = model or catalog.catalogue_name(findable_name(traffic.last.model or ""))
    card = gpu or catalog.find_gpu(*_ANY_GPU)
    setup = make_setup(model, card, **flags) if model else None
    return Inspection(source, traffic, setup, bool(gpu), evidence_if_readable())


def traffic_in(content: str, name: str) -> Traffic:
    """From saved metrics, one dump or several in a row, or from a log."""
    if snapshots := read_metrics(content):
        return Traffic(snapshots)
    if not (snapshots := read_log_lines(content)):
        raise InputError(
            f"{name} holds neither vLLM's /metrics nor its log lines of statistics, which say "
            "“Avg prompt throughput”. A server started with --disable-log-stats has neither."
        )
    startup, engines = read_log(content), len(snapshots[-1].engines)
    kv_tokens = startup.kv_tokens * engines if startup.kv_tokens else None
    facts = (
        replace(
            each,
            model=startup.model,
            kv_cache_dtype=startup.kv_cache_dtype,
            kv_tokens=kv_tokens,
            vllm_version=startup.vllm_version,
            backend=startup.backend,
            fault_settings=settings_of(startup.flags) if startup.flags.given() else None,
        )
        for each in snapshots
    )
    return Traffic(list(facts), from_log=True)


def checked_url(url: str) -> str:
    try:
        return server_url(url.strip().rstrip("/").removesuffix("/metrics"))
    except ValueError as problem:
        raise InputError(f"{str(problem).rstrip('.')}.") from None


def scrape(url: str, earlier: Snapshot | None = None) -> Snapshot:
    """One reading. The first also asks which checkpoint stands behind the name, and the release."""
    with closing(Transport(url)) as server:
        found = read_metrics(server.send("/metrics").text, time.time())
    if not found:
        raise WorkbenchError(
            f"{url}/metrics has none of vLLM's metrics. Was it started with --disable-log-stats?"
        )
    model = earlier.model if earlier else found[-1].model
    version = earlier.vllm_version if earlier else None
    if not earlier:
        with suppress(WorkbenchError), closing(Client(url, model)) as client:
            version = client.version()
            model = client.served_model
    return replace(found[-1], model=model and quoted(model), vllm_version=version)


def read_again(url: str, seen: list[Snapshot]) -> None:
    """Add a reading, or note on the last one that it failed, as while a server restarts."""
    try:
        seen.append(scrape(url, seen[-1]))
    except WorkbenchError as problem:
        failed = seen[-1].failed_readings + 1
        seen[-1] = replace(seen[-1], failed_readings=failed, failure=quoted(str(problem)))


def _watch(
    url: str, watch_s: float, interval_s: float, on_snapshot: Callable[[Snapshot], None]
) -> list[Snapshot]:
    snapshots = [scrape(url)]
    end = time.monotonic() + watch_s
    with suppress(KeyboardInterrupt):
        on_snapshot(snapshots[0])
        while (left_s := end - time.monotonic()) > 0:
            time.sleep(min(interval_s, left_s))
            read_again(url, snapshots)
            on_snapshot(snapshots[-1])
    return snapshots
