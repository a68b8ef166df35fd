//! The queries that change nothing.

use rusqlite::types::FromSqlError;
use rusqlite::{Connection, OptionalExtension, Result, Row};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{FORGOTTEN, json, one_row, rows};
use crate::journal::error;
#[cfg(feature = "tasks")]
use crate::journal::record::Conversation;
use crate::journal::record::{ThreadRecord, TurnRecord, TurnState};
use crate::journal::request::TurnRequest;
use crate::{Event, ThreadId, Turn, Usage, Warning};

/// Returns the record under the request's key, if there is one. The outer error is SQLite's. The
/// inner one means that the key was recorded for a different request.
pub(crate) fn look_up(
    db: &Connection,
    request: &TurnRequest,
) -> Result<error::Result<Option<TurnRecord>>> {
    let read = |row: &Row<'_>| {
        let record = turn_record(row)?;
        let images: Vec<String> = json(row, "images")?;
        let schema: Option<Value> = json(row, "schema")?;
        let prompt_hash: Option<String> = match row.get("prompt_hash") {
            // Formats 1 and 2 do not have it.
            Err(rusqlite::Error::InvalidColumnName(_)) => None,
            hash => hash?,
        };
        Ok((record, prompt_hash, images, schema))
    };
    let sql = "SELECT * FROM turns WHERE thread = ?1 AND key = ?2";
    let mut found = rows(db, sql, (&request.thread, &request.key), read)?;
    let Some((record, prompt_hash, images, schema)) = found.pop() else {
        return Ok(Ok(None));
    };
    match request.check_against(&record, prompt_hash.as_deref(), &images, schema.as_ref()) {
        Ok(()) => Ok(Ok(Some(record))),
        Err(conflict) => Ok(Err(conflict)),
    }
}

/// The name of each thread, and all that it has used.
pub(crate) fn usages(db: &Connection) -> Result<Vec<(String, Result<Usage>)>> {
    let sql = "SELECT name, usage, earlier_usage, inherited FROM threads";
    rows(db, sql, [], |row| Ok((row.get("name")?, whole_usage(row))))
}

pub(crate) fn names(db: &Connection) -> Result<Vec<String>> {
    let sql = "SELECT name FROM threads WHERE name != ?1 ORDER BY rowid";
    rows(db, sql, [FORGOTTEN], |row| row.get(0))
}

pub(crate) fn thread(db: &Connection, name: &str) -> Result<Option<ThreadRecord>> {
    let read = |row: &Row<'_>| {
        let sql = "SELECT key, prompt, state, continued, attempts, failure FROM turns
                   WHERE thread = ?1 ORDER BY id";
        Ok(ThreadRecord {
            name: name.to_owned(),
            thread_id: thread_id(row)?,
            usage: whole_usage(row)?,
            settings: json_if_present(row, "settings")?,
            progress: json_if_present(row, "checkpoint")?,
            commands: json_if_present(row, "orders")?,
            assignment: json_if_present(row, "assignment")?,
            has_unknown_cost: row.get("has_unreported")?
                || json_if_present::<Option<_>>(row, "lost_usage")? == Some(true),
            note: json(row, "note")?,
            turns: rows(db, sql, [name], turn_record)?,
        })
    };
    let sql =
        "SELECT *, EXISTS (SELECT 1 FROM turns WHERE thread = ?1 AND unreported) AS has_unreported
               FROM threads WHERE name = ?1";
    one_row(db, sql, [name], read).optional()
}

/// `null` if there is none, as in format 1.
#[cfg(feature = "tasks")]
pub(crate) fn run_record(db: &Connection) -> Result<Value> {
    if !db.table_exists(None, "run")? {
        return Ok(Value::Null);
    }
    let mut found = rows(db, "SELECT record FROM run", [], |row| json(row, "record"))?;
    Ok(found.pop().unwrap_or_default())
}

/// The name and the row of each task that was added, in order. Format 1 has none.
#[cfg(feature = "tasks")]
pub(crate) fn added_tasks(db: &Connection) -> Result<Vec<(String, String)>> {
    if !db.column_exists(None, "threads", "added")? {
        return Ok(Vec::new());
    }
    let sql = "SELECT name, added FROM threads WHERE added IS NOT NULL ORDER BY rowid";
    rows(db, sql, [], |row| row.try_into())
}

