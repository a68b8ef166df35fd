//! Frees keys and names, and removes old turns. What they have used still counts in the totals.

use rusqlite::{Connection, Result};

use super::fork::unsaved_fork_of;
use super::write::forget_thread_id;
use super::{FORGOTTEN, execute, read, rows};
use crate::{Error, ThreadId};

/// One transaction removes no more turns than this, so that running ones are not held up.
const TURNS_PER_STEP: u32 = 256;

/// Frees the keys of a thread's turns, and has its next turn begin a new conversation.
pub(crate) fn forget_turns(db: &Connection, name: &str) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO threads (name) SELECT ?2 FROM threads WHERE name = ?1";
    execute(db, sql, (name, FORGOTTEN))?;
    forget_thread_id(db, name)?;
    let sql = "UPDATE turns SET thread = ?2, key = id WHERE thread = ?1";
    execute(db, sql, (name, FORGOTTEN))
}

/// Returns the id of the conversation that the thread has had, if any. The inner error says why it has to stay.
pub(crate) fn delete_thread(
    db: &Connection,
    name: &str,
) -> Result<crate::Result<Option<ThreadId>>> {
    let sql = "SELECT thread_id FROM threads WHERE name = ?1 AND saved";
    let thread_id = rows(db, sql, [name], read::thread_id)?.pop().flatten();
    // The CLI would delete the conversation, as it knows nothing yet of such a fork.
    if let Some(id) = &thread_id
        && let Some(fork) = unsaved_fork_of(db, id)?
    {
        return Ok(Err(Error::invalid_input(format!(
            "cannot delete {name:?}: its fork {fork:?} has yet to begin from it, so delete that first"
        ))));
    }
    forget_turns(db, name)?;
    execute(db, "DELETE FROM conversations WHERE thread = ?1", [name])?;
    execute(db, "DELETE FROM threads WHERE name = ?1", [name])?;
    Ok(Ok(thread_id))
}

pub(crate) fn forget_group(db: &Connection, name: &str) -> Result<()> {
    execute(db, "DELETE FROM groups WHERE name = ?1", [name])
}

/// Removes some of the turns that had ended by that many seconds since 1970. Returns how many.
pub(crate) fn prune_some(db: &Connection, ended_by: f64) -> Result<usize> {
    // A task's record is made of its turns, so those stay. In format 1, only its result marks it as a task.
    let sql = "SELECT id, thread, unreported FROM turns CROSS JOIN threads ON name = thread
               WHERE changed_at <= ?1 AND state != 'running' AND checkpoint IS NULL
                   AND NOT coalesce(note ->> '$.name' = name AND note ->> '$.status' IS NOT NULL, 0)
               ORDER BY changed_at LIMIT ?2";
    let turns: Vec<(i64, String, bool)> =
        rows(db, sql, (ended_by, TURNS_PER_STEP), |row| row.try_into())?;
    for (turn_row, name, is_unreported) in &turns {
        if *is_unreported {
            execute(
                db,
                "UPDATE threads SET lost_usage = 'true' WHERE name = ?1",
                [name],
            )?;
        }
        // A later turn may get the same row.
        let sql = "UPDATE threads SET last_asked = NULL WHERE name = ?1 AND last_asked = ?2";
        execute(db, sql, (name, turn_row))?;
        execute(db, "DELETE FROM events WHERE turn = ?1", [turn_row])?;
        execute(db, "DELETE FROM turns WHERE id = ?1", [turn_row])?;
    }
    // Each row of this statement frees one page.
    rows(db, "PRAGMA incremental_vacuum", [], |_| Ok(()))?;
    Ok(turns.len())
}
