-- Format 3. JSON columns hold the normalized form.

CREATE TABLE threads (
    name          TEXT PRIMARY KEY,
    thread_id     TEXT,
    -- The CLI has surely saved it.
    saved         INTEGER NOT NULL DEFAULT 0,
    -- The turn whose prompt is the last that the model has had, if that is known.
    last_asked    INTEGER,
    -- JSON: the CLI's latest running total.
    usage         TEXT,
    -- JSON: the user's own.
    note          TEXT,
    -- JSON: what the running total leaves out, as extra usage or from before it last began from zero.
    earlier_usage TEXT,
    -- JSON: true if that lacks tokens which were never reported.
    lost_usage    TEXT,
    -- JSON: the folder, model and sandbox with which a task last ran.
    settings      TEXT,
    -- JSON: how far a task's worktree, commit and checks have got.
    checkpoint    TEXT,
    -- JSON: what the user has asked of a task by `cancel`, `send` and `redo`.
    orders        TEXT,
    -- JSON: the row of a task that came by `add`.
    added         TEXT,
    -- JSON: whether a task is with a worker on another machine.
    assignment    TEXT,
    -- JSON: the conversation that it is a fork of.
    fork          TEXT,
    -- JSON: the part of `usage` that it has from there.
    inherited     TEXT
) STRICT;

CREATE TABLE turns (
    id          INTEGER PRIMARY KEY,
    thread      TEXT NOT NULL REFERENCES threads,
    -- Once a task has started over, the keys of its earlier turns end in `@` and their position.
    key         TEXT NOT NULL,
    prompt      TEXT NOT NULL,
    -- JSON: the SHA-256 of each.
    images      TEXT NOT NULL,
    -- JSON.
    schema      TEXT,
    state       TEXT NOT NULL CHECK (state IN ('running', 'interrupted', 'failed', 'completed')),
    -- It may have used tokens that threads.usage lacks.
    unreported  INTEGER NOT NULL DEFAULT 0,
    continued   INTEGER NOT NULL DEFAULT 0,
    -- Those of the runs that have ended.
    attempts    INTEGER NOT NULL DEFAULT 0,
    -- JSON. It is kept while a failed turn is asked for again.
    failure     TEXT,
    -- JSON: the Turn.
    result      TEXT,
    -- Its latest attempt has reported `turn.completed`, and has not failed since.
    awaits_exit INTEGER NOT NULL DEFAULT 0,
    -- JSON: those of all its attempts, as they were found.
    warnings    TEXT,
    -- The SHA-256 of the prompt as it was given, if secrets are blanked in `prompt`.
    prompt_hash TEXT,
    -- When it last began or ended, in seconds since 1970.
    changed_at  REAL,
    UNIQUE (thread, key)
) STRICT;

CREATE TABLE events (
    -- Its number among the deliveries.
    id      INTEGER PRIMARY KEY,
    turn    INTEGER NOT NULL REFERENCES turns,
    -- JSON.
    event   TEXT NOT NULL,
    -- Its submission and its attempt, unless it comes from an earlier format or from a worker.
    turn_id INTEGER,
    attempt INTEGER
) STRICT;

-- The CLI's file for a thread that ran on a worker, with which another can resume it.
CREATE TABLE conversations (
    thread TEXT PRIMARY KEY REFERENCES threads,
    -- From the CLI's `sessions` folder.
    path   TEXT NOT NULL,
    text   TEXT NOT NULL
) STRICT;

-- At most one row, with the JSON of what holds for all tasks, such as where their worktrees are and start.
CREATE TABLE run (
    id     INTEGER PRIMARY KEY CHECK (id = 1),
    record TEXT NOT NULL
) STRICT;

-- One row for each time that a turn was given to a client. With its events, it makes the turn's deliveries.
CREATE TABLE submissions (
    turn_id    INTEGER PRIMARY KEY,
    turn       INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    -- These two stay as they were when their thread starts over or is deleted.
    name       TEXT NOT NULL,
    key        TEXT NOT NULL,
    group_name TEXT,
    thread_id  TEXT,
    attempts   INTEGER NOT NULL DEFAULT 0,
    -- The number of its outcome among the deliveries, once it has one.
    sequence   INTEGER UNIQUE,
    -- JSON: the Error, if it did not complete.
    error      TEXT
) STRICT;

-- What the turns of each group have used.
CREATE TABLE groups (
    name      TEXT PRIMARY KEY,
    -- JSON.
    usage     TEXT,
    -- How many of its submissions have ended with a cost that is unknown.
    unmetered INTEGER NOT NULL DEFAULT 0
) STRICT;

-- One row, with what has to outlast pruning and must be known without reading everything.
CREATE TABLE totals (
    id              INTEGER PRIMARY KEY CHECK (id = 1),
    -- JSON: what all threads have used. The first writer adds it up.
    usage           TEXT,
    last_sequence   INTEGER NOT NULL,
    -- The deliveries up to this one would survive a loss of power.
    synced_sequence INTEGER NOT NULL DEFAULT 0,
    last_turn_id    INTEGER NOT NULL DEFAULT 0
) STRICT;
INSERT INTO totals (id, last_sequence) SELECT 1, coalesce(max(id), 0) FROM events;

-- What is known of landings: the verdicts of their checks, their branches and commits, and what became of each task.
CREATE TABLE landing (
    kind  TEXT NOT NULL,
    name  TEXT NOT NULL,
    -- JSON.
    value TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) STRICT;

CREATE INDEX submissions_by_turn ON submissions (turn);
CREATE INDEX running_turns ON turns (thread) WHERE state = 'running';
CREATE INDEX unsaved_forks ON threads (fork ->> '$.thread-id') WHERE fork IS NOT NULL AND NOT saved;
CREATE INDEX turns_by_age ON turns (changed_at);
CREATE INDEX events_by_turn ON events (turn);
CREATE INDEX unreported_turns ON turns (thread) WHERE unreported;
