//! Reads and writes what is stored of one thread, so that it can go on in another journal. Its events go [apart](super::log).

use rusqlite::{Connection, OptionalExtension, Result, Row, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::log::{self, turn_rows};
use super::totals::accounting_for;
use super::{execute, json, one_row, read, rows};
use crate::journal::record::Conversation;
use crate::{ThreadId, Usage};

const RUNNING: &str = "running";

/// The fields are the columns of `schema.sql`, and JSON stays text. Commands, settings and the
/// assignment belong to the run, and are not copied.
#[derive(Serialize, Deserialize)]
pub(crate) struct ThreadCopy {
    thread_id: Option<String>,
    saved: bool,
    /// A position in `turns`.
    last_asked: Option<usize>,
    usage: Option<String>,
    earlier_usage: Option<String>,
    lost_usage: Option<String>,
    note: Option<String>,
    #[serde(alias = "checkpoint")]
    pub(crate) progress: Value,
    pub(crate) conversation: Option<Conversation>,
    turns: Vec<TurnCopy>,
}

#[derive(Serialize, Deserialize)]
struct TurnCopy {
    key: String,
    prompt: String,
    images: String,
    schema: Option<String>,
    state: String,
    unreported: bool,
    continued: bool,
    attempts: u32,
    failure: Option<String>,
    result: Option<String>,
    awaits_exit: bool,
    warnings: Option<String>,
    prompt_hash: Option<String>,
    /// Only a copy from a journal of format 2 has its events here. One may still wait on a remote.
    #[serde(skip_serializing)]
    events: Option<Vec<String>>,
}

impl ThreadCopy {
    pub(crate) fn thread_id(&self) -> Option<ThreadId> {
        self.thread_id.clone().map(ThreadId::from)
    }

    pub(crate) fn has_turns(&self) -> bool {
        !self.turns.is_empty()
    }

    pub(crate) fn has_running_turn(&self) -> bool {
        self.turns.iter().any(|turn| turn.state == RUNNING)
    }

    pub(crate) fn mark_cost_unknown(&mut self) {
        self.lost_usage = Some("true".to_owned());
    }

    /// What a running turn has done is in neither the copy's conversation nor its commit. So whoever
    /// goes on from the copy has to send that turn's own prompt again, and must not take its answer.
    fn disregard_running_turn(&mut self) {
        let Some(turn) = self.turns.iter_mut().find(|turn| turn.state == RUNNING) else {
            return;
        };
        turn.awaits_exit = false;
        self.last_asked = None;

        let is_on_this_thread = |turn: &&TurnCopy| !turn.key.contains('@');
        let is_first_turn = self.turns.iter().filter(is_on_this_thread).count() == 1;
        if is_first_turn && self.conversation.is_none() {
            self.thread_id = None;
            self.saved = false;
        }
    }
}

pub(crate) fn export(db: &Connection, name: &str) -> Result<Option<ThreadCopy>> {
    let sql = "SELECT * FROM turns WHERE thread = ?1 ORDER BY id";
    let turns = rows(db, sql, [name], |row| {
        Ok((row.get::<_, i64>("id")?, turn_of(row)?))
    })?;
    let read = |row: &Row<'_>| {
        let last_asked: Option<i64> = row.get("last_asked")?;
        let mut copy = ThreadCopy {
            thread_id: row.get("thread_id")?,
            saved: row.get("saved")?,
            last_asked: turns.iter().position(|(id, _)| Some(*id) == last_asked),
            usage: row.get("usage")?,
            earlier_usage: row.get("earlier_usage")?,
            lost_usage: row.get("lost_usage")?,
            note: row.get("note")?,
            progress: json(row, "checkpoint")?,
            conversation: read::conversation(db, name)?,
            turns: turns.into_iter().map(|(_, turn)| turn).collect(),
        };
        copy.disregard_running_turn();
        Ok(copy)
    };
    let sql = "SELECT * FROM threads WHERE name = ?1";
    one_row(db, sql, [name], read).optional()
}

fn turn_of(row: &Row<'_>) -> Result<TurnCopy> {
    Ok(TurnCopy {
        key: row.get("key")?,
        prompt: row.get("prompt")?,
        images: row.get("images")?,
        schema: row.get("schema")?,
        state: row.get("state")?,
        unreported: row.get("unreported")?,
        continued: row.get("continued")?,
        attempts: row.get("attempts")?,
        failure: row.get("failure")?,
        result: row.get("result")?,
        awaits_exit: row.get("awaits_exit")?,
        warnings: row.get("warnings")?,
        prompt_hash: row.get("prompt_hash")?,
        events: None,
    })
}

