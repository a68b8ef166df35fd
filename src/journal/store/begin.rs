//! What to do when a turn is asked for.

use rusqlite::types::FromSqlError;
use rusqlite::{Connection, Result};
use serde_json::json;

use super::{execute, json, read, rows};
use crate::journal::error;
use crate::journal::record::TurnState;
use crate::journal::request::TurnRequest;
use crate::{Event, Item, ThreadId, Turn, Usage};

/// What a turn that is not finished starts from.
pub(crate) struct Start {
    pub(crate) turn: i64,
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) usage: Usage,
    /// Its prompt is the last in the CLI's history, so that "continue" means this turn.
    pub(crate) prompt_arrived: bool,
    pub(crate) continued: bool,
    /// The CLI is known to have saved the thread.
    pub(crate) saved: bool,
    /// Tokens of another turn are still unreported, and would pass for this one's.
    pub(crate) usage_is_mixed: bool,
}

pub(crate) enum Begun {
    Finished(Turn),
    Open(Start),
}

/// The inner error is a conflict with what was asked before.
pub(crate) fn begin(db: &Connection, request: &TurnRequest) -> Result<error::Result<Begun>> {
    let finished = match read::look_up(db, request)? {
        Err(conflict) => return Ok(Err(conflict)),
        Ok(Some(record)) if record.state == TurnState::Interrupted => {
            recover_completed(db, request, record.attempts)?
        }
        Ok(_) => read::result(db, &request.thread, &request.key)?,
    };
    Ok(Ok(finished.map_or_else(
        || open(db, request).map(Begun::Open),
        |turn| Ok(Begun::Finished(turn)),
    )?))
}

fn open(
    db: &Connection,
    TurnRequest {
        thread,
        key,
        prompt,
        images,
        schema,
        ..
    }: &TurnRequest,
) -> Result<Start> {
    execute(
        db,
        "INSERT OR IGNORE INTO threads (name) VALUES (?1)",
        [thread],
    )?;
    let sql = "INSERT INTO turns (thread, key, prompt, images, schema, state) VALUES (?1, ?2, ?3, ?4, ?5, 'running')
               ON CONFLICT DO UPDATE SET state = 'running'";
    execute(db, sql, (thread, key, prompt, json!(images), schema))?;
    let sql = "SELECT id, thread_id, usage, saved, last_asked IS id AS arrived,
                      EXISTS (SELECT 1 FROM events WHERE turn = turns.id) AS has_events,
                      EXISTS (SELECT 1 FROM turns WHERE thread = ?1 AND unreported AND key != ?2) AS mixed
               FROM turns JOIN threads ON name = thread WHERE thread = ?1 AND key = ?2";
    db.prepare_cached(sql)?.query_row((thread, key), |row| {
        Ok(Start {
            turn: row.get("id")?,
            thread_id: read::thread_id(row)?,
            usage: read::usage(row)?,
            prompt_arrived: row.get("arrived")?,
            continued: row.get("has_events")?,
            saved: row.get("saved")?,
            usage_is_mixed: row.get("mixed")?,
        })
    })
}

/// Completes a turn that was interrupted between `turn.completed` and the CLI's exit, which can be
/// seconds apart. To continue it would pay for a second answer, and lose the real one.
fn recover_completed(
    db: &Connection,
    TurnRequest {
        thread,
        key,
        keep_items,
        ..
    }: &TurnRequest,
    attempts: u32,
) -> Result<Option<Turn>> {
    let sql = "SELECT event FROM events
               WHERE turn = (SELECT id FROM turns WHERE thread = ?1 AND key = ?2) ORDER BY id DESC LIMIT 1";
    let Some(Event::TurnCompleted { usage }) =
        rows(db, sql, (thread, key), |row| json(row, "event"))?.pop()
    else {
        return Ok(None);
    };

    let (mut position, mut id, mut items, mut answer) = (0, None, Vec::new(), String::new());
    while let Some((next, event)) = read::event_after(db, thread, key, position)? {
        position = next;
        match event {
            Event::ThreadStarted { thread_id } => (id, answer) = (Some(thread_id), String::new()),
            Event::ItemCompleted { item } => {
                if let Item::AgentMessage(message) = &item {
                    answer.clone_from(&message.text);
                }
                items.extend(keep_items.then_some(item));
            }
            _ => {}
        }
    }
    let turn = json!({"thread-id": id, "items": items, "final-response": answer, "thread-usage": usage, "attempts": attempts});
    let sql = "UPDATE turns SET state = 'completed', result = ?3 WHERE thread = ?1 AND key = ?2";
    execute(db, sql, (thread, key, &turn))?;
    Ok(serde_json::from_value(turn).map_err(FromSqlError::other)?)
}
