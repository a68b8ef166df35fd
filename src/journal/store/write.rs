//! What is written as a turn goes on and ends.

use rusqlite::{Connection, Params, Result};
use serde_json::{Value, json};

use super::deliveries::Submission;
use super::fork::inherit_usage;
use super::totals::{accounting_for, next_sequence};
use super::{execute, one_row, read};
use crate::journal::record::Failure;
use crate::resume::Milestone;
use crate::transport::resets_total;
use crate::{Event, ThreadId, Turn, Usage, Warning};

/// What an event changes, besides being stored.
#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) marks_continued: bool,
    pub(crate) new_milestone: Option<Milestone>,
    pub(crate) added_usage: Option<Usage>,
    pub(crate) thread_usage: Option<Usage>,
    pub(crate) extra_usage: Option<Usage>,
    pub(crate) has_lost_usage: bool,
}

impl Effects {
    fn change_usage(&self) -> bool {
        self.added_usage.is_some() || self.thread_usage.is_some() || self.extra_usage.is_some()
    }
}

pub(crate) fn add_event(
    db: &Connection,
    submission: &Submission,
    turn_row: i64,
    attempt: u32,
    event: &Event,
    effects: Effects,
) -> Result<()> {
    let sql = "INSERT INTO events (id, turn, event, turn_id, attempt) VALUES (?1, ?2, ?3, ?4, ?5)";
    let turn_id = submission.turn_id.to_stored();
    execute(
        db,
        sql,
        (next_sequence(db)?, turn_row, json!(event), turn_id, attempt),
    )?;
    if !effects.change_usage() {
        return apply(db, turn_row, effects);
    }
    let group = submission.group.as_deref();
    accounting_for(db, &submission.name, group, || apply(db, turn_row, effects))?;
    Ok(())
}

fn apply(db: &Connection, turn_row: i64, effects: Effects) -> Result<()> {
    if let Some(id) = effects.thread_id {
        set_thread_id(db, turn_row, &id)?;
    }
    if let Some(added) = effects.added_usage {
        let sql = "SELECT usage FROM threads WHERE name = ?1";
        let total = one_row(db, sql, [thread_of(db, turn_row)?], read::usage)?;
        update_thread(db, "usage = ?2", (turn_row, json!(total + added)))?;
    }
    if let Some(extra) = effects.extra_usage {
        let sql = "SELECT earlier_usage AS usage FROM threads WHERE name = ?1";
        let before = one_row(db, sql, [thread_of(db, turn_row)?], read::usage)?;
        update_thread(db, "earlier_usage = ?2", (turn_row, json!(before + extra)))?;
    }
    if effects.has_lost_usage {
        update_thread(db, "lost_usage = 'true'", [turn_row])?;
    }
    if effects.marks_continued {
        execute(
            db,
            "UPDATE turns SET continued = 1 WHERE id = ?1",
            [turn_row],
        )?;
    }
    if let Some(milestone) = effects.new_milestone {
        record_milestone(db, turn_row, milestone)?;
    }
    if let Some(total) = effects.thread_usage {
        let sql = "UPDATE turns SET unreported = 0
                   WHERE thread = (SELECT thread FROM turns WHERE id = ?1) AND unreported";
        execute(db, sql, [turn_row])?;
        // A CLI that has not asked the model reports zero, whatever the thread has used.
        if total != Usage::default() {
            update_thread(db, "usage = ?2", (turn_row, json!(total)))?;
        }
        execute(
            db,
            "UPDATE turns SET awaits_exit = 1 WHERE id = ?1",
            [turn_row],
        )?;
    }
    Ok(())
}

fn set_thread_id(db: &Connection, turn_row: i64, id: &ThreadId) -> Result<()> {
    // A retry runs on a new thread if the turn is ephemeral, or the CLI has not saved the old one.
    let name = thread_of(db, turn_row)?;
    let sql = "SELECT thread_id FROM threads WHERE name = ?1";
    let earlier_id = one_row(db, sql, [&name], read::thread_id)?;
    if earlier_id.is_some_and(|earlier| earlier != *id) {
        restart_running_total(db, &name)?;
        inherit_usage(db, &name)?;
    }
    let changes = "saved = saved AND thread_id IS ?2, thread_id = ?2";
    update_thread(db, changes, (turn_row, id.as_str()))
}

/// The name of a turn's thread.
fn thread_of(db: &Connection, turn_row: i64) -> Result<String> {
    let sql = "SELECT thread FROM turns WHERE id = ?1";
    one_row(db, sql, [turn_row], |row| row.get(0))
}

