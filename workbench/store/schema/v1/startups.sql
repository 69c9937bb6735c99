-- One imported vLLM start-up log. Sizes are for one GPU, and NULL where the log does not say.
CREATE TABLE startups (
    startup_id VARCHAR NOT NULL,
    created_at TIMESTAMP NOT NULL, -- UTC
    name VARCHAR, -- the file that it came from
    origin VARCHAR NOT NULL, -- always imported
    model VARCHAR,
    vllm_version VARCHAR,
    gpu VARCHAR, -- named at import, or recognized in the log
    gpu_memory_gib DOUBLE, -- CUDA's total
    tensor_parallel_size INTEGER,
    flags_json VARCHAR, -- the flags that the planner follows
    kv_cache_dtype VARCHAR, -- with auto resolved
    backend VARCHAR, -- the attention backend
    weights_gib DOUBLE,
    activation_gib DOUBLE,
    non_torch_gib DOUBLE,
    cuda_graph_gib DOUBLE,
    kv_pool_gib DOUBLE,
    kv_tokens BIGINT, -- as logged; before 0.20 this understates a hybrid model's capacity
    max_concurrency DOUBLE,
    overhead_gib DOUBLE, -- the budget less weights and cache
    predicted_overhead_gib DOUBLE, -- the same, as the planner had it at import
    failure VARCHAR, -- the root cause; NULL when it started
    remedy VARCHAR
);
