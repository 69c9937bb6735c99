"""Writing a file so that it is never seen half written."""

import os
import threading
from pathlib import Path

from workbench.core.errors import InputError, WorkbenchError


def write_whole(path: Path, content: str | bytes, durable: bool = False, mode: int = 0o666) -> None:
    """A reader sees the old content or the new, never a part. `durable` outlasts a power cut."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        if durable:
            path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(mode)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as problem:
        partial.unlink(missing_ok=True)
        raise WorkbenchError(f"Cannot write in {path.parent}: {problem.strerror}.") from None


def write_file(path: str | Path, data: bytes) -> Path:
    """To a path that the user gave. A file that was there stays whole if this one fails."""
    target = Path(path).expanduser()
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: give a file's name, in a folder that exists.")
    if target.exists() and not target.is_file():
        target.write_bytes(data)  # a pipe or a device cannot be replaced
    else:
        write_whole(target.resolve(), data, durable=True)
    return target
