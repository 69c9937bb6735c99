-- One moment of a server that was inspected. NULL is what the server did not say.
CREATE TABLE server_snapshots (
    inspection_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    created_at TIMESTAMP NOT NULL, -- UTC, when it was stored
    source VARCHAR NOT NULL, -- the URL or the file's name
    from_log BOOLEAN NOT NULL, -- its counts start at the log's first line, not at the server's start
    elapsed_s DOUBLE, -- since the first snapshot
    model VARCHAR,
    kv_cache_dtype VARCHAR,
    kv_tokens BIGINT, -- of all engines
    running INTEGER,
    waiting INTEGER,
    cache_use DOUBLE, -- of the fullest engine, from 0 to 1
    preemptions BIGINT, -- so far
    snapshot_json VARCHAR NOT NULL -- all of it, with each engine and the histograms
);
