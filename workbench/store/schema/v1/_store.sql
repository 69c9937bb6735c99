-- One row: the version of this schema.
CREATE TABLE schema_version (
    version INTEGER NOT NULL
);

-- Every write that the store has taken in. It keeps a write from being applied twice.
CREATE TABLE commits (
    commit_id VARCHAR NOT NULL,
    key VARCHAR, -- names what was saved; NULL for a deletion and for what it deleted
    owner_id VARCHAR -- the experiment that the write belongs to, if any
);

-- Every edit of an experiment's name, tags and note. The latest row holds.
CREATE TABLE labels (
    experiment_id VARCHAR NOT NULL,
    edited_at TIMESTAMP NOT NULL, -- UTC
    name VARCHAR, -- NULL keeps the name given at launch
    tags VARCHAR[] NOT NULL,
    note VARCHAR
);

-- Every edit of the team's saved queries. The latest row of a name holds.
CREATE TABLE saved_queries (
    name VARCHAR NOT NULL,
    edited_at TIMESTAMP NOT NULL, -- UTC
    query VARCHAR -- NULL once removed
);
