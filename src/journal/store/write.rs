//! What is written as a turn goes on and ends.

use rusqlite::{Connection, Params, Result};
use serde_json::{Value, json};

use super::execute;
use crate::journal::record::Failure;
use crate::resume::Progress;
use crate::{ThreadId, Turn, Usage};

/// What an event changes, besides being stored.
#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) marks_continued: bool,
    pub(crate) new_progress: Option<Progress>,
    pub(crate) thread_usage: Option<Usage>,
}

pub(crate) fn add_event(db: &Connection, turn: i64, event: &str, effects: Effects) -> Result<()> {
    execute(
        db,
        "INSERT INTO events (turn, event) VALUES (?1, ?2)",
        (turn, event),
    )?;
    if let Some(id) = effects.thread_id {
        update_thread(db, "thread_id = ?2", (turn, id.as_str()))?;
    }
    if effects.marks_continued {
        execute(db, "UPDATE turns SET continued = 1 WHERE id = ?1", [turn])?;
    }
    if let Some(progress) = effects.new_progress {
        record_progress(db, turn, progress)?;
    }
    if let Some(total) = effects.thread_usage {
        let sql = "UPDATE turns SET unreported = 0
                   WHERE thread = (SELECT thread FROM turns WHERE id = ?1) AND unreported";
        execute(db, sql, [turn])?;
        update_thread(db, "usage = ?2", (turn, json!(total)))?;
    }
    Ok(())
}

/// Stores what would be true if the host, and the CLI with it, were killed now.
fn record_progress(db: &Connection, turn: i64, progress: Progress) -> Result<()> {
    if progress.may_have_spent() {
        execute(db, "UPDATE turns SET unreported = 1 WHERE id = ?1", [turn])?;
    }
    if progress.thread_is_saved() {
        update_thread(db, "saved = 1", [turn])?;
    }
    let was_killed = true;
    if progress.prompt_arrived(was_killed) {
        mark_prompt_arrived(db, turn)
    } else {
        // The prompt may have arrived all the same, so another turn's is no longer surely the last.
        update_thread(
            db,
            "last_asked = CASE last_asked WHEN ?1 THEN ?1 END",
            [turn],
        )
    }
}

pub(crate) fn mark_prompt_arrived(db: &Connection, turn: i64) -> Result<()> {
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
