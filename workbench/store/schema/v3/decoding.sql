-- What each variant wrote by itself on vLLM, scored under the baseline.
CREATE TABLE decoded_tokens (
    experiment_id VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    prompt_index INTEGER NOT NULL,
    sent VARCHAR NOT NULL, -- first; again, to be found in the prefix cache; or alone, outside a batch
    position INTEGER NOT NULL, -- in this run's own reply, from 0
    token_id INTEGER, -- NULL in the one row of a reply that has no token
    text VARCHAR NOT NULL, -- the text that it completes; '' inside a character
    parts BOOLEAN NOT NULL, -- the first token that is not the baseline's
    kl_nats FLOAT, -- from the baseline's distribution to the decoded one; a lower bound
    shortfall_nats FLOAT, -- the baseline's best logprob, less its logprob of token_id
    top_shortfall_nats FLOAT -- the same for this run's top token, which sampling may pass over
);

ALTER TABLE runs ADD COLUMN replay_only BOOLEAN; -- true where it was judged on vLLM before decoding was checked, so a stored pass does not count
ALTER TABLE outputs ADD COLUMN answered BOOLEAN; -- its reasoning ended, and an answer followed; NULL for a reply with no reasoning
ALTER TABLE outputs ADD COLUMN same_logprobs BOOLEAN; -- decoded and replayed as on the baseline, to the last bit; NULL unless a variant on vLLM
