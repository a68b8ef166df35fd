//! The threads that the CLI has saved. See [`Codex::list_threads`](crate::Codex::list_threads) and
//! [`Codex::read_thread`](crate::Codex::read_thread).
//!
//! These types serialize, and read back, with kebab-case keys.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::protocol::{HistoryId, Item, ThreadId};

/// Which threads to list. Those of sub-agents are never among them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ThreadQuery {
    pub(crate) is_for_archived: bool,
    pub(crate) search: Option<String>,
    pub(crate) working_directory: Option<PathBuf>,
    pub(crate) limit: Option<u32>,
    pub(crate) cursor: Option<String>,
}

impl ThreadQuery {
    /// The first page of the threads that are not archived, newest first.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to list the archived threads in place of the others.
    pub fn archived(mut self, is_for_archived: bool) -> Self {
        self.is_for_archived = is_for_archived;
        self
    }

    /// Only those whose name or first prompt has this text in it.
    pub fn search(mut self, text: impl Into<String>) -> Self {
        self.search = Some(text.into());
        self
    }

    /// Only those that work in exactly this folder.
    pub fn working_directory(mut self, path: impl Into<PathBuf>) -> Self {
        self.working_directory = Some(path.into());
        self
    }

    /// How many a page has at most. The CLI takes 0 for 1, and has a limit of its own too.
    pub fn limit(mut self, threads: u32) -> Self {
        self.limit = Some(threads);
        self
    }

    /// The page that an earlier one's [`next_cursor`](ThreadPage::next_cursor) leads to.
    pub fn cursor(mut self, cursor: impl Into<String>) -> Self {
        self.cursor = Some(cursor.into());
        self
    }
}

/// Some of the threads that a [`ThreadQuery`] finds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ThreadPage {
    /// The threads, newest first.
    pub threads: Vec<ThreadInfo>,
    /// Where the next page begins, if there may be one.
    pub next_cursor: Option<String>,
}

/// What the CLI knows of a thread without reading its turns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ThreadInfo {
    /// The id to resume it by.
    pub id: ThreadId,
    /// What it has been [named](crate::Codex::name_thread).
    pub name: Option<String>,
    /// Usually its first prompt.
    pub preview: String,
    /// Where it works.
    pub working_directory: PathBuf,
    /// The model of its latest turn.
    pub model: Option<String>,
    /// The thread that it is a fork of.
    pub forked_from: Option<ThreadId>,
    /// When it was created.
    pub created_at: SystemTime,
    /// When it last changed.
    pub updated_at: SystemTime,
}

/// A thread with all its turns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThreadHistory {
    /// The thread.
    pub info: ThreadInfo,
    /// Its turns, oldest first. The CLI counts each attempt as one.
    pub turns: Vec<PastTurn>,
}

/// A turn as the CLI has saved it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastTurn {
    /// The id to [fork at](crate::Codex::fork_thread_at).
    pub id: HistoryId,
    /// How far it got.
    pub status: PastStatus,
    /// Its prompt, or nothing if it had none.
    pub prompt: String,
    /// What the agent said and did, and the corrections that it was given.
    pub items: Vec<Item>,
    /// Why it failed.
    pub error: Option<String>,
}

/// How far a [`PastTurn`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PastStatus {
    /// The model was done.
    Completed,
    /// It was stopped. A turn that another process still runs may look so too.
    Interrupted,
    /// The CLI gave up.
    Failed,
    /// It has not ended.
    InProgress,
}
