"""`kv-workbench app`: the web app."""

import argparse
import os
import sys

from workbench.cli._common import Commands, add_command
from workbench.core.errors import InputError
from workbench.core.paths import APP_DIR


def register(commands: Commands) -> None:
    parser = add_command(commands, "app", serve, "Open the web app.", json_output=False)
    parser.add_argument("--port", type=int, metavar="N", help="default: 8501, or the next free one")
    parser.add_argument("--address", default="127.0.0.1", help="default: this machine only")
    parser.add_argument(
        "--read-only",
        action=argparse.BooleanOptionalAction,
        help="no launching, importing, editing or deleting; the default off loopback",
    )


def serve(args: argparse.Namespace) -> None:
    if args.port is not None and not 1 <= args.port <= 65535:
        raise InputError(f"--port must be from 1 to 65535, not {args.port}.")
    if args.read_only is not None:
        os.environ["KV_WORKBENCH_READ_ONLY"] = str(int(args.read_only))
    # On the command line, these outrank any Streamlit configuration in the current folder.
    options = [f"--server.address={args.address}", "--browser.gatherUsageStats=false"]
    options += [] if args.port is None else [f"--server.port={args.port}"]
    if args.address in ("0.0.0.0", "::", ""):
        # Streamlit would otherwise ask a web service for this machine's public address.
        options.append("--browser.serverAddress=localhost")
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(APP_DIR / "app.py"), *options]
    os.execv(sys.executable, command)
