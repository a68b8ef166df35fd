//! Every query. The writer and the readers each have a connection of their own.

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Result, Row};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::error;
use super::question::Question;
use super::record::{Failure, ThreadRecord, TurnRecord, TurnState};
use crate::{Event, ThreadId, Turn, Usage};

/// A JSON column. `NULL` reads as `null`.
struct Json<T>(T);

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let mut json = serde_json::Deserializer::from_str(value.as_str_or_null()?.unwrap_or("null"));
        // An item can be as deep as the limit allows, and is stored a few levels further down.
        json.disable_recursion_limit();
        T::deserialize(&mut json).and_then(|value| json.end().map(|()| Self(value))).map_err(FromSqlError::other)
    }
}

fn json<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> Result<T> {
    row.get(column).map(|Json(value)| value)
}

fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<()> {
    db.prepare_cached(sql)?.execute(params).map(drop)
}

fn rows<T>(db: &Connection, sql: &str, params: impl Params, read: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(params, read)?.collect()
}

/// What a turn that is not finished starts from.
pub(super) struct Start {
    pub(super) turn: i64,
    pub(super) thread_id: Option<ThreadId>,
    pub(super) usage: Usage,
    pub(super) prompt_arrived: bool,
    pub(super) continued: bool,
    /// The CLI is known to have saved the thread.
    pub(super) saved: bool,
    /// Tokens of another turn are still unreported, and would pass for this one's.
    pub(super) usage_is_mixed: bool,
}

pub(super) enum Begun {
    Finished(Turn),
    Open(Start),
}

/// The inner error is a conflict with what was asked before.
pub(super) fn look_up(db: &Connection, question: &Question) -> Result<error::Result<Option<TurnRecord>>> {
    let read = |row: &Row<'_>| {
        let (record, images, schema): (_, Vec<String>, Option<Value>) =
            (turn_record(row)?, json(row, "images")?, json(row, "schema")?);
        Ok(question.check_against(&record.prompt, &images, schema.as_ref()).map(|()| record))
    };
    let sql = "SELECT * FROM turns WHERE thread = ?1 AND key = ?2";
    Ok(rows(db, sql, (&question.thread, &question.key), read)?.pop().transpose())
}

pub(super) fn begin(db: &Connection, question: &Question) -> Result<error::Result<Begun>> {
    let Question { thread, key, prompt, images, schema } = question;
    if let Err(conflict) = look_up(db, question)? {
        return Ok(Err(conflict));
    } else if let Some(turn) = result(db, thread, key)? {
        return Ok(Ok(Begun::Finished(turn)));
    }

    execute(db, "INSERT OR IGNORE INTO threads (name) VALUES (?1)", [thread])?;
    let sql = "INSERT INTO turns (thread, key, prompt, images, schema, state) VALUES (?1, ?2, ?3, ?4, ?5, 'running')
               ON CONFLICT DO UPDATE SET state = 'running', failure = NULL,
                                         continued = EXISTS (SELECT 1 FROM events WHERE turn = turns.id)";
    execute(db, sql, (thread, key, prompt, json!(images), schema))?;
    let sql = "SELECT id, arrived, continued, thread_id, usage,
                      EXISTS (SELECT 1 FROM turns WHERE thread = ?1 AND arrived) AS saved,
                      EXISTS (SELECT 1 FROM turns WHERE thread = ?1 AND unreported AND key != ?2) AS mixed
               FROM turns JOIN threads ON name = thread WHERE thread = ?1 AND key = ?2";
    db.prepare_cached(sql)?.query_row((thread, key), |row| {
        Ok(Ok(Begun::Open(Start {
            turn: row.get("id")?,
            thread_id: thread_id(row)?,
            usage: usage(row)?,
            prompt_arrived: row.get("arrived")?,
            continued: row.get("continued")?,
            saved: row.get("saved")?,
            usage_is_mixed: row.get("mixed")?,
        })))
    })
}

/// What an event changes, besides being stored.
pub(super) enum Effect {
    Nothing,
    Named(ThreadId),
    Began,
    Arrived,
    Total(Usage),
}

pub(super) fn add_event(db: &Connection, turn: i64, event: &str, effect: Effect) -> Result<()> {
    const OWN_THREAD: &str = "(SELECT thread FROM turns WHERE id = ?1)";
    execute(db, "INSERT INTO events (turn, event) VALUES (?1, ?2)", (turn, event))?;
    match effect {
        Effect::Nothing => Ok(()),
        Effect::Named(id) => {
            execute(db, &format!("UPDATE threads SET thread_id = ?2 WHERE name = {OWN_THREAD}"), (turn, id.as_str()))
        }
        Effect::Began => execute(db, "UPDATE turns SET unreported = 1 WHERE id = ?1", [turn]),
        Effect::Arrived => mark_arrived(db, turn),
        Effect::Total(total) => {
            mark_arrived(db, turn)?;
            execute(
                db,
                &format!("UPDATE turns SET unreported = 0 WHERE thread = {OWN_THREAD} AND unreported"),
                [turn],
            )?;
            execute(db, &format!("UPDATE threads SET usage = ?2 WHERE name = {OWN_THREAD}"), (turn, json!(total)))
        }
    }
}