/// Returns what the thread has used since the copy that it replaces. The turns that both have keep
/// their rows and their events.
pub(crate) fn import(db: &Connection, name: &str, copy: &ThreadCopy) -> Result<Usage> {
    let sql = "INSERT OR IGNORE INTO threads (name) VALUES (?1)";
    execute(db, sql, [name])?;
    accounting_for(db, name, None, || replace(db, name, copy))
}

fn replace(db: &Connection, name: &str, copy: &ThreadCopy) -> Result<()> {
    remove_other_turns(db, name, &copy.turns)?;
    let kept_rows = turn_rows(db, name)?;
    let mut last_asked = None;
    for (position, turn) in copy.turns.iter().enumerate() {
        let turn_row = write_turn(db, name, kept_rows.get(position).copied(), turn)?;
        if let Some(events) = &turn.events {
            log::write_events(db, turn_row, 0, events)?;
        }
        if copy.last_asked == Some(position) {
            last_asked = Some(turn_row);
        }
    }

    let sql = "UPDATE threads
               SET thread_id = ?2, saved = ?3, last_asked = ?4, usage = ?5, earlier_usage = ?6,
                   lost_usage = ?7, note = ?8, checkpoint = ?9
               WHERE name = ?1";
    let values = params![
        name,
        copy.thread_id,
        copy.saved,
        last_asked,
        copy.usage,
        copy.earlier_usage,
        copy.lost_usage,
        copy.note,
        copy.progress.to_string(),
    ];
    execute(db, sql, values)?;
    set_conversation(db, name, copy.conversation.as_ref())
}

/// Removes the stored turns from the first that the copy does not have in the same position.
fn remove_other_turns(db: &Connection, name: &str, turns: &[TurnCopy]) -> Result<()> {
    let sql = "SELECT id, key FROM turns WHERE thread = ?1 ORDER BY id";
    let stored: Vec<(i64, String)> = rows(db, sql, [name], |row| row.try_into())?;
    let is_same = |((_, key), turn): &(&(i64, String), &TurnCopy)| {
        key.split('@').next() == turn.key.split('@').next()
    };
    let kept = stored.iter().zip(turns).take_while(is_same).count();
    for (turn_row, _) in &stored[kept..] {
        execute(db, "DELETE FROM events WHERE turn = ?1", [turn_row])?;
        execute(db, "DELETE FROM turns WHERE id = ?1", [turn_row])?;
    }
    Ok(())
}

/// Returns its row, which is a new one unless one is given.
fn write_turn(db: &Connection, name: &str, turn_row: Option<i64>, turn: &TurnCopy) -> Result<i64> {
    let sql = "INSERT INTO turns (id, thread, key, prompt, images, schema, state, unreported,
                   continued, attempts, failure, result, awaits_exit, warnings, prompt_hash)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)
               ON CONFLICT (id) DO UPDATE SET key = ?3, prompt = ?4, images = ?5, schema = ?6,
                   state = ?7, unreported = ?8, continued = ?9, attempts = ?10, failure = ?11,
                   result = ?12, awaits_exit = ?13, warnings = ?14, prompt_hash = ?15
               RETURNING id";
    let values = params![
        turn_row,
        name,
        turn.key,
        turn.prompt,
        turn.images,
        turn.schema,
        turn.state,
        turn.unreported,
        turn.continued,
        turn.attempts,
        turn.failure,
        turn.result,
        turn.awaits_exit,
        turn.warnings,
        turn.prompt_hash,
    ];
    one_row(db, sql, values, |row| row.get(0))
}

pub(crate) fn set_conversation(
    db: &Connection,
    name: &str,
    conversation: Option<&Conversation>,
) -> Result<()> {
    let Some(conversation) = conversation else {
        return execute(db, "DELETE FROM conversations WHERE thread = ?1", [name]);
    };
    let sql = "INSERT OR REPLACE INTO conversations (thread, path, text) VALUES (?1, ?2, ?3)";
    execute(db, sql, (name, &conversation.path, &conversation.text))
}

pub(crate) fn set_assignment(db: &Connection, name: &str, assignment: &Value) -> Result<()> {
    let sql = "INSERT INTO threads (name, assignment) VALUES (?1, ?2)
               ON CONFLICT DO UPDATE SET assignment = ?2";
    execute(db, sql, (name, assignment.to_string()))
}

/// For a turn that was running when its thread was copied, and that has not been heard of since.
pub(crate) fn interrupt_running(db: &Connection, name: &str) -> Result<()> {
    let sql = "UPDATE turns SET state = 'interrupted', attempts = attempts + 1, failure = NULL
               WHERE thread = ?1 AND state = 'running'";
    execute(db, sql, [name])
}
