use std::fmt;
use std::path::{Path, PathBuf};

use crate::ErrorKind;

/// A result whose error is the journal's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the journal, or a turn run through it, failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The turn failed or was refused, or the client could not start.
    #[error(transparent)]
    Codex(#[from] crate::Error),

    /// The key was used before for another question.
    #[error(
        "turn {key:?} of {thread:?} was recorded with {changed}: use a new name, key or folder"
    )]
    #[non_exhaustive]
    Conflict {
        /// The thread's name.
        thread: String,
        /// The turn's key.
        key: String,
        /// The first thing that differs.
        changed: Difference,
    },

    /// Another [`Journal`](super::Journal) has the folder open.
    #[error("another run is writing to {folder:?}: wait for it, or use another folder")]
    #[non_exhaustive]
    Locked {
        /// The journal's folder.
        folder: PathBuf,
    },

    /// A later release wrote the journal.
    #[error(
        "the journal in {folder:?} has format {version}, which is newer than this program: upgrade it"
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The journal's folder.
        folder: PathBuf,
        /// The version of its format.
        version: i32,
    },

    /// The journal is missing, damaged or cannot be written. What it held is left as it was.
    #[error("cannot use the journal in {folder:?}: {cause}")]
    #[non_exhaustive]
    Storage {
        /// The journal's folder.
        folder: PathBuf,
        /// What the operating system or SQLite said.
        cause: String,
    },
}

impl Error {
    /// What went wrong, to match on. [`Error::Codex`] has the kind of the error inside it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Codex(error) => error.kind(),
            Self::Conflict { .. } => ErrorKind::JournalConflict,
            Self::Locked { .. } => ErrorKind::JournalLocked,
            Self::NewerFormat { .. } => ErrorKind::NewerJournalFormat,
            Self::Storage { .. } => ErrorKind::JournalStorage,
        }
    }

    /// The error as the outcome of a turn, with the same kind and message.
    pub(super) fn into_outcome(self) -> crate::Error {
        match self {
            Self::Codex(error) => error,
            own => crate::Error::new(own.kind(), own.to_string()),
        }
    }

    /// The error for what is stored under a name, if that makes no sense.
    pub(crate) fn unreadable(folder: &Path, name: &str, cause: impl fmt::Display) -> Self {
        Self::storage(
            folder,
            format_args!("the record of {name:?} cannot be read: {cause}"),
        )
    }

    pub(crate) fn storage(folder: &Path, cause: impl fmt::Display) -> Self {
        Self::Storage {
            folder: folder.to_owned(),
            cause: cause.to_string(),
        }
    }
}

/// How a question differs from the one that was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Difference {
    /// The prompt's text.
    Prompt,
    /// The images' contents.
    Images,
    /// The output schema.
    Schema,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Prompt => "another prompt",
            Self::Images => "other images",
            Self::Schema => "another output schema",
        })
    }
}
