//! What is stored of a run's tasks besides their turns, by the run or while there is none.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, TransactionBehavior};
use serde_json::Value;

use super::error::{Error, Result};
use super::store::landing::{LandingEntry, set_landing_entries};
use super::{folder, format, store};

pub(crate) enum Edit {
    /// What holds for all tasks.
    RunRecord(Value),
    Commands {
        name: String,
        commands: Value,
    },
    /// Each has a name and a row.
    AddTasks(Vec<(String, String)>),
    Landing(Vec<LandingEntry>),
}

impl Edit {
    pub(super) fn write(&self, db: &Connection) -> rusqlite::Result<()> {
        match self {
            Self::RunRecord(record) => store::set_run_record(db, record),
            Self::Commands { name, commands } => store::set_commands(db, name, commands),
            Self::AddTasks(tasks) => store::add_tasks(db, tasks),
            Self::Landing(entries) => set_landing_entries(db, entries),
        }
    }
}

/// The journal's writer for one edit, with no client. It blocks.
pub(crate) struct Editor {
    folder: PathBuf,
    _lock: File,
}

impl Editor {
    /// It keeps runs out, but changes nothing yet.
    pub(crate) fn lock(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            _lock: folder::lock(folder)?,
        })
    }

    /// The folder then has no journal.
    pub(crate) fn delete_journal(self) -> Result<()> {
        // Without its write-ahead log, a database is only older. A log that was left would spoil the next database.
        for suffix in ["-wal", "-shm", ""] {
            match fs::remove_file(self.folder.join(format!("{}{suffix}", folder::DATABASE))) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::storage(&self.folder, cause));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn store(self, edit: &Edit) -> Result<()> {
        let mut db = format::open_to_write(&self.folder)?;
        let written = db
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .and_then(|transaction| {
                edit.write(&transaction)?;
                transaction.commit()
            });
        written.map_err(|cause| Error::storage(&self.folder, cause))
    }
}
