"""Which kind of file a text is, and the servers in it."""

import re
from dataclasses import replace

import yaml

from workbench.core.allow_list import HIDDEN
from workbench.core.errors import InputError
from workbench.memory.deployments import launches, python_calls, unit_files
from workbench.memory.deployments.placed import Text
from workbench.memory.deployments.scope import File, Scope
from workbench.memory.deployments.server import Server, count
from workbench.memory.deployments.yaml_files import yaml_servers

_YAML_KEYS = re.compile(
    r"""(?m)^[ \t]{0,80}\{? ?"?(services|apiVersion|kind|containers|servingEngineSpec)"? ?:"""
)
_YAML_START = re.compile(r"""(?:-[ \t]+|[\[{]\s*+)*+["']?[\w.-]+["']? ?:(?:\s|$|["\[{\d])""")
_PYTHON_IMPORT = re.compile(r"(?m)^(import [\w.]+|from [\w.]+ import )")
_SLURM_GPUS = re.compile(r"(?m)^#SBATCH +--(?:gres[= ]gpu(?::[A-Za-z]\w*)?:|gpus[= ])(\d+)\b")


def servers_in(file: File) -> tuple[list[Server], str]:
    """With them comes the usual name for such a file."""
    try:
        found, usual_name = _by_kind(file)
    except yaml.MarkedYAMLError as problem:
        line = problem.problem_mark.line + 1 if problem.problem_mark else "unknown"
        hint = " If it is a template, render it first with `helm template`."
        said = f"{file.name} is not YAML: {_without_quotations(str(problem.problem))}"
        raise InputError(f"{said}, on line {line}.{hint * ('{{' in file.text.value)}") from None
    except SyntaxError as problem:
        cause, line = _without_quotations(problem.msg), (problem.lineno or 2) - 1
        raise InputError(f"{file.name} is not Python: {cause}, on line {line}.") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{file.name} cannot be read: it is nested too deeply.") from None
    except InputError as problem:
        raise InputError(f"{file.name} cannot be read: {str(problem).rstrip('.')}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as problem:
        # PyYAML's constructors raise these for a value that does not suit its tag.
        cause = _without_quotations(str(problem)).rstrip(".")
        raise InputError(f"{file.name} cannot be read: {cause}.") from None
    if len(found) > launches.MAX_SERVERS:
        raise InputError(
            f"{file.name} starts more than the limit of {launches.MAX_SERVERS} servers."
        )
    if not found:
        raise InputError(
            f"{file.name} starts no vLLM server. What can be read is a `vllm serve` or `docker "
            "run` command, a script, YAML or unit file that holds one, a chart's values, vLLM's "
            "--config file, or Python that calls LLM(...). A log is imported instead."
        )
    return found, usual_name


def _without_quotations(cause: str) -> str:
    """A parser quotes what it stumbled on, such as a password that starts with * or !."""
    return re.sub(
        r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""",
        lambda quoted: quoted[0] if re.fullmatch(r".(.|\\.|<[a-z ]+>).", quoted[0]) else HIDDEN,
        cause[:1000],
    )


def _by_kind(file: File) -> tuple[list[Server], str]:
    text = file.text.value
    lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] != "#"]
    code = "\n".join(line for line in lines if not line.startswith("---"))
    if re.match(r"\s*+#!.*\b(ba|z|da|k)?sh\b", text):
        return _script(file, pasted=False) or _python(file, code), "serve.sh"
    if unit_files.IS_DOCKERFILE.match(text):
        return unit_files.dockerfile_servers(file), "Dockerfile"
    is_python = bool(python_calls.CALL.search(code) or _PYTHON_IMPORT.search(code))
    is_yaml = bool(_YAML_KEYS.search(text))
    if is_yaml or (_YAML_START.match(code) and not is_python):
        try:
            usual_name = "compose.yaml" if re.search(r"(?m)^services:", code) else "vllm.yaml"
            return yaml_servers(file, text), usual_name
        except yaml.YAMLError:
            # A Makefile, or a command under a heading, begins as YAML does.
            if is_yaml or not re.search(r"(?m)^@?(\S+ )*?\S*vllm serve", code[:50_000]):
                raise
    elif unit_files.IS_UNIT.search(text) and code[0] in "[;":
        return list(unit_files.unit_servers(file)), "vllm.service"
    elif is_python:
        try:
            if found := python_calls.python_servers(file):
                return found, "serve.py"
        except SyntaxError:
            if not launches.NAMES_VLLM.search(code):
                raise
    return _script(file, pasted=True), "serve.sh"


def _python(file: File, code: str) -> list[Server]:
    if python_calls.CALL.search(code):
        raise InputError("its LLM(...) is in Python within a script. Give that Python by itself")
    return []


def _script(file: File, pasted: bool) -> list[Server]:
    script = file.text
    if re.match(r"\s*+(--|[–—])[a-z]", script.value):
        script = Text.of("vllm serve ", 1) + script.stripped()
    elif not re.search(r"(?i)vllm|(docker|podman)\s|\.sh\b", script.value):
        return []
    found = launches.in_script(script, Scope(file, scripts=(file.name,)), pasted)
    asked = _SLURM_GPUS.search(file.text.value)
    several_nodes = re.search(r"(?m)^#SBATCH +(--nodes[= ]|-N ?+)(?!1\b)", file.text.value)
    if len(found) == 1 and asked and not several_nodes:
        gpus = file.text[asked.start(1) : asked.end(1)]
        return [replace(found[0], gpu_count=count(gpus.value), gpu_texts=[gpus])]
    return found
