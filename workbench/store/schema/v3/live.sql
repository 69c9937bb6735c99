-- What was chosen in a live conversation, beside its messages. Of each kind, the newest counts.
CREATE TABLE live_choices (
    conversation_id VARCHAR NOT NULL,
    created_at TIMESTAMP NOT NULL, -- UTC
    kind VARCHAR NOT NULL, -- pick, the reply to go on from; reveal, of a blind turn; or settings
    turn_id VARCHAR, -- of a pick or a reveal
    position INTEGER, -- of the reply that was picked
    spec_json VARCHAR -- the settings for later turns, where they are not those of the last one
);

-- Until this version, a turn with a vote counted as revealed.
INSERT INTO live_choices (conversation_id, created_at, kind, turn_id)
SELECT conversation_id, max(created_at), 'reveal', turn_id FROM live_votes
GROUP BY conversation_id, turn_id;
