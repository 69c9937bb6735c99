"""Runs a command, and ends its whole process group when it exits or our standard input closes.

The owner holds the other end of that pipe, so the GPU is freed even if the owner is killed.
This file runs as a script, in a new session, and imports only the standard library.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys

GRACE_S = 10
_PR_SET_PDEATHSIG = 1


def _end_with_parent() -> None:
    """Covers the case where this guard is itself killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def main(command: list[str]) -> None:
    # A handler, since children would inherit an ignored signal.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=_end_with_parent)
        while child.poll() is None and not select.select([sys.stdin], [], [], 0.2)[0]:
            pass
        if child.returncode is not None:
            print(f"The process ended with status {child.returncode}.", flush=True)
        os.killpg(0, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_S)
    except OSError as problem:
        print(f"OSError: cannot run {command[0]}: {problem.strerror}", flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1:])
