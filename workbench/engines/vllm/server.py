"""One `vllm serve` child, and the ones that are kept warm."""

import shlex
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from workbench import catalog
from workbench.core import remedies
from workbench.core.environment import device_order, seconds_setting
from workbench.core.errors import WorkbenchError
from workbench.core.flags import VllmFlags
from workbench.core.progress import Progress
from workbench.core.releases import Version
from workbench.engines.vllm.client import Client
from workbench.engines.vllm.process import GuardedProcess
from workbench.engines.vllm.toolchain import tools_path
from workbench.memory.logs.startup_log import read_log

_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}
# The rest of the device is for the servers' CUDA contexts, which no budget counts.
_USABLE_SHARE = 0.92
_FULL_DISK_BYTES = 2**20


@dataclass(frozen=True)
class Launch:
    """Everything that decides a server's command line."""

    program: tuple[str, ...]
    release: Version
    model: str
    flags: VllmFlags
    # What we chose for the workload. A warm server with at least as much can be used again.
    sizing: VllmFlags
    extra_args: tuple[str, ...]
    # The part of the device that it takes; 1 when it needs the device to itself.
    share: float
    # The part that other programs held when it was planned.
    others_share: float = field(default=0, compare=False)
    # What it needs beside the user's own variables.
    environment: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def all_flags(self) -> VllmFlags:
        return replace(self.sizing, **self.flags.given())

    def command(self, port: int) -> list[str]:
        return [
            *self.program,
            self.model,
            *("--host", "127.0.0.1", "--port", str(port)),
            # Without this, the model's generation config would change greedy output.
            *("--generation-config", "vllm"),
            *self.all_flags.to_args(self.release),
            *self.extra_args,
        ]

    def covers(self, other: "Launch") -> bool:
        mine, theirs = self.sizing.given(), other.sizing.given()
        return (
            replace(self, sizing=other.sizing, share=other.share) == other
            and mine.keys() == theirs.keys()
            and all(mine[name] >= theirs[name] for name in mine)
        )


class Server:
    def __init__(self, launch: Launch, progress: Progress) -> None:
        """Returns once the server answers. On any failure, its processes are gone."""
        self.launch = launch
        port = _free_port()
        variables = [f"{name}={value}" for name, value in launch.environment.items()]
        self.command = shlex.join([*variables, *launch.command(port)])
        self.client = Client(f"http://127.0.0.1:{port}")
        print(self.command, file=sys.stderr)
        environment = {**_ENVIRONMENT, **device_order(), **launch.environment}
        self.process = GuardedProcess(
            launch.command(port), environment | tools_path(launch.program)
        )
        try:
            self._wait_until_ready(progress)
        except BaseException:
            self.stop()
            raise
        self.startup_log = self.process.log
        self.startup = read_log(self.startup_log)

    def stop(self) -> None:
        self.process.stop()
        self.client.close()

    def raise_if_crashed(self) -> None:
        self._echo_log()
        if not (self.process.running and self.client.healthy()):
            raise self._failure("stopped")

    def _wait_until_ready(self, progress: Progress) -> None:
        limit_s = seconds_setting("KV_WORKBENCH_START_TIMEOUT_S", 1800)
        deadline = time.monotonic() + limit_s
        while not self.client.healthy():
            progress.advance()
            if not self.process.running:
                raise self._failure("did not start")
            self._echo_log()
            if time.monotonic() > deadline:
                raise WorkbenchError(
                    f"vLLM was not ready after {limit_s:g} s, and was stopped. If its log shows "
                    "progress, raise KV_WORKBENCH_START_TIMEOUT_S."
                )
            time.sleep(0.3)
        self._echo_log()

    def _echo_log(self) -> None:
        print(self.process.read_log(), end="", file=sys.stderr, flush=True)

    def _failure(self, what: str) -> WorkbenchError:
        self._echo_log()
        startup = read_log(self.process.log)
        failure = startup.failure or startup.crash
        unexplained = failure is None or failure.code == "cause_missing"
        # The log is a temporary file, so a full disk cuts it off before the cause.
        if (
            unexplained
            and shutil.disk_usage(folder := tempfile.gettempdir()).free < _FULL_DISK_BYTES
        ):
            return WorkbenchError(f"vLLM {what}. The disk of {folder} is full. {remedies.DISK}")
        if failure:
            return WorkbenchError(f"vLLM {what}. {failure}")
        last_lines = "\n".join(self.process.log.strip().split("\n")[-3:])
        return WorkbenchError(f"vLLM {what}. Its log ends:\n{last_lines}\nIt ran: {self.command}")


class WarmServers:
    """Servers stay up together while they fit. Otherwise the least recently used one goes."""

    def __init__(self) -> None:
        self.servers: list[Server] = []
        self._others_gib: tuple[float, ...] = ()

    def others_gib(self, used_gib: tuple[float, ...]) -> tuple[float, ...]:
        """What other programs hold on each card, given all that is in use now.

        In a container the driver cannot say whose memory is whose, so while servers of ours are
        up, the figure from before them stands.
        """
        if not self.servers:
            self._others_gib = used_gib
        return self._others_gib

    def has(self, launch: Launch) -> bool:
        return any(server.launch.covers(launch) for server in self.servers)

    def get(self, launch: Launch, progress: Progress) -> Server:
        for server in list(self.servers):
            outgrown = launch.covers(server.launch) and not server.launch.covers(launch)
            if outgrown or not server.process.running:
                self._stop(server)
        for server in self.servers:
            if server.launch.covers(launch):
                self.servers.remove(server)
                self.servers.append(server)
                return server
        while self.servers and not (
            fit_together([*(server.launch for server in self.servers), launch])
            and _has_room(launch)
        ):
            self._stop(self.servers[0])
        self.servers.append(Server(launch, progress))
        return self.servers[-1]

    def release(self) -> None:
        while self.servers:
            self._stop(self.servers[0])

    def _stop(self, server: Server) -> None:
        self.servers.remove(server)
        server.stop()


def fit_together(launches: list[Launch]) -> bool:
    """Whether `WarmServers` would keep all of these up at once. Twins share a server."""
    distinct = [each for at, each in enumerate(launches) if each not in launches[:at]]
    others_share = max((each.others_share for each in distinct), default=0)
    return len(distinct) < 2 or others_share + sum(each.share for each in distinct) <= _USABLE_SHARE


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _has_room(launch: Launch) -> bool:
    """Another program may have come to the card since our servers started."""
    cards = zip(catalog.detect_gpus(), catalog.gpu_states(), strict=False)
    shares = [(state.used_gib or 0) / gpu.memory_gib for gpu, state in cards]
    return max(shares[: launch.flags.gpu_count], default=0) + launch.share <= _USABLE_SHARE
