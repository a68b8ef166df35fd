use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::error::{Error, Result};
use super::record::{ThreadRecord, TurnState};
use super::{folder, format, store};
use crate::{Event, Turn};

/// Reads a journal, also while a run is writing to it. Its methods block.
#[derive(Debug)]
pub struct Reader {
    db: Connection,
    folder: PathBuf,
}

impl Reader {
    /// Opens the journal in `folder`.
    ///
    /// # Errors
    ///
    /// [`Error::NewerFormat`], or [`Error::Storage`] if there is none or it is damaged.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref().to_owned();
        Ok(Self {
            db: format::open_to_read(&folder)?,
            folder,
        })
    }

    /// Whether a run has the journal open now.
    pub fn has_writer(&self) -> bool {
        folder::has_writer(&self.folder)
    }

    /// The names of the threads, in the order in which they were first used.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub fn names(&self) -> Result<Vec<String>> {
        self.or_storage_error(store::names(&self.db))
    }

    /// What the journal holds under a name, if anything.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub fn thread(&self, name: &str) -> Result<Option<ThreadRecord>> {
        let Some(mut thread) = self.or_storage_error(store::thread(&self.db, name))? else {
            return Ok(None);
        };
        for turn in &mut thread.turns {
            // A turn that is marked as running without a writer was cut off by a crash. Report it
            // as the next writer will record it.
            if turn.state == TurnState::Running && !self.has_writer() {
                turn.state = TurnState::Interrupted;
                turn.attempts += 1;
            }
        }
        Ok(Some(thread))
    }

    /// A turn's result, if it has completed.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub fn turn(&self, name: &str, key: &str) -> Result<Option<Turn>> {
        self.or_storage_error(store::result(&self.db, name, key))
    }

    /// A turn's events in order, over all its attempts. They are read one at a time; an error is
    /// the last item.
    ///
    /// An attempt that was stopped, or whose writer died, may lack its last events.
    pub fn events<'a>(
        &'a self,
        name: &'a str,
        key: &'a str,
    ) -> impl Iterator<Item = Result<Event>> + 'a {
        // This is the row id of the last event read. It stays `None` after the end or an error.
        let mut position = Some(0);
        std::iter::from_fn(move || {
            let after = position.take()?;
            match self.or_storage_error(store::event_after(&self.db, name, key, after)) {
                Ok(Some((id, event))) => {
                    position = Some(id);
                    Some(Ok(event))
                }
                Ok(None) => None,
                Err(error) => Some(Err(error)),
            }
        })
    }

    fn or_storage_error<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|cause| Error::storage(&self.folder, cause))
    }
}
