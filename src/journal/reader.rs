use std::cell::RefCell;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::error::{Error, Result};
use super::format::ReadConnection;
use super::record::{ThreadRecord, TurnState};
use super::{folder, store};
use crate::{Event, Turn};

/// Reads a journal, also while a run is writing to it. Its methods block.
///
/// It neither changes nor migrates the journal, and works in a folder that it may not write to.
#[derive(Debug)]
pub struct Reader {
    connection: RefCell<ReadConnection>,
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
            connection: RefCell::new(ReadConnection::open(&folder)?),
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
        self.query(store::names)
    }

    /// What the journal holds under a name, if anything.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub fn thread(&self, name: &str) -> Result<Option<ThreadRecord>> {
        // It is asked before and after, as a writer may end its turns and leave in between.
        let had_writer = self.has_writer();
        let Some(mut thread) = self.query_about(name, |db| store::thread(db, name))? else {
            return Ok(None);
        };
        for turn in &mut thread.turns {
            // A turn that is marked as running without a writer was cut off by a crash. Report it
            // as the next writer will record it.
            if turn.state == TurnState::Running && !had_writer && !self.has_writer() {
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
        self.query_about(name, |db| store::result(db, name, key))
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
            match self.query_about(name, |db| store::event_after(db, name, key, after)) {
                Ok(Some((id, event))) => {
                    position = Some(id);
                    Some(Ok(event))
                }
                Ok(None) => None,
                Err(error) => Some(Err(error)),
            }
        })
    }

    /// As [`NamedThread::look_up`](super::NamedThread::look_up).
    #[cfg(feature = "tasks")]
    pub(crate) fn look_up(
        &self,
        name: &str,
        key: &str,
        input: &crate::Input,
        options: &crate::TurnOptions,
    ) -> Result<Option<super::TurnRecord>> {
        let request = super::request::TurnRequest::new(name, key, input, options)?;
        self.query_about(name, |db| store::look_up(db, &request))?
    }

    /// What the latest [`Edit::RunRecord`](super::Edit::RunRecord) has stored, or `null`.
    #[cfg(feature = "tasks")]
    pub(crate) fn run_record(&self) -> Result<serde_json::Value> {
        self.query(store::run_record)
    }

    /// The name and the row of each task that was added, in order.
    #[cfg(feature = "tasks")]
    pub(crate) fn added_tasks(&self) -> Result<Vec<(String, String)>> {
        self.query(store::added_tasks)
    }

    #[cfg(feature = "tasks")]
    pub(crate) fn landing_entries(
        &self,
        kind: &str,
        name: Option<&str>,
    ) -> Result<Vec<(String, serde_json::Value)>> {
        self.query(|db| store::landing::landing_entries(db, kind, name))
    }

    /// How many attempts at a turn its events show, also while it runs.
    #[cfg(feature = "tasks")]
    pub(crate) fn attempts_begun(&self, name: &str, key: &str) -> Result<u32> {
        self.query(|db| store::attempts_begun(db, name, key))
    }

    /// A turn's first event after the one with that number, and its own number. The first is above 0.
    #[cfg(feature = "tasks")]
    pub(crate) fn event_after(
        &self,
        name: &str,
        key: &str,
        number: i64,
    ) -> Result<Option<(i64, Event)>> {
        self.query_about(name, |db| store::event_after(db, name, key, number))
    }

    /// An error names that thread.
    fn query_about<T>(
        &self,
        name: &str,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let found = self.query(|db| Ok(query(db)))?;
        found.map_err(|cause| Error::unreadable(&self.folder, name, cause))
    }

    fn query<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut connection = self.connection.borrow_mut();
        let db = connection.up_to_date(&self.folder)?;
        query(db).map_err(|cause| Error::storage(&self.folder, cause))
    }
}
