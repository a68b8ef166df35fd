-- Brings a journal of format 1 to format 2.

ALTER TABLE threads ADD COLUMN earlier_usage TEXT;
ALTER TABLE threads ADD COLUMN lost_usage TEXT;
ALTER TABLE threads ADD COLUMN settings TEXT;
ALTER TABLE threads ADD COLUMN checkpoint TEXT;
ALTER TABLE threads ADD COLUMN orders TEXT;
ALTER TABLE threads ADD COLUMN added TEXT;
ALTER TABLE threads ADD COLUMN assignment TEXT;
ALTER TABLE turns ADD COLUMN awaits_exit INTEGER NOT NULL DEFAULT 0;
ALTER TABLE turns ADD COLUMN warnings TEXT;

CREATE TABLE conversations (
    thread TEXT PRIMARY KEY REFERENCES threads,
    path   TEXT NOT NULL,
    text   TEXT NOT NULL
) STRICT;

CREATE TABLE run (
    id     INTEGER PRIMARY KEY CHECK (id = 1),
    record TEXT NOT NULL
) STRICT;

-- Format 1 took a prompt to have arrived even if the model had produced no item.
UPDATE threads SET last_asked = NULL WHERE NOT EXISTS (
    SELECT 1 FROM events WHERE turn = last_asked AND event ->> '$.item.type' != 'error'
);

-- The CLI counts from zero again after an overflow, which format 1 did not note.
UPDATE threads SET earlier_usage = usage, usage = NULL WHERE EXISTS (
    SELECT 1 FROM turns
    WHERE thread = name AND unreported AND failure ->> '$.reason' = 'context-window'
);

-- Format 1 could forget that a turn had failed after `turn.completed`, if the next attempt was
-- interrupted before its first event. Such a turn has more attempts than its events show.
UPDATE turns SET awaits_exit = 1
WHERE state IN ('running', 'interrupted')
    AND failure IS NULL
    AND 'turn-completed' = (
        SELECT event ->> '$.type' FROM events WHERE turn = turns.id ORDER BY id DESC LIMIT 1
    )
    AND attempts + (state = 'running') <= (
        SELECT count(*) FROM events WHERE turn = turns.id AND event ->> '$.type' = 'thread-started'
    );
