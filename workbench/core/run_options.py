"""The options of an experiment. The reasons for the margins' defaults are in docs/quality.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.core.fields import option
from workbench.core.flags import FlagOptions
from workbench.core.load import LoadOptions

OUTPUT_TOKENS = 64
# An edit that quotes a whole line does not fit in the usual limit.
AGENT_OUTPUT_TOKENS = 192
MAX_SEED = 2**32 - 1
# The options of `Load` that a timing takes beside its own two lengths.
TRAFFIC_OPTIONS = (
    *("concurrency", "turns", "turn_len", "think_s", "shared_len", "trace", "trace_speed"),
    *("request_rate", "burstiness", "length_cv", "random_range_ratio", "prefix_share"),
    *("num_prompts", "prompts"),
)


@dataclass(frozen=True)
class ForEngine:
    name: str | None = option(None, str, "What to call the experiment.")
    timeout_s: float | None = option(None, float, "Stop after this long.")
    trust_remote_code: bool = option(False, bool, "Run the model's own code.")
    launch_anyway: bool = option(
        False, bool, "Start although the planner or `doctor` says that it cannot run."
    )


@dataclass(frozen=True)
class ForOutputs:
    field: str | None = option(None, str, "The column or key of a file that holds the prompt.")
    encoding: str | None = option(None, str, "A file's, such as cp949. By default it is detected.")
    max_tokens: int | None = option(
        None,
        int,
        f"The longest output: {OUTPUT_TOKENS} by default, and {AGENT_OUTPUT_TOKENS} for agent.",
        label="Output (tokens)",
        span=(1, 32_768),
    )
    top_k: int = option(20, int, "How many logprobs to keep at each position.", span=(2, 200))
    chat_template: bool | None = option(None, bool, "On by default. Off sends plain text.")
    thinking: bool | None = option(None, bool, "By default as the chat template has it.")
    temperature: float = option(
        0.0,
        float,
        "0 is greedy. At 1, vLLM gives an estimate of KL, and not only a lower bound.",
        label="Temperature",
        span=(0, 2),
        step=0.1,
    )
    seed: int = option(
        0, int, "Every variant samples with the same seed.", label="Seed", span=(0, MAX_SEED)
    )
    samples: int = option(
        1,
        int,
        "Texts for each prompt. In the statistics they count as one prompt.",
        label="Samples for each prompt",
        span=(1, 64),
    )
    tool_arguments: str = option(
        "exact",
        str,
        "loose overlooks case, spacing, and valid calls or arguments that were not expected.",
        choices=("exact", "loose"),
    )


@dataclass(frozen=True)
class ForKernels:
    """What only a comparison on vLLM can do."""

    chat_completions: bool = option(
        False, bool, "Ask /v1/chat/completions for tool calls, which tests vLLM's own parser."
    )
    tool_call_parser: str | None = option(
        None, str, "The same, on launched servers with this parser, such as hermes."
    )
    cross_check: bool = option(
        False,
        bool,
        "Then replay the measured tokens in the torch engine: is it the format or the kernel?",
    )


@dataclass(frozen=True)
class ForMargins:
    margin_kl_nats: float = option(
        0.01,
        float,
        "The most mean KL, in nats a token.",
        label="Mean KL (nats)",
        span=(1e-12, 100),
        step=0.001,
    )
    margin_flip_share: float = option(
        0.02,
        float,
        "The largest share of top tokens that may flip, near ties apart.",
        label="Clear flips (%)",
        span=(1e-12, 1),
        step=0.5,
        percent=True,
    )
    margin_near_tie_nats: float = option(
        0.25,
        float,
        "The baseline's top two tokens are a near tie when this close.",
        label="Near tie (nats)",
        span=(0, 100),
        step=0.05,
    )
    margin_task_drop: float = option(
        0.05,
        float,
        "The largest drop in a task's score.",
        label="Task drop (% points)",
        span=(0, 1),
        step=1,
        percent=True,
    )
    margin_confidence: float = option(
        0.95,
        float,
        "The level of the intervals.",
        label="Level of intervals (%)",
        span=(0.5, 0.999),
        step=1,
        percent=True,
    )
    margin_min_prompts: int = option(
        12,
        int,
        "The fewest prompts that can approve a variant.",
        label="Fewest prompts to approve",
        span=(3, 10**6),
    )


@dataclass(frozen=True)
class ForTimings:
    prefix_tokens: int | None = option(
        None,
        int,
        "Also time a prefix-cache hit against a miss, at this prompt length.",
        label="Prefix-cache experiment (tokens)",
        span=(1, 2**24),
        empty="off",
    )
    input_len: int = option(
        128,
        int,
        "The prompt length of the concurrency sweep. In a conversation, the first.",
        label="Prompt in the concurrency sweep (tokens)",
        span=(1, 2**24),
    )
    output_len: int = option(
        128, int, "The output length of every request.", label="Output (tokens)", span=(2, 2**20)
    )
    requests_per_client: int = option(
        4,
        int,
        "Requests, or conversations, that each client sends in one load.",
        label="Requests from each client",
        span=(1, 1000),
    )
    repeats: int = option(
        2, int, "Times that each load is sent to one server.", label="Repeats", span=(1, 100)
    )
    starts: int = option(
        1,
        int,
        "Fresh starts of each server. Two starts can differ by more than repeats do.",
        label="Fresh server starts",
        span=(1, 20),
    )
    load_generator: str = option(
        "auto",
        str,
        "auto is `vllm bench serve` where it is installed.",
        choices=("auto", "vllm", "built-in"),
    )
    gpu: str | None = option(
        None, str, "The card behind running servers. Say how many with the parallel sizes."
    )


class EngineOptions(FlagOptions, total=False):
    """`ForEngine`, what vLLM is given and where it runs, as keywords for a type checker."""

    name: str | None
    timeout_s: float | None
    trust_remote_code: bool
    launch_anyway: bool
    tags: Sequence[str]
    urls: Sequence[str]
    vllm_args: str | Sequence[str] | None


class RunOptions(EngineOptions, total=False):
    """The same, with `ForOutputs`, `ForKernels` and `ForMargins`."""

    field: str | None
    encoding: str | None
    max_tokens: int | None
    top_k: int
    chat_template: bool
    thinking: bool | None
    temperature: float
    seed: int
    samples: int
    tool_arguments: Literal["exact", "loose"]
    chat_completions: bool
    tool_call_parser: str | None
    cross_check: bool
    margin_kl_nats: float | None
    margin_flip_share: float | None
    margin_near_tie_nats: float | None
    margin_task_drop: float | None
    margin_confidence: float | None
    margin_min_prompts: int | None


class TimingOptions(EngineOptions, LoadOptions, total=False):
    """The same, with `ForTimings` and a load."""

    prefix_tokens: int | None
    requests_per_client: int | None
    repeats: int | None
    starts: int | None
    load_generator: Literal["auto", "vllm", "built-in"]
    gpu: str | None
