"""Which program starts vLLM here, and which release it is. Both come from the environment only."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from workbench.core.errors import InputError
from workbench.core.releases import Version, parse_version

COMMAND_VARIABLE = "KV_WORKBENCH_VLLM_COMMAND"
VERSION_VARIABLE = "KV_WORKBENCH_VLLM_VERSION"
INSTALL_COMMAND = "uv run --extra vllm streamlit run app.py"
_OLDEST = Version(0, 20)


def launch_command() -> list[str] | None:
    """The words before the model's name, such as `vllm serve`. None when there is no vLLM."""
    if chosen := os.environ.get(COMMAND_VARIABLE, "").strip():
        try:
            return shlex.split(chosen)
        except ValueError as problem:
            raise InputError(f"{COMMAND_VARIABLE} is not a shell command: {problem}.") from None
    program = shutil.which("vllm", path=Path(sys.executable).parent) or shutil.which("vllm")
    return [program, "serve"] if program else None


def require_launcher() -> tuple[list[str], Version]:
    command = launch_command()
    if command is None:
        raise InputError(
            f"vLLM is not installed. Install it with `{INSTALL_COMMAND}`, set {COMMAND_VARIABLE}, "
            "attach to running servers, or use the torch engine."
        )
    release = parse_version(os.environ.get(VERSION_VARIABLE) or _ask_version(tuple(command)))
    if release < _OLDEST:
        raise InputError(f"Launching needs vLLM {_OLDEST} or later, and this is {release}.")
    return command, release


@functools.cache
def _ask_version(command: tuple[str, ...]) -> str:
    if Path(command[0]) == Path(sys.executable).with_name("vllm"):
        return metadata.version("vllm")
    if "-m" in command:
        question = [*command[: command.index("-m")], "-c", "import vllm; print(vllm.__version__)"]
    else:
        question = [*command[:-1], "--version"]
    try:
        answer = subprocess.run(question, capture_output=True, text=True, timeout=300).stdout
    except (OSError, subprocess.TimeoutExpired) as problem:
        raise InputError(f"Cannot run {command[0]}: {problem}. Check {COMMAND_VARIABLE}.") from None
    versions = re.findall(r"^\d+\.\d+\S*$", answer, re.MULTILINE)
    if not versions:
        raise InputError(f"`{shlex.join(question)}` gave no version. Set {VERSION_VARIABLE}.")
    return str(versions[-1])
