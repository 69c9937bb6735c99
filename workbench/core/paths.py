"""Where the user's state and the shipped files are."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries app.py, pages and data inside the package; a checkout has them beside it.
APP_DIR = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
DATA_DIR = APP_DIR / "data"


def home() -> Path:
    """The folder that holds the user's results and jobs. A new one is its owner's alone."""
    chosen = os.environ.get("KV_WORKBENCH_HOME")
    default = platformdirs.user_data_path("kv-workbench", appauthor=False)
    folder = Path(chosen).expanduser().resolve() if chosen else default
    # Made here, before any writer can make it as a parent. One that fails says why itself.
    with suppress(OSError):
        folder.mkdir(0o700, parents=True)
    return folder


def startups_mark() -> Path:
    """Exists once a start-up has been stored. Until then, a plan need not load the store."""
    return home() / "has-startups"


def has_store() -> bool:
    """The store's libraries are slow to load, so a reader may ask this first."""
    return any((home() / name).exists() for name in ("results.duckdb", "spool"))
