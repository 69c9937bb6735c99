ALTER TABLE runs ADD COLUMN cache_bytes_per_token BIGINT; -- in all attention layers, before padding; NULL when unknown

-- A measured run's tokens, replayed in the torch engine. The newest rows of an experiment count.
CREATE TABLE cross_checks (
    experiment_id VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    checked_at TIMESTAMP NOT NULL, -- UTC
    outcome VARCHAR NOT NULL, -- agrees, kernel, smaller, unsure, other_model or not_emulated
    prompts INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    measured_nats DOUBLE, -- how far the replayed token's probability moved on vLLM, as a mean KL
    format_nats DOUBLE, -- the same, with the declared format emulated
    noise_nats DOUBLE, -- the same, between the measured and the emulated baseline
    format_correlation DOUBLE, -- over tokens, of the measured and the emulated change
    behaviour VARCHAR, -- truncation, fp8_query or both; NULL when none matches
    behaviour_nats DOUBLE, -- as format_nats, with that behaviour
    behaviour_correlation DOUBLE,
    obstacle VARCHAR -- why it was not emulated
);
