//! What has to outlast pruning, and be known without reading everything: the usage and the counters.

use rusqlite::{Connection, OptionalExtension, Result};
use serde_json::json;

use super::{execute, json, one_row, read, rows};
use crate::{Spend, TurnId, Usage};

/// What all threads have used. `None` until the first writer has added it up.
pub(crate) fn total_usage(db: &Connection) -> Result<Option<Usage>> {
    one_row(db, "SELECT usage FROM totals", [], |row| json(row, "usage"))
}

pub(crate) fn set_total_usage(db: &Connection, usage: Usage) -> Result<()> {
    execute(db, "UPDATE totals SET usage = ?1", [json!(usage)])
}

pub(crate) fn group_spends(db: &Connection) -> Result<Vec<(String, Spend)>> {
    rows(db, "SELECT * FROM groups", [], |row| {
        let spend = Spend {
            usage: read::usage(row)?,
            unmetered: row.get::<_, i64>("unmetered")?.cast_unsigned(),
        };
        Ok((row.get("name")?, spend))
    })
}

/// Notes in its group's account that the cost of a submission is unknown.
pub(crate) fn count_unmetered(db: &Connection, turn_id: TurnId) -> Result<()> {
    let sql = "INSERT INTO groups (name, unmetered)
               SELECT group_name, 1 FROM submissions WHERE turn_id = ?1 AND group_name IS NOT NULL
               ON CONFLICT DO UPDATE SET unmetered = unmetered + 1";
    execute(db, sql, [turn_id.to_stored()])
}

/// Makes a change, and moves the totals by as much as that moves the thread's usage. Returns what it adds.
pub(super) fn accounting_for(
    db: &Connection,
    name: &str,
    group: Option<&str>,
    change: impl FnOnce() -> Result<()>,
) -> Result<Usage> {
    let before = read::usage_of(db, name)?;
    change()?;
    let after = read::usage_of(db, name)?;
    let moved = |total: Usage| (total + after).saturating_sub(before);

    set_total_usage(db, moved(total_usage(db)?.unwrap_or_default()))?;
    if let Some(group) = group {
        let sql = "SELECT usage FROM groups WHERE name = ?1";
        let used = one_row(db, sql, [group], read::usage).optional()?;
        let sql =
            "INSERT INTO groups (name, usage) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET usage = ?2";
        execute(db, sql, (group, json!(moved(used.unwrap_or_default()))))?;
    }
    Ok(after.checked_sub(before).unwrap_or_default())
}

/// The number of the next delivery. None is given twice, even if its rows are gone.
pub(super) fn next_sequence(db: &Connection) -> Result<i64> {
    execute(
        db,
        "UPDATE totals SET last_sequence = last_sequence + 1",
        [],
    )?;
    one_row(db, "SELECT last_sequence FROM totals", [], |row| row.get(0))
}

pub(crate) fn last_sequence(db: &Connection) -> Result<u64> {
    let last: i64 = one_row(db, "SELECT last_sequence FROM totals", [], |row| row.get(0))?;
    Ok(last.cast_unsigned())
}

pub(crate) fn last_turn_id(db: &Connection) -> Result<TurnId> {
    let last = one_row(db, "SELECT last_turn_id FROM totals", [], |row| row.get(0))?;
    Ok(TurnId::from_stored(last))
}
