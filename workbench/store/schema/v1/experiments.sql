-- One model and workload under several variants.
CREATE TABLE experiments (
    experiment_id VARCHAR NOT NULL,
    created_at TIMESTAMP NOT NULL, -- UTC
    kind VARCHAR NOT NULL, -- quality, diagnosis or speed
    name VARCHAR, -- as given at launch
    model VARCHAR NOT NULL,
    engine VARCHAR, -- torch or vllm
    origin VARCHAR NOT NULL, -- measured, emulated or imported
    device VARCHAR, -- the GPU or CPU that it ran on; NULL when unknown
    workload VARCHAR, -- the prompts or the load, in words
    variants VARCHAR[], -- as asked for; one that did not finish has no run
    spec_json VARCHAR, -- the whole request, from which it can be run again
    workbench_version VARCHAR
);

-- One variant's part of an experiment. The quality columns are NULL for a speed run.
CREATE TABLE runs (
    run_id VARCHAR NOT NULL,
    experiment_id VARCHAR NOT NULL,
    position INTEGER NOT NULL, -- 0 is the baseline, whose figures are its control
    created_at TIMESTAMP NOT NULL, -- UTC
    variant VARCHAR NOT NULL,
    origin VARCHAR NOT NULL, -- measured, emulated or imported
    weights_dtype VARCHAR,
    kv_dtype VARCHAR, -- as asked for
    resolved_kv_dtype VARCHAR, -- as the engine reported it; NULL when it did not
    settings_verified BOOLEAN, -- false where the settings are only declared
    scale_source VARCHAR,
    backend VARCHAR, -- the attention backend
    engine_version VARCHAR,
    max_model_len_tokens INTEGER,
    kv_pool_tokens BIGINT,
    prefix_caching BOOLEAN,
    speculation VARCHAR, -- 'off', or the speculative config; NULL when unknown
    enforce_eager BOOLEAN,
    kl_method VARCHAR, -- 'exact' (whole vocabulary) or 'lower_bound' (top-k logprobs)
    scored_by VARCHAR, -- 'replay', or 'decode' where replay would under-report
    mean_kl_nats DOUBLE, -- a token, from the baseline
    top1_agreement DOUBLE, -- share of positions with the baseline's top token
    verdict VARCHAR, -- within_margin, degraded or inconclusive, by the margins at launch
    verdict_reason VARCHAR,
    warnings VARCHAR[],
    command VARCHAR, -- what started the server
    log VARCHAR -- the engine's start-up log
);

-- The prompts of a quality experiment. Each assistant turn of a transcript is one row.
CREATE TABLE prompts (
    experiment_id VARCHAR NOT NULL,
    prompt_index INTEGER NOT NULL,
    cluster INTEGER NOT NULL, -- rows with one value count as one sample
    text VARCHAR NOT NULL, -- the last message
    task VARCHAR,
    language VARCHAR,
    expected_json VARCHAR,
    prompt_tokens INTEGER NOT NULL,
    prompt_sha256 VARCHAR NOT NULL, -- of the token ids that were sent
    recorded BOOLEAN NOT NULL, -- the replayed tokens come from a transcript, not the baseline
    tool_format VARCHAR, -- 'template' or 'system prompt'; NULL without tools
    needle_context_tokens INTEGER, -- the length asked for
    needle_depth DOUBLE -- 0 is the start of the context, 1 the end
);

-- What each variant wrote by itself.
CREATE TABLE outputs (
    experiment_id VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    prompt_index INTEGER NOT NULL,
    text VARCHAR NOT NULL,
    token_ids INTEGER[] NOT NULL,
    pieces VARCHAR[] NOT NULL, -- the text that each token completes; '' inside a character
    finish_reason VARCHAR, -- stop or length
    first_divergence INTEGER, -- the first position that differs from the baseline; NULL if none
    correct BOOLEAN, -- NULL for a prompt with no checked answer
    collapse VARCHAR -- loop, one symbol or empty; NULL for none
);

-- The baseline's tokens, scored under each variant in the same context.
CREATE TABLE tokens (
    experiment_id VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    prompt_index INTEGER NOT NULL,
    position INTEGER NOT NULL, -- in the baseline's output, from 0
    context_tokens INTEGER NOT NULL, -- how many tokens come before it
    token_id INTEGER NOT NULL,
    text VARCHAR NOT NULL, -- the text that it completes; '' inside a character
    kl_nats FLOAT, -- from the baseline's distribution to this run's
    flipped BOOLEAN, -- the two top tokens differ
    baseline_margin_nats FLOAT, -- between the baseline's top two
    baseline_logprob_nats FLOAT, -- of token_id
    logprob_nats FLOAT, -- of token_id
    top_ids INTEGER[], -- this run's likeliest tokens, best first
    top_logprobs_nats FLOAT[],
    baseline_top_ids INTEGER[], -- held by the baseline's run only
    baseline_top_logprobs_nats FLOAT[]
);

-- The text of each token id that a run mentions.
CREATE TABLE vocabulary (
    experiment_id VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    token_id INTEGER NOT NULL,
    text VARCHAR NOT NULL
);
