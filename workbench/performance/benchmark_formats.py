"""The fields that are read from the JSON of `vllm bench`, guidellm and aiperf.

guidellm 0.3 and 0.8 are tested. aiperf's fields were read from the source of 0.13.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, Field, TypeAdapter


def _not_a_switch(value: object) -> object:
    """pydantic would read true as 1."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _at(*paths: str, **options: Any) -> Any:
    """A field at the first of these dotted paths that the file has."""
    choices = AliasChoices(*(AliasPath(*path.split(".")) for path in paths))
    return Field(validation_alias=choices, **options)


Number = Annotated[float, Field(ge=0, lt=1e15, allow_inf_nan=False), BeforeValidator(_not_a_switch)]
Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_a_switch)]
NUMBERS = TypeAdapter(dict[str, Number])

# What `vllm bench` saves and prints that adds nothing to a stored result. It is passed over.
VLLM_UNUSED = re.compile(
    r"date|backend|endpoint_type|label|tokenizer_id|best_of|use_beam_search|generated_texts"
    r"|start_times|latencies|queue_times|(request|input|total_token)_throughput|request_goodput"
    r"|max_output_tokens_per_s|max_concurrent_requests|rtfx|model_id"
    r"|(mean|median|std|p[\d.]+)_(ttft|tpot|itl|e2el)_ms|percentiles_\w+"
    r"|(request|total token|peak output token) throughput .*|peak concurrent requests"
    r"|(mean|median|p[\d.]+) (ttft|tpot|itl|e2el) .*",
    re.IGNORECASE,
)


class VllmRun(BaseModel):
    completed: Count
    duration: Number
    failed: Count | None = None
    num_prompts: Count | None = None
    max_concurrency: Count | None = None
    request_rate: Number | None = None
    # Of single requests, with --save-detailed.
    input_lens: list[Count] | None = None
    output_lens: list[Count] | None = None
    ttfts: list[Number] | None = None
    itls: list[list[Number]] | None = None
    errors: list[object] | None = None


class VllmTotals(BaseModel):
    """Read only where a request completed."""

    output_throughput: Number
    total_input_tokens: Number
    total_output_tokens: Number


class VllmThroughput(BaseModel):
    """The JSON has the first four. The console has the rates, and all but the oldest the rest."""

    requests_per_second: Number
    tokens_per_second: Number
    num_requests: Count | None = None
    elapsed_time: Number | None = None
    output_throughput: Number | None = None
    total_input_tokens: Number | None = None
    total_output_tokens: Number | None = None
    num_prompts: Count | None = None


class Strategy(BaseModel):
    type_: str
    streams: Count | None = None
    rate: Number | None = None


class GuidellmRun(BaseModel):
    """Early releases keep the settings under `args` and `worker`, and the totals at the top."""

    strategy: Strategy = _at("config.strategy", "args.strategy")
    successful: Count = _at("metrics.request_totals.successful", "request_totals.successful")
    errored: Count = _at("metrics.request_totals.errored", "request_totals.errored")
    duration: Number
    model: object = _at(
        "config.backend.model", "args.backend.model", "worker.backend_model", default=None
    )


class GuidellmLatency(BaseModel):
    mean: Number | None
    p50: Number | None = _at("median")
    p95: Number | None = _at("percentiles.p95")
    p99: Number | None = _at("percentiles.p99")


class GuidellmTotals(BaseModel):
    """Read only where a request completed."""

    input_tokens: Number = _at("metrics.prompt_token_count.successful.mean")
    output_tokens: Number = _at("metrics.output_token_count.successful.mean")
    output_tokens_per_s: Number = _at("metrics.output_tokens_per_second.successful.mean")
    ttft: GuidellmLatency = _at("metrics.time_to_first_token_ms.successful")
    # guidellm's inter-token latency is a mean for each request, which vLLM calls TPOT. Its own
    # TPOT includes the first token, and it keeps no single gaps.
    tpot: GuidellmLatency = _at("metrics.inter_token_latency_ms.successful")


class GuidellmReport(BaseModel):
    benchmarks: list[dict[str, object]]
    labels: dict[str, object] | None = _at("config.metadata.labels", default=None)


class AiperfFigure(BaseModel):
    avg: Number


class AiperfDuration(AiperfFigure):
    unit: Literal["sec"]


class AiperfRate(AiperfFigure):
    unit: Literal["tokens/sec"]


class AiperfLatency(BaseModel):
    unit: Literal["ms"]
    mean: Number | None = _at("avg", default=None)
    p50: Number | None = None
    p95: Number | None = None
    p99: Number | None = None


class AiperfLoad(BaseModel):
    concurrency: Count | None = None
    rate: Number | None = _at("rate", "request_rate", default=None)
    exclude_from_results: bool = False


class AiperfRun(BaseModel):
    """Early releases keep the load under `loadgen`, and later ones in a list of phases."""

    request_count: AiperfFigure
    error_request_count: AiperfFigure | None = None
    benchmark_duration: AiperfDuration | None = None
    output_token_throughput: AiperfRate
    input_sequence_length: AiperfFigure
    output_sequence_length: AiperfFigure
    time_to_first_token: AiperfLatency | None = None
    # A mean for each request, which vLLM calls TPOT. The gaps between chunks are its ITL.
    inter_token_latency: AiperfLatency | None = None
    inter_chunk_latency: AiperfLatency | None = None
    was_cancelled: bool | None = None
    is_complete: bool | None = None
    phases: list[AiperfLoad] = _at("input_config.phases", default=[])
    loadgen: AiperfLoad | None = _at("input_config.loadgen", default=None)
    models: list[object] = _at(
        "input_config.models.items", "input_config.endpoint.model_names", default=[]
    )


AIPERF_UNUSED = re.compile(
    r"\w+_version|benchmark_id|input_config|run_info|(start|end)_time|\w+_timestamp|error_summary"
    r"|request_(throughput|latency)|total_\w+|output_token_(count|throughput_per_user)"
)
