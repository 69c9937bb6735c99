"""No file makes a reader crash, hang or fill the memory."""

import json
import random
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest

from tests.memory.test_deployments import FORMS
from tests.memory.test_scripts import KNOWN
from tests.memory.wrapped import WRAPPED
from tests.support import ROOT
from workbench.api.deployments import read_deployments
from workbench.core.errors import InputError

SERVE = "vllm serve a/b"
POD = "containers:\n- image: vllm/vllm-openai\n  args: [a/b]\n"


def chain(first, later, count=40):
    return first + "".join(later.format(n=n + 1, before=n) for n in range(count))


# Each file, and the words of its refusal. None is for one that is read.
HUGE = {
    "variables": (chain("A0=xx\n", "A{n}=$A{before}$A{before}\n") + SERVE, "expand past"),
    "arrays": (chain("A=(x)\n", 'A+=("${{A[@]}}")\n') + SERVE, "expand past"),
    "functions": (
        chain("f0() { :; }\n", "f{n}() {{ f{before}; f{before}; }}\n") + f"f19\n{SERVE}",
        "expand past",
    ),
    "loops": ("while a; do " * 40 + SERVE + "; done" * 40, "expand past"),
    "eval": (f"A='eval $A'; eval $A; {SERVE}", "nested too deeply"),
    "pipes": (SERVE + " a|" * 50_000, "pipes"),
    "brackets": ("( " * 20_000 + SERVE + " )" * 20_000, "nested too deeply"),
    "servers": (f"{SERVE} &\n" * 5000, "200 servers"),
    "stray flags": (SERVE + "\n--a 1" * 20_000, "expand past"),
    "a pod's variables": (
        chain(
            f"{POD}  env:\n  - {{name: A0, value: xx}}\n",
            "  - {{name: A{n}, value: $(A{before})$(A{before})}}\n",
        ),
        "expand past",
    ),
    "aliases": (chain(f"{POD}a0: &a0 [x]\n", "a{n}: &a{n} [*a{before}, *a{before}]\n"), "aliases"),
    "aliases as keys": (
        chain(f"{POD}a0: &a0 [x]\n", "? &a{n} [*a{before}, *a{before}]\n: 1\n"),
        "aliases",
    ),
    "a long alias": (f"model: &a {'x' * 100_000}\nb: [{'*a, ' * 5000}]", "aliases"),
    "Python's names": (
        chain("a0 = [1]\n", "a{n} = [a{before}, a{before}]\n") + "LLM(a40)",
        "expand past",
    ),
    "Python's text": (
        chain("a0 = 'x'\n", "a{n} = a{before} + a{before}\n") + "LLM(a40)",
        "expand past",
    ),
    "Python's powers": (
        chain("a0 = 9\n", "a{n} = a{before} ** a{before}\n") + "LLM('a/b', seed=a40)",
        None,
    ),
    "blank lines": ("\n" * 200_000 + SERVE + "\n" * 200_000, None),
    "blank lines in YAML": (" \n" * 100_000 + POD, None),
    "blank lines in Python": ("\n" * 200_000 + "LLM('a/b')", None),
    "spaces": (SERVE + " " * 200_000 + "--seed 1", None),
}
CAPPED = """
import json, resource, sys
from dataclasses import replace
from workbench.api.deployments import InputError, read_deployments
from workbench.api.startups import is_log
import psutil
used = psutil.Process().memory_info().vms
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
for name, text in json.load(sys.stdin).items():
    # The system ends a reader that hangs, after this much of a processor's time.
    spent = resource.getrusage(resource.RUSAGE_SELF)
    resource.setrlimit(resource.RLIMIT_CPU, (int(spent.ru_utime + spent.ru_stime) + 15, -1))
    try:
        assert not is_log(text)
        [found] = read_deployments(text)
        found.change(replace(found.flags, kv_cache_dtype="fp8"))
        print(json.dumps([name, None]), flush=True)
    except InputError as problem:
        print(json.dumps([name, str(problem)]), flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_a_huge_file_is_read_or_refused_under_a_cap_on_memory_and_time():
    given = json.dumps({name: text for name, (text, _) in HUGE.items()})
    child = subprocess.run(
        [sys.executable, "-c", CAPPED], input=given, text=True, capture_output=True, cwd=ROOT
    )
    said = dict(map(json.loads, child.stdout.splitlines()))
    assert list(said) == list(HUGE), child.stderr
    for name, (_, cause) in HUGE.items():
        assert cause in said[name] if cause else said[name] is None, (name, said[name])


PIECES = (
    *"\"'`$(){}[]<>|&;#*!\\:=,-\n\t\0é\ue000",
    *(
        "${",
        "$((",
        "<<E\n",
        "&a ",
        "*a ",
        "!!int ",
        "- ",
        ": ",
        "\\\n",
        "[]",
        "{}",
        "null",
        "--config ",
    ),
    *(" if ", " then ", " fi ", "9" * 30, "--max-model-len ", " vllm serve ", "docker run ", "**"),
)


def mutated(text, chance, pieces=PIECES):
    """With a few words or lines cut, repeated or replaced."""
    parts = re.findall(r"\w+|\W" if chance.random() < 0.7 else r".*\n?", text)
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(parts) + 1)
        new = chance.choice([[], [chance.choice(pieces)], chance.choices(parts or [""])])
        parts[start : start + chance.choice([0, 1, 1, 3])] = new
    return "".join(parts)


@pytest.mark.parametrize("samples", [FORMS, WRAPPED, KNOWN], ids=["forms", "wrappers", "scripts"])
def test_a_damaged_file_is_read_or_refused(samples):
    chance, read = random.Random(0), 0
    for sample in [*samples.values()] * 15:
        with suppress(InputError):
            for found in read_deployments(mutated(sample, chance)):
                found.change(replace(found.flags, kv_cache_dtype="fp8", max_model_len=None))
                read += 1
    assert read > 30
