-- Brings a journal of format 2 to the format of schema.sql.

ALTER TABLE turns ADD COLUMN prompt_hash TEXT;
ALTER TABLE turns ADD COLUMN changed_at REAL;
ALTER TABLE threads ADD COLUMN fork TEXT;
ALTER TABLE threads ADD COLUMN inherited TEXT;
ALTER TABLE events ADD COLUMN turn_id INTEGER;
ALTER TABLE events ADD COLUMN attempt INTEGER;

-- Format 2 kept no times, so its turns count as having ended now.
UPDATE turns SET changed_at = unixepoch('subsec');

CREATE TABLE submissions (
    turn_id    INTEGER PRIMARY KEY,
    turn       INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    name       TEXT NOT NULL,
    key        TEXT NOT NULL,
    group_name TEXT,
    thread_id  TEXT,
    attempts   INTEGER NOT NULL DEFAULT 0,
    sequence   INTEGER UNIQUE,
    error      TEXT
) STRICT;

CREATE TABLE groups (
    name      TEXT PRIMARY KEY,
    usage     TEXT,
    unmetered INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE totals (
    id              INTEGER PRIMARY KEY CHECK (id = 1),
    usage           TEXT,
    last_sequence   INTEGER NOT NULL,
    synced_sequence INTEGER NOT NULL DEFAULT 0,
    last_turn_id    INTEGER NOT NULL DEFAULT 0
) STRICT;
INSERT INTO totals (id, last_sequence) SELECT 1, coalesce(max(id), 0) FROM events;

CREATE TABLE landing (
    kind  TEXT NOT NULL,
    name  TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) STRICT;

CREATE INDEX submissions_by_turn ON submissions (turn);
CREATE INDEX running_turns ON turns (thread) WHERE state = 'running';
CREATE INDEX unsaved_forks ON threads (fork ->> '$.thread-id') WHERE fork IS NOT NULL AND NOT saved;
CREATE INDEX turns_by_age ON turns (changed_at);