/// How many attempts at a turn its events show, also while it runs.
#[cfg(feature = "tasks")]
pub(crate) fn attempts_begun(db: &Connection, name: &str, key: &str) -> Result<u32> {
    let sql = "SELECT count(*) FROM events
               WHERE turn = (SELECT id FROM turns WHERE thread = ?1 AND key = ?2)
                   AND octet_length(event) < 1000 AND event ->> '$.type' = 'thread-started'";
    one_row(db, sql, (name, key), |row| row.get(0))
}

/// The file of a thread that has been left to start over does not count.
#[cfg(feature = "tasks")]
pub(crate) fn conversation(db: &Connection, name: &str) -> Result<Option<Conversation>> {
    let sql = "SELECT path, text FROM conversations JOIN threads ON name = thread
               WHERE name = ?1 AND instr(path, thread_id)";
    let read = |row: &Row<'_>| {
        Ok(Conversation {
            path: row.get("path")?,
            text: row.get("text")?,
        })
    };
    one_row(db, sql, [name], read).optional()
}

pub(crate) fn result(db: &Connection, name: &str, key: &str) -> Result<Option<Turn>> {
    let sql = "SELECT result FROM turns WHERE thread = ?1 AND key = ?2 AND state = 'completed'";
    let mut found = rows(db, sql, (name, key), |row| json(row, "result"))?;
    Ok(found.pop())
}

/// The first event of a turn after the one with that row id, and its own row id.
pub(crate) fn event_after(
    db: &Connection,
    name: &str,
    key: &str,
    after: i64,
) -> Result<Option<(i64, Event)>> {
    let sql = "SELECT id, event FROM events
               WHERE turn = (SELECT id FROM turns WHERE thread = ?1 AND key = ?2) AND id > ?3
               ORDER BY id LIMIT 1";
    let read = |row: &Row<'_>| Ok((row.get("id")?, json(row, "event")?));
    let mut found = rows(db, sql, (name, key, after), read)?;
    Ok(found.pop())
}

pub(super) fn warnings(db: &Connection, turn_row: i64) -> Result<Vec<Warning>> {
    let sql = "SELECT warnings FROM turns WHERE id = ?1";
    let warnings: Option<_> = one_row(db, sql, [turn_row], |row| json(row, "warnings"))?;
    Ok(warnings.unwrap_or_default())
}

pub(super) fn thread_id(row: &Row<'_>) -> Result<Option<ThreadId>> {
    let id: Option<String> = row.get("thread_id")?;
    Ok(id.map(ThreadId::from))
}

pub(super) fn usage(row: &Row<'_>) -> Result<Usage> {
    let usage: Option<Usage> = json(row, "usage")?;
    Ok(usage.unwrap_or_default())
}

/// What a thread has used in all, also before its running total began again, and without what it inherited.
fn whole_usage(row: &Row<'_>) -> Result<Usage> {
    let earlier: Option<Usage> = json_if_present(row, "earlier_usage")?;
    let inherited: Option<Usage> = json_if_present(row, "inherited")?;
    Ok(earlier.unwrap_or_default() + usage(row)?.saturating_sub(inherited.unwrap_or_default()))
}

/// As [`whole_usage`], for the thread with that name.
pub(super) fn usage_of(db: &Connection, name: &str) -> Result<Usage> {
    let sql = "SELECT usage, earlier_usage, inherited FROM threads WHERE name = ?1";
    Ok(rows(db, sql, [name], whole_usage)?
        .pop()
        .unwrap_or_default())
}

/// A JSON column that an earlier format does not have.
fn json_if_present<T: DeserializeOwned + Default>(row: &Row<'_>, column: &str) -> Result<T> {
    match json(row, column) {
        Err(rusqlite::Error::InvalidColumnName(_)) => Ok(T::default()),
        value => value,
    }
}

fn turn_record(row: &Row<'_>) -> Result<TurnRecord> {
    let state = match row.get::<_, String>("state")?.as_str() {
        "running" => TurnState::Running,
        "failed" => TurnState::Failed,
        "completed" => TurnState::Completed,
        "interrupted" => TurnState::Interrupted,
        other => {
            let cause = format!("a turn has the unknown state {other:?}");
            return Err(FromSqlError::Other(cause.into()).into());
        }
    };
    Ok(TurnRecord {
        key: row.get("key")?,
        prompt: row.get("prompt")?,
        state,
        continued: row.get("continued")?,
        attempts: row.get("attempts")?,
        failure: if state == TurnState::Failed {
            json(row, "failure")?
        } else {
            None
        },
    })
}
