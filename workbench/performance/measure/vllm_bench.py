"""Sends a load with vLLM's own `vllm bench serve`.

vLLM's Rust client is not used for conversations: in 0.35 it starts them all at once instead of
replacing one that has ended, and its chat template lengthens the prompts.
"""

import json
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.load import Load
from workbench.core.outside_text import quoted, without_secrets
from workbench.engines.vllm.client import Client
from workbench.engines.vllm.launcher import launch_command
from workbench.engines.vllm.process import GuardedProcess
from workbench.engines.vllm.transport import auth_headers
from workbench.performance.benchmark_file import read_benchmark
from workbench.performance.measure import timed_trace
from workbench.performance.measure.spec import SpeedLoad, SpeedSpec
from workbench.performance.points import LoadFigures

# What `vllm bench serve` runs, for an installation that is started with `python -m`.
_ENTRY = (
    "from vllm.benchmarks.serve import add_cli_args, main;"
    "from vllm.utils.argparse_utils import FlexibleArgumentParser as Parser;"
    "parser = Parser(); add_cli_args(parser); main(parser.parse_args())"
)
_ERROR = re.compile(r"^[\w.]*(Error|Exception)\b|: error: ")
_GUARD_LINE = "The process ended with status"


def bench_command() -> list[str] | None:
    """None without vLLM, or behind a wrapper such as a container, whose files we cannot read."""
    match launch_command():
        case [program, "serve"] if Path(program).name == "vllm":
            return [program, "bench", "serve"]
        case [python, "-m", module, *_] if module.startswith("vllm."):
            return [python, "-c", _ENTRY]
    return None


def bench_arguments(
    spec: SpeedSpec, url: str, served_name: str, step: SpeedLoad, seed: int, result: Path
) -> list[str]:
    """For a trace, it also writes the file that they name, beside `result`."""
    options = {
        "base-url": url,
        "model": spec.model,
        "served-model-name": served_name,
        **_dataset(step.load, result.with_name("trace.jsonl")),
        "num-prompts": step.requests,
        "seed": seed,
        "temperature": 0,
        # Its test request and an earlier run with this seed would both leave prefixes to hit.
        "ready-check-timeout-sec": 0,
        "extra-body": json.dumps({"cache_salt": secrets.token_hex(16)}),
        "metric-percentiles": "50,95,99",
        "result-filename": result,
    }
    switches = ["--ignore-eos", "--save-result", "--save-detailed", "--disable-tqdm"]
    switches += ["--trust-remote-code"] * spec.trust_remote_code
    return [f"--{name}={value}" for name, value in options.items()] + switches


def can_send(step: SpeedLoad) -> bool:
    """It cannot send one prompt twice, nor start a conversation when another has ended."""
    if step.sweep == "traffic":
        return bool(timed_trace.chunk_tokens(step.load))
    return not step.sweep.startswith("prefix")


def _dataset(load: Load, trace_file: Path) -> dict[str, object]:
    if chunk_tokens := timed_trace.chunk_tokens(load):
        timed_trace.write_trace(load, chunk_tokens, trace_file)
        return {
            "dataset-name": "timed_trace",
            "dataset-path": trace_file,
            "timed-trace-chunk-hash-size": chunk_tokens,
        }
    return {
        "dataset-name": "random",
        "random-input-len": load.input_len,
        "random-output-len": load.output_len,
        "max-concurrency": load.concurrency,
    }


def run_bench(
    command: list[str],
    spec: SpeedSpec,
    client: Client,
    step: SpeedLoad,
    seed: int,
    tick: Callable[[], None],
) -> LoadFigures:
    environment = {
        "VLLM_NO_USAGE_STATS": "1",
        # A trace's tokens are drawn by Python's hash, and every variant must get the same.
        "PYTHONHASHSEED": "0",
        # It sends this variable as the key, and a key for another service must not go out.
        "OPENAI_API_KEY": auth_headers(client.url).get("Authorization", "").removeprefix("Bearer "),
    }
    if not client.uses_proxy_settings:
        environment |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost,::1")
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        arguments = bench_arguments(spec, client.url, client.served["id"], step, seed, result)
        process = GuardedProcess([*command, *arguments], environment)
        try:
            while process.running:
                tick()
                time.sleep(0.2)
        finally:
            process.stop()
        if not result.exists():
            print(without_secrets(process.log), file=sys.stderr)
            raise WorkbenchError(f"`vllm bench serve` failed: {_cause(process.log)}")
        text = without_secrets(result.read_text("utf-8"))
        return read_benchmark(text, "vllm bench serve's result")[0].point


def _cause(log: str) -> str:
    """The last error, or else the last line of its own. Warnings at exit often follow the error."""
    lines = [line for line in log.splitlines() if line.strip()]
    own = [line for line in lines if not line.startswith(_GUARD_LINE)]
    errors = [line for line in own if _ERROR.search(line)]
    return quoted((errors or own or lines or ["it printed nothing."])[-1].strip(), 500)