pub(super) fn mark_arrived(db: &Connection, turn: i64) -> Result<()> {
    execute(db, "UPDATE turns SET arrived = 1 WHERE id = ?1 AND NOT arrived", [turn])
}

pub(super) fn complete(db: &Connection, turn: i64, result: &Turn) -> Result<()> {
    let sql = "UPDATE turns SET state = 'completed', attempts = attempts + ?2, result = ?3 WHERE id = ?1";
    execute(db, sql, (turn, result.attempts(), json!(result)))
}

/// With no failure, the turn was interrupted. If it never got a slot, then, no trace of it is kept.
pub(super) fn fall_short(db: &Connection, turn: i64, attempts: u32, failure: Option<&Failure>) -> Result<()> {
    let sql = "UPDATE turns SET state = ?2, attempts = attempts + ?3, failure = ?4 WHERE id = ?1";
    let state = if failure.is_some() { "failed" } else { "interrupted" };
    execute(db, sql, (turn, state, attempts, failure.map(|failure| json!(failure))))?;
    execute(db, "DELETE FROM turns WHERE id = ?1 AND attempts = 0 AND NOT continued", [turn])
}

pub(super) fn forget_thread_id(db: &Connection, name: &str) -> Result<()> {
    execute(db, "UPDATE turns SET unreported = 0 WHERE thread = ?1", [name])?;
    execute(db, "UPDATE threads SET thread_id = NULL WHERE name = ?1", [name])
}

pub(super) fn set_note(db: &Connection, name: &str, note: &Value) -> Result<()> {
    let sql = "INSERT INTO threads (name, note) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET note = ?2";
    execute(db, sql, (name, note.to_string()))
}

/// For a new writer: whatever is marked as running belonged to a dead one.
pub(super) fn interrupt_running(db: &Connection) -> Result<()> {
    execute(db, "UPDATE turns SET state = 'interrupted', attempts = attempts + 1 WHERE state = 'running'", [])
}

pub(super) fn total_usage(db: &Connection) -> Result<Usage> {
    Ok(rows(db, "SELECT usage FROM threads", [], usage)?.into_iter().sum())
}

pub(super) fn names(db: &Connection) -> Result<Vec<String>> {
    rows(db, "SELECT name FROM threads ORDER BY rowid", [], |row| row.get(0))
}

pub(super) fn thread(db: &Connection, name: &str) -> Result<Option<ThreadRecord>> {
    let read = |row: &Row<'_>| {
        let sql = "SELECT key, prompt, state, continued, attempts, failure FROM turns WHERE thread = ?1 ORDER BY id";
        Ok(ThreadRecord {
            name: name.to_owned(),
            thread_id: thread_id(row)?,
            usage: usage(row)?,
            note: json(row, "note")?,
            turns: rows(db, sql, [name], turn_record)?,
        })
    };
    db.prepare_cached("SELECT * FROM threads WHERE name = ?1")?.query_row([name], read).optional()
}

pub(super) fn result(db: &Connection, name: &str, key: &str) -> Result<Option<Turn>> {
    let sql = "SELECT result FROM turns WHERE thread = ?1 AND key = ?2 AND state = 'completed'";
    Ok(rows(db, sql, (name, key), |row| json(row, "result"))?.pop())
}

/// The first event of a turn after the one with that row id, and its own row id.
pub(super) fn event_after(db: &Connection, name: &str, key: &str, after: i64) -> Result<Option<(i64, Event)>> {
    let sql = "SELECT id, event FROM events
               WHERE turn = (SELECT id FROM turns WHERE thread = ?1 AND key = ?2) AND id > ?3 ORDER BY id LIMIT 1";
    Ok(rows(db, sql, (name, key, after), |row| Ok((row.get("id")?, json(row, "event")?)))?.pop())
}

fn thread_id(row: &Row<'_>) -> Result<Option<ThreadId>> {
    Ok(row.get::<_, Option<String>>("thread_id")?.map(ThreadId::from))
}

fn usage(row: &Row<'_>) -> Result<Usage> {
    json(row, "usage").map(Option::unwrap_or_default)
}

fn turn_record(row: &Row<'_>) -> Result<TurnRecord> {
    Ok(TurnRecord {
        key: row.get("key")?,
        prompt: row.get("prompt")?,
        state: match row.get::<_, String>("state")?.as_str() {
            "running" => TurnState::Running,
            "failed" => TurnState::Failed,
            "completed" => TurnState::Completed,
            _ => TurnState::Interrupted,
        },
        continued: row.get("continued")?,
        attempts: row.get("attempts")?,
        failure: json(row, "failure")?,
    })
}
