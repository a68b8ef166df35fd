//! What is written as a turn goes on and ends.

use rusqlite::{Connection, Params, Result};
use serde_json::{Value, json};

use super::execute;
use crate::journal::record::Failure;
use crate::{ThreadId, Turn, Usage};

/// What an event changes, besides being stored.
pub(crate) enum Effect {
    Nothing,
    Named { id: ThreadId, continued: bool },
    Began,
    ModelReached,
    Total(Usage),
}

pub(crate) fn add_event(db: &Connection, turn: i64, event: &str, effect: Effect) -> Result<()> {
    execute(
        db,
        "INSERT INTO events (turn, event) VALUES (?1, ?2)",
        (turn, event),
    )?;
    match effect {
        Effect::Nothing => Ok(()),
        Effect::Named { id, continued } => {
            execute(
                db,
                "UPDATE turns SET continued = 1 WHERE id = ?1 AND ?2",
                (turn, continued),
            )?;
            update_thread(db, "thread_id = ?2", (turn, id.as_str()))
        }
        Effect::Began => {
            execute(db, "UPDATE turns SET unreported = 1 WHERE id = ?1", [turn])?;
            update_thread(
                db,
                "last_asked = CASE last_asked WHEN ?1 THEN ?1 END",
                [turn],
            )
        }
        Effect::ModelReached => update_thread(db, "saved = 1, last_asked = ?1", [turn]),
        Effect::Total(total) => {
            let sql = "UPDATE turns SET unreported = 0
                       WHERE thread = (SELECT thread FROM turns WHERE id = ?1) AND unreported";
            execute(db, sql, [turn])?;
            update_thread(
                db,
                "saved = 1, last_asked = ?1, usage = ?2",
                (turn, json!(total)),
            )
        }
    }
}

pub(crate) fn mark_asked(db: &Connection, turn: i64) -> Result<()> {
    update_thread(db, "last_asked = ?1", [turn])
}

/// Changes the thread of the turn `?1`.
fn update_thread(db: &Connection, changes: &'static str, params: impl Params) -> Result<()> {
    execute(
        db,
        &format!(
            "UPDATE threads SET {changes} WHERE name = (SELECT thread FROM turns WHERE id = ?1)"
        ),
        params,
    )
}

pub(crate) fn complete(db: &Connection, turn: i64, result: &Turn) -> Result<()> {
    let sql = "UPDATE turns SET state = 'completed', attempts = attempts + ?2, failure = NULL, result = ?3 WHERE id = ?1";
    execute(db, sql, (turn, result.attempts(), json!(result)))
}

/// With no failure, the turn was interrupted.
pub(crate) fn record_failure(
    db: &Connection,
    turn: i64,
    attempts: u32,
    failure: Option<&Failure>,
) -> Result<()> {
    let sql = "UPDATE turns SET state = ?2, attempts = attempts + ?3, failure = ?4 WHERE id = ?1";
    let state = if failure.is_some() {
        "failed"
    } else {
        "interrupted"
    };
    execute(
        db,
        sql,
        (turn, state, attempts, failure.map(|failure| json!(failure))),
    )
}

/// Puts a turn that was asked for, and never got a slot, back as it was. Any other is left alone.
pub(crate) fn withdraw(db: &Connection, name: &str, key: &str) -> Result<()> {
    let sql =
        "DELETE FROM turns WHERE thread = ?1 AND key = ?2 AND state = 'running' AND attempts = 0
               AND NOT EXISTS (SELECT 1 FROM events WHERE turn = turns.id)";
    execute(db, sql, (name, key))?;
    let sql =
        "UPDATE turns SET state = CASE WHEN failure IS NULL THEN 'interrupted' ELSE 'failed' END
               WHERE thread = ?1 AND key = ?2 AND state = 'running'";
    execute(db, sql, (name, key))
}

pub(crate) fn forget_thread_id(db: &Connection, name: &str) -> Result<()> {
    execute(
        db,
        "UPDATE turns SET unreported = 0 WHERE thread = ?1",
        [name],
    )?;
    execute(
        db,
        "UPDATE threads SET thread_id = NULL, last_asked = NULL WHERE name = ?1",
        [name],
    )
}

pub(crate) fn set_note(db: &Connection, name: &str, note: &Value) -> Result<()> {
    let sql =
        "INSERT INTO threads (name, note) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET note = ?2";
    execute(db, sql, (name, note.to_string()))
}

/// For a new writer: whatever is marked as running belonged to a dead one.
pub(crate) fn interrupt_running(db: &Connection) -> Result<()> {
    let sql = "UPDATE turns SET state = 'interrupted', attempts = attempts + 1, failure = NULL WHERE state = 'running'";
    execute(db, sql, [])
}
