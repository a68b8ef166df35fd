//! Opens the database and checks that it is a journal that this release can use.
//!
//! Every later release must open version 1: a change to `schema.sql`, or to the normalized form of
//! events and turns, needs a new version and a migration here.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::error::{Error, Result};
use super::folder::DATABASE;

const VERSION: i32 = 1;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"cdxj");

pub(super) fn open_to_write(folder: &Path) -> Result<Connection> {
    let failed = |cause| Error::storage(folder, cause);
    let (db, is_empty) = open(folder, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Check for damage before the first write, which could make it worse.
    let verdict: String = db
        .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))
        .map_err(failed)?;
    if verdict != "ok" {
        let damage = verdict.replace('\n', " ");
        return Err(Error::storage(folder, format!("it is damaged ({damage})")));
    }
    db.pragma_update(None, "journal_mode", "WAL")
        .map_err(failed)?;
    if is_empty {
        let schema = include_str!("schema.sql");
        let stamp =
            format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};");
        db.execute_batch(&format!("BEGIN; {schema} {stamp} COMMIT;"))
            .map_err(failed)?;
    }
    Ok(db)
}

pub(super) fn open_to_read(folder: &Path) -> Result<Connection> {
    if folder.join(DATABASE).exists() {
        let (db, is_empty) = open(folder, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        if !is_empty {
            return Ok(db);
        }
    }
    Err(Error::storage(folder, "there is none"))
}

/// Opens the database and checks its format. Returns it, and whether it is still empty.
fn open(folder: &Path, flags: OpenFlags) -> Result<(Connection, bool)> {
    const STAMP: &str = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                         FROM pragma_application_id, pragma_user_version";
    let failed = |cause| Error::storage(folder, cause);
    // SQLite would take a relative path that starts with `file:` for a URI.
    let path = Path::new(".").join(folder).join(DATABASE);
    let db = Connection::open_with_flags(path, flags).map_err(failed)?;
    let (application_id, version, schema_entries): (i32, i32, i64) = db
        .query_row(STAMP, [], |row| row.try_into())
        .map_err(failed)?;
    match (application_id, version) {
        (0, 0) if schema_entries == 0 => Ok((db, true)),
        (APPLICATION_ID, VERSION) => Ok((db, false)),
        (APPLICATION_ID, _) if version > VERSION => Err(Error::NewerFormat {
            folder: folder.into(),
            version,
        }),
        _ => Err(Error::storage(
            folder,
            format!("{DATABASE} is some other database"),
        )),
    }
}
