//! Opens the database, checks that it is a journal that this release can use, and migrates it.
//!
//! Every later release must open each released format: a change to `schema.sql`, or to the
//! normalized form of events, turns and errors, needs a new version and a migration here. Readers
//! do not migrate, so their queries have to work on every format.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OpenFlags};

use super::error::{Error, Result};
use super::folder::{self, DATABASE};

const VERSION: i32 = 3;
/// The version of a database that has nothing in it yet.
const EMPTY: i32 = 0;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"cdxj");
/// How long a writer waits for another program, such as a backup tool, to release SQLite's lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
/// A turn goes through more statements than the default cache holds, and would then have each of them parsed anew.
const CACHED_STATEMENTS: usize = 128;
/// A larger file is not read whole when it is opened. SQLite reports damage in it once it comes to that.
const MAX_CHECKED_BYTES: u64 = 1 << 20;

pub(super) fn open_to_write(folder: &Path) -> Result<Connection> {
    let failed = |cause| Error::storage(folder, cause);
    let db = connect(folder, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    db.busy_timeout(LOCK_PATIENCE).map_err(failed)?;
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    let version = version_of(&db, folder)?;
    // Damage is looked for before the first write, which could make it worse.
    if version != VERSION || is_small(folder) {
        check_for_damage(&db, folder)?;
    }
    if version == EMPTY {
        db.pragma_update(None, "auto_vacuum", "INCREMENTAL")
            .map_err(failed)?;
    }
    db.pragma_update(None, "journal_mode", "WAL")
        .map_err(failed)?;

    let changes = match version {
        EMPTY => include_str!("schema.sql"),
        1 => concat!(
            include_str!("migrate-from-1.sql"),
            include_str!("migrate-from-2.sql")
        ),
        2 => include_str!("migrate-from-2.sql"),
        _ => return Ok(db),
    };
    let stamp =
        format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};");
    db.execute_batch(&format!("BEGIN IMMEDIATE; {changes} {stamp} COMMIT;"))
        .map_err(failed)?;
    Ok(db)
}

fn is_small(folder: &Path) -> bool {
    fs::metadata(folder.join(DATABASE)).is_ok_and(|file| file.len() <= MAX_CHECKED_BYTES)
}

fn check_for_damage(db: &Connection, folder: &Path) -> Result<()> {
    let verdict = db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    let verdict = verdict.map_err(|cause| Error::storage(folder, cause))?;
    if verdict == "ok" {
        return Ok(());
    }
    let damage = verdict.replace('\n', " ");
    Err(Error::storage(folder, format!("it is damaged ({damage})")))
}

/// Gives the space of deleted rows back to the file system. It cannot be part of a transaction.
pub(super) fn shrink(db: &Connection) -> rusqlite::Result<()> {
    const INCREMENTAL: i64 = 2;
    if db.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, i64>(0))? != INCREMENTAL {
        // A file of an earlier format has to be written anew once, before it can shrink in steps.
        db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
    }
    // No turn may wait for a reader. If one is in the way, a later checkpoint does the work.
    db.busy_timeout(Duration::ZERO)?;
    let checkpoint = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    db.busy_timeout(LOCK_PATIENCE)?;
    checkpoint
}

/// It fails if that cannot be told, as in a folder that may not be entered.
pub(crate) fn has_database(folder: &Path) -> Result<bool> {
    let database = folder.join(DATABASE);
    database
        .try_exists()
        .map_err(|cause| Error::storage(folder, cause))
}

/// Whether the folder has a readable journal of an earlier format.
#[cfg(feature = "tasks")]
pub(crate) fn needs_migration(folder: &Path) -> bool {
    let version = ReadConnection::open(folder).and_then(|read| version_of(&read.db, folder));
    version.is_ok_and(|version| version < VERSION)
}

/// A connection that creates no file, and so works in a folder that cannot be written.
#[derive(Debug)]
pub(super) struct ReadConnection {
    db: Connection,
    /// If the database was at rest, how it stood. Such a connection sees no later change.
    at_rest: Option<Rest>,
}

/// When a database that no writer has open was last changed, and its length.
type Rest = (SystemTime, u64);

impl ReadConnection {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let there_is_none = || Error::storage(folder, "there is none");
        if !has_database(folder)? {
            return Err(there_is_none());
        }
        let at_rest = rest(folder);
        let db = match at_rest {
            Some(_) => connect_at_rest(folder)?,
            None => connect(folder, OpenFlags::SQLITE_OPEN_READ_ONLY)?,
        };
        if version_of(&db, folder)? == EMPTY {
            return Err(there_is_none());
        }
        Ok(Self { db, at_rest })
    }

    /// Connects again first if a writer has come since the database was at rest.
    pub(super) fn up_to_date(&mut self, folder: &Path) -> Result<&Connection> {
        if self.at_rest.is_some() && self.at_rest != rest(folder) {
            *self = Self::open(folder)?;
        }
        Ok(&self.db)
    }
}

/// `None` while a writer has the database open, or if one has crashed and left its log.
fn rest(folder: &Path) -> Option<Rest> {
    if folder.join(format!("{DATABASE}-wal")).exists() || folder::has_writer(folder) {
        return None;
    }
    let metadata = fs::metadata(folder.join(DATABASE)).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

fn connect(folder: &Path, flags: OpenFlags) -> Result<Connection> {
    // SQLite would take a relative path that starts with `file:` for a URI.
    let path = Path::new(".").join(folder).join(DATABASE);
    Connection::open_with_flags(path, flags).map_err(|cause| Error::storage(folder, cause))
}

/// An ordinary connection would create SQLite's two side files, even to read.
fn connect_at_rest(folder: &Path) -> Result<Connection> {
    // Every byte is escaped, so that no part of the path can be taken for a part of the URI.
    let mut uri = "file:".to_owned();
    for byte in folder.join(DATABASE).as_os_str().as_encoded_bytes() {
        let _ = write!(uri, "%{byte:02x}");
    }
    uri += "?immutable=1";
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(&uri, flags)
        .map_err(|cause| Error::storage(folder, cause.to_string().replace(&uri, DATABASE)))
}

/// Fails unless the database is empty, or a journal of a format that this release knows.
fn version_of(db: &Connection, folder: &Path) -> Result<i32> {
    const STAMP: &str = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                         FROM pragma_application_id, pragma_user_version";
    let (application_id, version, schema_entries): (i32, i32, i64) = db
        .query_row(STAMP, [], |row| row.try_into())
        .map_err(|cause| Error::storage(folder, cause))?;
    match (application_id, version) {
        (0, EMPTY) if schema_entries == 0 => Ok(EMPTY),
        (APPLICATION_ID, 1..=VERSION) => Ok(version),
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
