-- A diagnosis: what each head puts in the cache, against the studied variant's FP8 limits.
CREATE TABLE cache_ranges (
    experiment_id VARCHAR NOT NULL,
    layer INTEGER NOT NULL,
    head INTEGER NOT NULL,
    part VARCHAR NOT NULL, -- keys or values
    largest_magnitude DOUBLE NOT NULL,
    scale DOUBLE NOT NULL,
    saturated_share DOUBLE NOT NULL, -- above 448 × scale
    underflow_share DOUBLE NOT NULL -- not zero, but rounded to zero
);

-- A diagnosis: each setting that was replayed on the prompts that chose the recipe.
CREATE TABLE cache_trials (
    experiment_id VARCHAR NOT NULL,
    study VARCHAR NOT NULL, -- part, format, scales, layer or skip
    label VARCHAR NOT NULL,
    variant VARCHAR NOT NULL,
    layer INTEGER, -- in the layer study, the only one with an FP8 cache
    skipped_layers INTEGER NOT NULL,
    cache_share DOUBLE NOT NULL, -- bytes, as a share of a 16-bit cache's
    mean_kl_nats DOUBLE NOT NULL,
    kl_high_nats DOUBLE, -- the upper end of its interval
    clear_flip_share DOUBLE NOT NULL,
    chosen BOOLEAN NOT NULL -- the recipe that was then run on other prompts
);
