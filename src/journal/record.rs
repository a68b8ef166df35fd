use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ErrorKind, FailureReason, ThreadId, Usage};

/// Where the [`Turn`](crate::Turn) that was asked for came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// It ran now, from its start.
    Ran,
    /// An earlier run began it, and it was finished now. Its side effects may have repeated, and
    /// its items are only those of this run.
    Continued,
    /// It had finished before. Nothing was spawned. If it was interrupted after `turn.completed`,
    /// while the CLI was exiting, it has been put together from its events, and its own usage is
    /// unknown.
    Stored,
}

/// What the journal holds under a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ThreadRecord {
    /// The name.
    pub name: String,
    /// The CLI's id for it, once there is one.
    pub thread_id: Option<ThreadId>,
    /// All that the CLI has reported it to have used.
    pub usage: Usage,
    /// What [`set_note`](super::NamedThread::set_note) last stored, or `null`.
    pub note: Value,
    #[serde(skip)]
    pub(crate) settings: Value,
    #[serde(skip)]
    pub(crate) progress: Value,
    #[serde(skip)]
    pub(crate) commands: Value,
    #[serde(skip)]
    pub(crate) assignment: Value,
    /// A turn may have used tokens that `usage` lacks.
    #[serde(skip)]
    pub(crate) has_unknown_cost: bool,
    /// Its turns, in the order in which they were first asked for.
    pub turns: Vec<TurnRecord>,
}

/// What the journal holds under a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct TurnRecord {
    /// The key.
    pub key: String,
    /// The original prompt, with the secrets that the host knew blanked.
    pub prompt: String,
    /// How far it got.
    pub state: TurnState,
    /// Whether it was taken up again after an interruption or a failure.
    pub continued: bool,
    /// Its attempts over all runs. A run that crashed counts as one.
    pub attempts: u32,
    /// Why it is [`Failed`](TurnState::Failed).
    pub failure: Option<Failure>,
}

#[cfg(feature = "tasks")]
impl TurnRecord {
    /// Whether it belongs to a conversation that the thread has left to start over.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.key.contains('@')
    }
}

/// The file in which the CLI has saved a thread.
#[cfg(feature = "tasks")]
#[derive(Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// From the CLI's `sessions` folder.
    pub(crate) path: String,
    pub(crate) text: String,
}

/// How far a turn got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TurnState {
    /// A live writer is running it, or waiting to.
    Running,
    /// It was cancelled, or its writer died.
    Interrupted,
    /// It ended with an error.
    Failed,
    /// Its result is stored.
    Completed,
}

/// What is kept of an [`Error`](crate::Error).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// See [`Error::kind`](crate::Error::kind).
    pub kind: ErrorKind,
    /// See [`Error::reason`](crate::Error::reason).
    pub reason: Option<FailureReason>,
    /// The error's message.
    pub message: String,
}

impl From<&crate::Error> for Failure {
    fn from(error: &crate::Error) -> Self {
        Self {
            kind: error.kind(),
            reason: error.reason(),
            message: error.to_string(),
        }
    }
}
