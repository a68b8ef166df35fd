-- Format 1. JSON columns hold the normalized form.

CREATE TABLE threads (
    name       TEXT PRIMARY KEY,
    thread_id  TEXT,
    saved      INTEGER NOT NULL DEFAULT 0, -- the CLI has surely saved it
    last_asked INTEGER,                    -- the turn whose prompt is the last in the CLI's history, if that is known
    usage      TEXT,                       -- JSON: the CLI's latest running total
    note       TEXT                        -- JSON: the user's own
) STRICT;

CREATE TABLE turns (
    id         INTEGER PRIMARY KEY,
    thread     TEXT NOT NULL REFERENCES threads,
    key        TEXT NOT NULL,
    prompt     TEXT NOT NULL,
    images     TEXT NOT NULL,              -- JSON: the SHA-256 of each
    schema     TEXT,                       -- JSON
    state      TEXT NOT NULL CHECK (state IN ('running', 'interrupted', 'failed', 'completed')),
    unreported INTEGER NOT NULL DEFAULT 0, -- it may have used tokens that threads.usage lacks
    continued  INTEGER NOT NULL DEFAULT 0,
    attempts   INTEGER NOT NULL DEFAULT 0, -- of the runs that ended
    failure    TEXT,                       -- JSON; kept while a failed turn is asked for again
    result     TEXT,                       -- JSON: the Turn
    UNIQUE (thread, key)
) STRICT;

CREATE TABLE events (
    id    INTEGER PRIMARY KEY,
    turn  INTEGER NOT NULL REFERENCES turns,
    event TEXT NOT NULL -- JSON
) STRICT;

CREATE INDEX events_by_turn ON events (turn);
CREATE INDEX unreported_turns ON turns (thread) WHERE unreported;
