-- One message of a live conversation, to which every variant replied.
CREATE TABLE live_turns (
    conversation_id VARCHAR NOT NULL,
    turn_id VARCHAR NOT NULL,
    parent_turn_id VARCHAR, -- the turn that it went on from
    created_at TIMESTAMP NOT NULL, -- UTC, when it ended
    model VARCHAR NOT NULL,
    origin VARCHAR NOT NULL, -- measured or emulated
    message VARCHAR NOT NULL,
    forced_tokens INTEGER NOT NULL, -- with which "Continue from here" began every reply
    blind BOOLEAN NOT NULL,
    spec_json VARCHAR NOT NULL, -- the request, with its settings and the conversation before it
    record_json VARCHAR NOT NULL -- every token, with the variants' candidates for it
);

-- One variant's reply in a live turn.
CREATE TABLE live_replies (
    conversation_id VARCHAR NOT NULL,
    turn_id VARCHAR NOT NULL,
    position INTEGER NOT NULL, -- 0 is the baseline
    variant VARCHAR NOT NULL,
    text VARCHAR NOT NULL,
    output_tokens INTEGER NOT NULL,
    finish_reason VARCHAR, -- stop, length, or stopped by the user
    first_split INTEGER, -- the first token that is not the baseline's, from 0
    mean_kl_nats DOUBLE, -- on the baseline's reply; a lower bound when measured
    top1_agreement DOUBLE, -- on the baseline's reply
    ttft_ms DOUBLE, -- only on vLLM
    output_tokens_per_s DOUBLE -- after the first token; only on vLLM
);

-- One vote on a blind turn, cast before its labels were shown.
CREATE TABLE live_votes (
    conversation_id VARCHAR NOT NULL,
    turn_id VARCHAR NOT NULL,
    created_at TIMESTAMP NOT NULL, -- UTC
    position INTEGER, -- of the reply that was preferred; NULL is no preference
    variant VARCHAR
);
