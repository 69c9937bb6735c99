-- One load sent to one variant's server. Latencies are defined as in `vllm bench serve`.
CREATE TABLE speed_points (
    experiment_id VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    sweep VARCHAR NOT NULL, -- concurrency, context, prefix_miss, prefix_hit or imported
    start_index INTEGER NOT NULL, -- which start of the server, from 0
    repeat_index INTEGER NOT NULL, -- within that start, from 0
    load_generator VARCHAR NOT NULL, -- vllm bench serve, guidellm or built-in
    input_tokens DOUBLE, -- mean of a request, as the server counted them
    output_tokens DOUBLE, -- mean of a request
    concurrency INTEGER, -- the most requests in flight; NULL where only a rate was set
    request_rate_per_s DOUBLE, -- NULL where each request followed the last at once
    completed_requests INTEGER NOT NULL,
    failed_requests INTEGER, -- NULL when unknown
    first_error VARCHAR,
    duration_s DOUBLE,
    output_tokens_per_s DOUBLE,
    ttft_mean_ms DOUBLE, -- time to first token
    ttft_p50_ms DOUBLE,
    ttft_p95_ms DOUBLE,
    ttft_p99_ms DOUBLE,
    tpot_mean_ms DOUBLE, -- a request's time per output token after the first
    tpot_p50_ms DOUBLE,
    tpot_p95_ms DOUBLE,
    tpot_p99_ms DOUBLE,
    itl_mean_ms DOUBLE, -- gaps between streamed chunks, pooled over requests
    itl_p50_ms DOUBLE,
    itl_p95_ms DOUBLE,
    itl_p99_ms DOUBLE,
    peak_gpu_memory_gib DOUBLE, -- from NVML, on the fullest GPU; NULL for an attached server
    peak_cache_use DOUBLE, -- share of the cache pool, sampled from /metrics
    peak_waiting_requests INTEGER,
    preemptions INTEGER,
    prefix_hit_share DOUBLE, -- of prompt tokens; near 0 except in a prefix_hit sweep
    result_sha256 VARCHAR, -- of an imported result, so that it is stored once
    client_cpu_share DOUBLE, -- of one core, for the built-in generator; near 1 it limits the load
    gpu_count INTEGER -- behind the server; NULL when not declared, which is taken as one
);