/// Stores what would be true if the host, and the CLI with it, were killed now.
fn record_milestone(db: &Connection, turn_row: i64, milestone: Milestone) -> Result<()> {
    if milestone.may_have_spent() {
        execute(
            db,
            "UPDATE turns SET unreported = 1 WHERE id = ?1",
            [turn_row],
        )?;
    }
    if milestone.thread_is_saved() {
        update_thread(db, "saved = 1", [turn_row])?;
    }
    if milestone.prompt_arrived() {
        update_thread(db, "last_asked = ?1", [turn_row])
    } else {
        // The prompt may have arrived all the same, so another turn's is no longer surely the last.
        // This clears the column unless it names this turn.
        update_thread(
            db,
            "last_asked = CASE last_asked WHEN ?1 THEN ?1 END",
            [turn_row],
        )
    }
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

/// Returns the result as it is stored, which is with the warnings of earlier runs.
pub(crate) fn complete(db: &Connection, turn_row: i64, mut result: Turn) -> Result<Turn> {
    result.add_warnings(&read::warnings(db, turn_row)?);
    let sql = "UPDATE turns
               SET state = 'completed', attempts = attempts + ?2, failure = NULL, result = ?3,
                   changed_at = unixepoch('subsec')
               WHERE id = ?1";
    execute(db, sql, (turn_row, result.attempts(), json!(result)))?;
    Ok(result)
}

pub(crate) fn add_warning(db: &Connection, turn_row: i64, warning: &Warning) -> Result<()> {
    let mut warnings = read::warnings(db, turn_row)?;
    if !warnings.contains(warning) {
        warnings.push(warning.clone());
    }
    execute(
        db,
        "UPDATE turns SET warnings = ?2 WHERE id = ?1",
        (turn_row, json!(warnings)),
    )
}

/// With no failure, the turn was interrupted.
pub(crate) fn record_failure(
    db: &Connection,
    turn_row: i64,
    attempts: u32,
    failure: Option<&Failure>,
) -> Result<()> {
    execute(
        db,
        "UPDATE turns SET attempts = attempts + ?2, changed_at = unixepoch('subsec') WHERE id = ?1",
        (turn_row, attempts),
    )?;
    let Some(failure) = failure else {
        let sql = "UPDATE turns SET state = 'interrupted', failure = NULL WHERE id = ?1";
        return execute(db, sql, [turn_row]);
    };
    let sql = "UPDATE turns SET state = 'failed', failure = ?2, awaits_exit = 0 WHERE id = ?1";
    execute(db, sql, (turn_row, json!(failure)))?;

    if resets_total(&failure.message) {
        restart_running_total(db, &thread_of(db, turn_row)?)?;
    }
    Ok(())
}

/// For a turn that has not completed, on a transport that has reported all its cost even so.
pub(crate) fn mark_reported(db: &Connection, turn_row: i64) -> Result<()> {
    execute(
        db,
        "UPDATE turns SET unreported = 0 WHERE id = ?1",
        [turn_row],
    )
}

/// The CLI counts from zero after a context overflow, and on a new thread.
fn restart_running_total(db: &Connection, name: &str) -> Result<()> {
    let used = read::usage_of(db, name)?;
    let sql =
        "UPDATE threads SET earlier_usage = ?2, usage = NULL, inherited = NULL WHERE name = ?1";
    execute(db, sql, (name, json!(used)))?;
    let sql = "UPDATE threads SET lost_usage = 'true'
               WHERE name = ?1 AND EXISTS (SELECT 1 FROM turns WHERE thread = ?1 AND unreported)";
    execute(db, sql, [name])?;
    execute(
        db,
        "UPDATE turns SET unreported = 0 WHERE thread = ?1",
        [name],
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

/// Makes the next turn start a new thread.
pub(super) fn forget_thread_id(db: &Connection, name: &str) -> Result<()> {
    restart_running_total(db, name)?;
    let sql = "UPDATE threads SET thread_id = NULL, saved = 0, last_asked = NULL WHERE name = ?1";
    execute(db, sql, [name])
}

/// Frees the keys of a thread's turns, so that they run again on a new thread. Their records stay.
#[cfg(feature = "tasks")]
pub(crate) fn abandon_turns(db: &Connection, name: &str) -> Result<()> {
    // Unlike its id, a turn's position stays the same when its thread is copied to another journal.
    let sql = "UPDATE turns
               SET key = key || '@' || (
                   SELECT count(*) FROM turns AS other WHERE thread = ?1 AND other.id <= turns.id)
               WHERE thread = ?1 AND key NOT LIKE '%@%'";
    execute(db, sql, [name])?;
    forget_thread_id(db, name)
}

#[cfg(feature = "tasks")]
pub(crate) fn set_settings(db: &Connection, name: &str, settings: &Value) -> Result<()> {
    let sql = "INSERT INTO threads (name, settings) VALUES (?1, ?2)
               ON CONFLICT DO UPDATE SET settings = ?2";
    execute(db, sql, (name, settings.to_string()))
}

#[cfg(feature = "tasks")]
pub(crate) fn set_progress(db: &Connection, name: &str, progress: &Value) -> Result<()> {
    let sql = "INSERT INTO threads (name, checkpoint) VALUES (?1, ?2)
               ON CONFLICT DO UPDATE SET checkpoint = ?2";
    execute(db, sql, (name, progress.to_string()))
}

#[cfg(feature = "tasks")]
pub(crate) fn set_commands(db: &Connection, name: &str, commands: &Value) -> Result<()> {
    let sql = "INSERT INTO threads (name, orders) VALUES (?1, ?2)
               ON CONFLICT DO UPDATE SET orders = ?2";
    execute(db, sql, (name, commands.to_string()))
}

/// Each has a name and a row.
#[cfg(feature = "tasks")]
pub(crate) fn add_tasks(db: &Connection, tasks: &[(String, String)]) -> Result<()> {
    for (name, row) in tasks {
        execute(
            db,
            "INSERT INTO threads (name, added) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET added = ?2",
            (name, row),
        )?;
    }
    Ok(())
}

#[cfg(feature = "tasks")]
pub(crate) fn set_run_record(db: &Connection, record: &Value) -> Result<()> {
    let sql = "INSERT OR REPLACE INTO run (id, record) VALUES (1, ?1)";
    execute(db, sql, [record.to_string()])
}

pub(crate) fn set_note(db: &Connection, name: &str, note: &Value) -> Result<()> {
    let sql =
        "INSERT INTO threads (name, note) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET note = ?2";
    execute(db, sql, (name, note.to_string()))
}

/// For a new writer: whatever is marked as running belonged to a dead one.
pub(crate) fn interrupt_running(db: &Connection) -> Result<()> {
    let sql = "UPDATE turns SET state = 'interrupted', attempts = attempts + 1, failure = NULL,
                   changed_at = unixepoch('subsec')
               WHERE state = 'running'";
    execute(db, sql, [])
}
