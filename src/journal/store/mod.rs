//! Every query. The writer and the readers each have a connection of their own.

mod begin;
#[cfg(feature = "cluster")]
pub(super) mod copy;
mod deliveries;
mod forget;
mod fork;
#[cfg(feature = "tasks")]
pub(super) mod landing;
#[cfg(feature = "cluster")]
pub(super) mod log;
mod read;
mod totals;
mod write;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Params, Result, Row};
use serde::de::DeserializeOwned;

pub(super) use begin::{Begun, Start, begin};
pub(super) use deliveries::{
    Submission, deliveries_after, end_open_submissions, end_submission, mark_synced,
    note_submission,
};
pub(super) use forget::{delete_thread, forget_group, forget_turns, prune_some};
pub(super) use fork::{ForkRequest, add_fork};
pub(super) use read::{event_after, look_up, names, result, thread, usages};
pub(super) use totals::{
    count_unmetered, group_spends, last_sequence, last_turn_id, set_total_usage, total_usage,
};
pub(super) use write::{Effects, add_event, add_warning, complete, record_failure};
pub(super) use write::{interrupt_running, mark_reported, set_note, withdraw};
#[cfg(feature = "tasks")]
pub(super) use {
    read::{added_tasks, attempts_begun, conversation, run_record},
    write::{abandon_turns, add_tasks, set_commands, set_progress, set_run_record, set_settings},
};

/// Turns whose keys have been freed wait under this name until they are pruned, because a reader may not
/// have had their deliveries yet.
const FORGOTTEN: &str = "\u{1}forgotten";

/// A JSON column. `NULL` reads as `null`.
struct Json<T>(T);

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let text = value.as_str_or_null()?.unwrap_or("null");
        let mut deserializer = serde_json::Deserializer::from_str(text);
        // An item may already be nested as deeply as serde_json's limit allows, and storing it
        // inside an event or a turn adds a few more levels.
        deserializer.disable_recursion_limit();
        let parsed = T::deserialize(&mut deserializer).map_err(FromSqlError::other)?;
        deserializer.end().map_err(FromSqlError::other)?;
        Ok(Self(parsed))
    }
}

fn json<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> Result<T> {
    let Json(value) = row.get(column)?;
    Ok(value)
}

fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<()> {
    db.prepare_cached(sql)?.execute(params)?;
    Ok(())
}

fn one_row<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnOnce(&Row<'_>) -> Result<T>,
) -> Result<T> {
    db.prepare_cached(sql)?.query_row(params, read)
}

fn rows<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(params, read)?.collect()
}
