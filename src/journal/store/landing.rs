//! What is known of the landings of a run's tasks.

use rusqlite::{Connection, Result, Row};
use serde_json::Value;

use super::{execute, json, rows};

pub(crate) struct LandingEntry {
    pub(crate) kind: &'static str,
    pub(crate) name: String,
    /// With none, the entry is removed.
    pub(crate) value: Option<Value>,
}

pub(crate) fn set_landing_entries(db: &Connection, entries: &[LandingEntry]) -> Result<()> {
    for LandingEntry { kind, name, value } in entries {
        match value {
            Some(value) => {
                let sql = "INSERT OR REPLACE INTO landing VALUES (?1, ?2, ?3)";
                execute(db, sql, (kind, name, value.to_string()))?;
            }
            None => execute(
                db,
                "DELETE FROM landing WHERE kind = ?1 AND name = ?2",
                (kind, name),
            )?,
        }
    }
    Ok(())
}

/// The names and values of all entries of a kind, or of the one with that name. Earlier formats have none.
pub(crate) fn landing_entries(
    db: &Connection,
    kind: &str,
    name: Option<&str>,
) -> Result<Vec<(String, Value)>> {
    if !db.table_exists(None, "landing")? {
        return Ok(Vec::new());
    }
    let read = |row: &Row<'_>| Ok((row.get("name")?, json(row, "value")?));
    match name {
        Some(name) => rows(
            db,
            "SELECT * FROM landing WHERE kind = ?1 AND name = ?2",
            (kind, name),
            read,
        ),
        None => rows(db, "SELECT * FROM landing WHERE kind = ?1", [kind], read),
    }
}
