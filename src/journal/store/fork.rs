//! Threads that begin from the history of another.

use rusqlite::{Connection, OptionalExtension, Result, Row};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{execute, json, one_row, read, rows};
use crate::{Error, HistoryId, ThreadId, Turn, Usage};

/// Where a fork begins.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Fork {
    source: String,
    /// The key of the turn that the user has named, if any.
    key: Option<String>,
    pub(crate) thread_id: ThreadId,
    /// The last turn that it takes. With none, it takes all that there is when its first turn begins.
    pub(crate) last_turn: Option<HistoryId>,
    /// The source's running total at that point.
    usage: Usage,
}

pub(crate) struct ForkRequest {
    pub(crate) source: String,
    pub(crate) key: Option<String>,
    pub(crate) name: String,
    /// The transport can fork at a turn.
    pub(crate) can_pin: bool,
}

/// The inner error says why there can be no such fork. One that has been made before is left as it is.
pub(crate) fn add_fork(db: &Connection, request: &ForkRequest) -> Result<crate::Result<()>> {
    let ForkRequest {
        source, key, name, ..
    } = request;
    let conversation = saved_conversation(db, source)?;
    let thread_id = conversation.as_ref().map(|(id, _)| id);
    // A fork of a conversation that the source has left would give its old answers for the new one.
    let is_this_fork = |fork: Fork| {
        fork.source == *source && fork.key == *key && Some(&fork.thread_id) == thread_id
    };
    if fork_of(db, name)?.is_some_and(is_this_fork) {
        return Ok(Ok(()));
    }
    let refused = |cause: &str| {
        let message = format!("cannot fork {source:?} as {name:?}: {cause}");
        Ok(Err(Error::invalid_input(message)))
    };
    let sql = "SELECT EXISTS (SELECT 1 FROM turns WHERE thread = ?1)
                   OR EXISTS (SELECT 1 FROM threads WHERE name = ?1 AND coalesce(thread_id, fork) IS NOT NULL)";
    if one_row(db, sql, [name], |row| row.get(0))? {
        return refused(
            "that name is another thread's, or that of a fork of an earlier conversation: delete it, or use a new name",
        );
    }
    let Some((thread_id, present_usage)) = conversation else {
        return refused("it has had no turn yet");
    };
    let last_turn = last_completed_turn(db, source, key.as_deref())?.filter(|turn| {
        request.can_pin && turn.history_id().is_some() && turn.thread_id() == Some(&thread_id)
    });
    if key.is_some() && last_turn.is_none() {
        return refused(
            "its conversation has no completed turn with that key that the CLI has named",
        );
    }
    let fork = Fork {
        source: source.clone(),
        key: key.clone(),
        thread_id,
        last_turn: last_turn
            .as_ref()
            .and_then(|turn| turn.history_id().cloned()),
        usage: last_turn.map_or(present_usage, |turn| turn.thread_usage()),
    };
    let sql =
        "INSERT INTO threads (name, fork) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET fork = ?2";
    execute(db, sql, (name, json!(fork))).map(Ok)
}

pub(super) fn fork_of(db: &Connection, name: &str) -> Result<Option<Fork>> {
    let sql = "SELECT fork FROM threads WHERE name = ?1";
    let mut found = rows(db, sql, [name], |row| json(row, "fork"))?;
    Ok(found.pop().flatten())
}

/// The name of a fork of that conversation which has no conversation of its own yet.
pub(super) fn unsaved_fork_of(db: &Connection, source: &ThreadId) -> Result<Option<String>> {
    let sql = "SELECT name FROM threads WHERE fork ->> '$.thread-id' = ?1 AND fork IS NOT NULL AND NOT saved";
    Ok(rows(db, sql, [source.as_str()], |row| row.get(0))?.pop())
}

/// For a thread whose running total is about to begin. That of a fork begins at its source's.
pub(super) fn inherit_usage(db: &Connection, name: &str) -> Result<()> {
    let Some(fork) = fork_of(db, name)? else {
        return Ok(());
    };
    let usage = match saved_conversation(db, &fork.source)? {
        Some((id, present)) if fork.last_turn.is_none() && id == fork.thread_id => present,
        _ => fork.usage,
    };
    let sql = "UPDATE threads SET usage = ?2, inherited = ?2 WHERE name = ?1";
    execute(db, sql, (name, json!(usage)))
}

/// The thread's id and its running total, if the CLI has saved it.
fn saved_conversation(db: &Connection, name: &str) -> Result<Option<(ThreadId, Usage)>> {
    let sql = "SELECT thread_id, usage FROM threads WHERE name = ?1 AND saved";
    let read = |row: &Row<'_>| Ok(read::thread_id(row)?.zip(Some(read::usage(row)?)));
    Ok(one_row(db, sql, [name], read).optional()?.flatten())
}

/// With no key, it is the one that has completed last.
fn last_completed_turn(db: &Connection, name: &str, key: Option<&str>) -> Result<Option<Turn>> {
    let sql = "SELECT result FROM turns WHERE thread = ?1 AND state = 'completed' AND key = coalesce(?2, key)
               ORDER BY changed_at DESC, id DESC LIMIT 1";
    one_row(db, sql, (name, key), |row| json(row, "result")).optional()
}
