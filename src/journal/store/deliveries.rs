//! The journal's deliveries: each event and each outcome, in one numbered sequence.

use std::sync::Arc;

use rusqlite::{Connection, Result, Row};
use serde_json::json;

use super::totals::{count_unmetered, next_sequence};
use super::{execute, json, read, rows};
use crate::delivery::Payload;
use crate::{CancelledBy, Delivery, Error, ThreadId, TurnId};

/// One read takes no more deliveries than this, and stops early once it has that many bytes.
const MAX_DELIVERIES: usize = 256;
const MAX_BYTES: usize = 1 << 20;

/// One time that a turn is given to a client.
pub(crate) struct Submission {
    pub(crate) turn_id: TurnId,
    pub(crate) name: String,
    pub(crate) key: String,
    pub(crate) group: Option<Arc<str>>,
}

/// Stores it, unless that has been done, and notes how far it has got.
pub(crate) fn note_submission(
    db: &Connection,
    submission: &Submission,
    turn_row: i64,
    thread_id: Option<&ThreadId>,
    attempts: u32,
) -> Result<()> {
    let turn_id = submission.turn_id.to_stored();
    let sql = "INSERT INTO submissions (turn_id, turn, name, key, group_name, thread_id, attempts)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
               ON CONFLICT DO UPDATE SET thread_id = coalesce(?6, thread_id), attempts = ?7";
    let Submission {
        name, key, group, ..
    } = submission;
    let thread_id = thread_id.map(ThreadId::as_str);
    execute(
        db,
        sql,
        (
            turn_id,
            turn_row,
            name,
            key,
            group.as_deref(),
            thread_id,
            attempts,
        ),
    )?;
    let sql = "UPDATE totals SET last_turn_id = ?1 WHERE last_turn_id < ?1";
    execute(db, sql, [turn_id])
}

/// With no error, its outcome is its turn's result.
pub(crate) fn end_submission(
    db: &Connection,
    turn_id: TurnId,
    error: Option<&Error>,
) -> Result<()> {
    let error = error.map(|error| json!(error.to_stored()));
    let sql = "UPDATE submissions SET sequence = ?2, error = ?3 WHERE turn_id = ?1";
    execute(db, sql, (turn_id.to_stored(), next_sequence(db)?, error))
}

/// For a new writer: gives an outcome to each submission that a dead one has left without.
pub(crate) fn end_open_submissions(db: &Connection) -> Result<()> {
    let read = |row: &Row<'_>| {
        let mut error = Error::cancelled(CancelledBy::Shutdown);
        let details = error.details_mut();
        details.message = "the turn was interrupted, as its host ended".to_owned();
        details.thread_id = read::thread_id(row)?;
        details.attempts = row.get("attempts")?;
        details.has_unknown_cost = true;
        Ok((TurnId::from_stored(row.get("turn_id")?), error))
    };
    let sql = "SELECT turn_id, thread_id, attempts FROM submissions WHERE sequence IS NULL";
    for (turn_id, error) in rows(db, sql, [], read)? {
        end_submission(db, turn_id, Some(&error))?;
        count_unmetered(db, turn_id)?;
        mark_cost_lost_if_at_work(db, turn_id)?;
    }
    Ok(())
}

/// The CLI notes what a response has cost only once the commands and tools that it called have ended. If it dies
/// before that, no later total has those tokens.
fn mark_cost_lost_if_at_work(db: &Connection, turn_id: TurnId) -> Result<()> {
    let sql = "UPDATE threads SET lost_usage = 'true'
               WHERE name = (SELECT name FROM submissions WHERE turn_id = ?1) AND EXISTS (
                   SELECT 1 FROM events
                   WHERE turn = (SELECT turn FROM submissions WHERE turn_id = ?1) AND turn_id = ?1
                   GROUP BY attempt, event ->> '$.item.id'
                   HAVING max(event ->> '$.type' = 'item-started')
                       AND NOT max(event ->> '$.type' = 'item-completed'))";
    execute(db, sql, [turn_id.to_stored()])
}

/// The next few deliveries after that number.
pub(crate) fn deliveries_after(db: &Connection, mut previous: u64) -> Result<Vec<Delivery>> {
    // SQLite merges the two halves as it goes, since each is read in the order of its index.
    let sql = "SELECT id AS number, turn_id, name, key, group_name, thread_id, attempt,
                      event, NULL AS error, NULL AS result
               FROM events CROSS JOIN submissions USING (turn_id) WHERE id > ?1
               UNION ALL
               SELECT sequence, turn_id, name, submissions.key, group_name, thread_id, submissions.attempts,
                      NULL, error, iif(error IS NULL, result, NULL)
               FROM submissions CROSS JOIN turns ON id = turn
               WHERE sequence > ?1 AND (error IS NOT NULL OR result IS NOT NULL)
               ORDER BY number";
    let mut query = db.prepare_cached(sql)?;
    let mut found = query.query([i64::try_from(previous).unwrap_or(i64::MAX)])?;
    let mut deliveries = Vec::new();
    let mut bytes = 0;
    while deliveries.len() < MAX_DELIVERIES
        && bytes < MAX_BYTES
        && let Some(row) = found.next()?
    {
        let sequence = row.get::<_, i64>("number")?.cast_unsigned();
        let payload = payload_of(row)?;
        bytes += payload.bytes;
        deliveries.push(Delivery::stored(payload, sequence, previous));
        previous = sequence;
    }
    Ok(deliveries)
}

fn payload_of(row: &Row<'_>) -> Result<Payload> {
    let length =
        |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_bytes().map_or(0, <[u8]>::len));
    let error: Option<Error> = json(row, "error")?;
    let result = json::<Option<_>>(row, "result")?;
    Ok(Payload {
        thread_id: read::thread_id(row)?,
        label: row.get("name")?,
        group: row.get("group_name")?,
        key: row.get("key")?,
        attempt: row.get("attempt")?,
        events: Vec::from_iter(json::<Option<_>>(row, "event")?),
        outcome: error.map(Err).or(result.map(Ok)),
        bytes: length("event")? + length("result")?,
        ..Payload::empty(TurnId::from_stored(row.get("turn_id")?))
    })
}

/// Gives a synced transaction something to write if there are new deliveries, so that it does sync them.
pub(crate) fn mark_synced(db: &Connection) -> Result<()> {
    let sql =
        "UPDATE totals SET synced_sequence = last_sequence WHERE synced_sequence < last_sequence";
    execute(db, sql, [])
}
