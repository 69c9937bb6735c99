"""A child process group that cannot outlive its owner."""

import codecs
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import ClassVar

from workbench.core.environment import untuned_environment
from workbench.engines.vllm import guard

_MAX_LOG_CHARACTERS = 2_000_000


class GuardedProcess:
    _live: ClassVar[set["GuardedProcess"]] = set()

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            # Both handles outlive the file's name, so nothing is left behind after a crash.
            path = Path(folder) / "log"
            with path.open("wb") as output:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", guard.__file__, *command],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env=untuned_environment() | environment,
                    start_new_session=True,
                )
            self._output = path.open("rb")
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.group_id = self._process.pid
        self.log = ""
        self._live.add(self)

    @classmethod
    def stop_all(cls) -> None:
        for process in list(cls._live):
            process.stop()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def read_log(self) -> str:
        """What it has printed since the last call, which is also added to `log`."""
        new = "" if self._output.closed else self._decoder.decode(self._output.read())
        self.log = (self.log + new)[-_MAX_LOG_CHARACTERS:]
        return new

    def stop(self) -> None:
        if self not in self._live:
            return
        if self._process.stdin:
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(guard.GRACE_S + 2)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.group_id, signal.SIGKILL)
        self._process.wait()
        self.read_log()
        self._output.close()
        self._live.discard(self)
