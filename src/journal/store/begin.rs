//! What to do when a turn is asked for.

use rusqlite::{Connection, Result, Row};
use serde_json::{Value, json};

use super::deliveries::{Submission, end_submission, note_submission};
use super::fork::{Fork, fork_of, inherit_usage};
use super::write::forget_thread_id;
use super::{execute, json, one_row, read, rows};
use crate::journal::error;
use crate::journal::record::TurnState;
use crate::journal::request::TurnRequest;
use crate::options::PriorUsage;
use crate::outcome::Transcript;
use crate::secrets::Secrets;
use crate::transport::Findings;
use crate::{Event, ThreadId, Turn, Usage, Warning};

/// What a turn that is not finished starts from.
pub(crate) struct Start {
    pub(crate) turn_row: i64,
    pub(crate) thread_id: Option<ThreadId>,
    /// Where its thread begins, if that is a fork.
    pub(crate) fork: Option<Fork>,
    pub(crate) prior_usage: PriorUsage,
    /// Its prompt is the last in the CLI's history, so that "continue" means this turn.
    pub(crate) prompt_arrived: bool,
    pub(crate) is_continued: bool,
    pub(crate) thread_is_saved: bool,
}

pub(crate) enum Begun {
    Finished(Turn),
    Open(Start),
}

/// The inner error says why the turn is refused.
pub(crate) fn begin(
    db: &Connection,
    request: &TurnRequest,
    submission: &Submission,
    secrets: &Secrets,
    is_ephemeral: bool,
) -> Result<error::Result<Begun>> {
    let record = match read::look_up(db, request)? {
        Ok(record) => record,
        Err(conflict) => return Ok(Err(conflict)),
    };
    let interrupted = record.filter(|record| record.state == TurnState::Interrupted);
    let finished = match &interrupted {
        Some(record) => recover_completed(db, request, submission, record.attempts)?,
        None => read::result(db, &request.thread, &request.key)?,
    };
    if let Some(turn) = finished {
        return Ok(Ok(Begun::Finished(turn)));
    }

    let name = &request.thread;
    let sql = "SELECT thread_id FROM threads WHERE name = ?1";
    let has_id = rows(db, sql, [name], read::thread_id)?
        .pop()
        .flatten()
        .is_some();
    if has_id && is_ephemeral {
        if has_other_turns(db, request)? {
            return Ok(Err(crate::Error::ephemeral_thread_is_used().into()));
        }
        forget_thread_id(db, name)?;
    }
    if !has_id || is_ephemeral {
        inherit_usage(db, name)?;
    }
    let start = mark_running(db, request, secrets, interrupted.is_some())?;
    Ok(Ok(Begun::Open(start)))
}

fn has_other_turns(db: &Connection, request: &TurnRequest) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM turns WHERE thread = ?1 AND key != ?2 AND key NOT LIKE '%@%')";
    one_row(db, sql, (&request.thread, &request.key), |row| row.get(0))
}

fn mark_running(
    db: &Connection,
    request: &TurnRequest,
    secrets: &Secrets,
    was_interrupted: bool,
) -> Result<Start> {
    let TurnRequest {
        thread,
        key,
        images,
        schema,
        ..
    } = request;
    execute(
        db,
        "INSERT OR IGNORE INTO threads (name) VALUES (?1)",
        [thread],
    )?;
    let sql =
        "INSERT INTO turns (thread, key, prompt, images, schema, prompt_hash, state, changed_at)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, 'running', unixepoch('subsec'))
               ON CONFLICT DO UPDATE SET state = 'running', schema = ?5, awaits_exit = 0";
    let (prompt, prompt_hash) = request.stored_prompt(secrets);
    execute(
        db,
        sql,
        (thread, key, prompt, json!(images), schema, prompt_hash),
    )?;

    // The turn's own unreported tokens are rightly charged to it, so only other turns' matter here.
    let sql = "SELECT id, thread_id, usage, saved, last_asked IS id AS prompt_arrived,
                      EXISTS (SELECT 1 FROM events WHERE turn = turns.id) AS has_events,
                      NOT EXISTS (SELECT 1 FROM turns WHERE thread = ?1 AND unreported AND key != ?2)
                          AS usage_is_current
               FROM turns JOIN threads ON name = thread WHERE thread = ?1 AND key = ?2";
    one_row(db, sql, (thread, key), |row| {
        Ok(Start {
            turn_row: row.get("id")?,
            thread_id: read::thread_id(row)?,
            prior_usage: PriorUsage {
                total: read::usage(row)?,
                is_current: row.get("usage_is_current")?,
            },
            prompt_arrived: row.get("prompt_arrived")?,
            // A run that was killed may have had no time to store an event.
            is_continued: was_interrupted || row.get("has_events")?,
            thread_is_saved: row.get("saved")?,
            fork: fork_of(db, thread)?,
        })
    })
}

/// Completes a turn that was interrupted between `turn.completed` and the CLI's exit, which can be
/// seconds apart. To continue it would pay for a second answer, and lose the real one.
fn recover_completed(
    db: &Connection,
    request: &TurnRequest,
    submission: &Submission,
    attempts: u32,
) -> Result<Option<Turn>> {
    let TurnRequest { thread, key, .. } = request;
    let sql = "SELECT id, schema FROM turns WHERE thread = ?1 AND key = ?2 AND awaits_exit";
    let read = |row: &Row<'_>| Ok((row.get("id")?, json::<Option<Value>>(row, "schema")?));
    let Some((turn_row, schema)) = rows(db, sql, (thread, key), read)?.pop() else {
        return Ok(None);
    };
    // An answer to a schema that has been corrected since is of no use.
    if !request.has_schema(schema.as_ref()) {
        return Ok(None);
    }

    let mut thread_id = None;
    let mut thread_usage = Usage::default();
    let mut transcript = Transcript::default();
    let mut findings = Findings::default();
    let mut position = 0;
    while let Some((row_id, event)) = read::event_after(db, thread, key, position)? {
        position = row_id;
        transcript.record(&event, request.keep_items);
        findings.observe(&event);
        match event {
            Event::ThreadStarted { thread_id: id } => {
                thread_id = Some(id);
                transcript.forget_answer();
                findings = Findings::default();
            }
            Event::TurnCompleted { usage } => thread_usage = usage,
            Event::ExtraUsage { usage: None } => transcript.has_untold_usage = true,
            _ => {}
        }
    }
    if findings.failure(thread_usage).is_some() {
        return Ok(None);
    }
    let warnings = read::warnings(db, turn_row)?;
    transcript.add_warnings(&warnings);
    transcript.edits = findings.edits;
    transcript.edits.has_refusal |= warnings.contains(&Warning::PatchRefused);
    let turn = transcript.into_turn(thread_id, None, thread_usage, attempts);
    let sql = "UPDATE turns SET state = 'completed', result = ?2, changed_at = unixepoch('subsec') WHERE id = ?1";
    execute(db, sql, (turn_row, json!(turn)))?;
    // Readers were last told that the turn was interrupted.
    note_submission(db, submission, turn_row, turn.thread_id(), attempts)?;
    end_submission(db, submission.turn_id, None)?;
    Ok(Some(turn))
}
