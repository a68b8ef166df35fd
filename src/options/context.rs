//! What a handler is told of the turn that calls it.

use serde::{Deserialize, Serialize};

use crate::outcome::TurnId;
use crate::protocol::ThreadId;

/// Where a call to a tool, a request for approval or a question comes from. Serializes, and reads back,
/// with kebab-case keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct CallContext {
    /// The turn's thread, also if one of its sub-agents calls.
    pub thread_id: ThreadId,
    /// The turn. [`Codex::turn`](crate::Codex::turn) gives a handle on it.
    pub turn_id: TurnId,
    /// The model's id for a call or a question, or the [id](crate::PendingApproval::id) of an approval.
    pub call_id: String,
    /// The thread's [`label`](crate::ThreadOptions::label). In a journal, that is its name.
    pub label: Option<String>,
    /// The name of the thread's [group](crate::Group), if it is in one.
    pub group: Option<String>,
    /// The turn's key, if it is in a journal.
    pub key: Option<String>,
}

impl CallContext {
    /// A context for the tests of a handler. Its turn is none that runs.
    pub fn new(thread_id: impl Into<ThreadId>, call_id: impl Into<String>) -> Self {
        Self {
            thread_id: thread_id.into(),
            turn_id: TurnId::next(),
            call_id: call_id.into(),
            label: None,
            group: None,
            key: None,
        }
    }
}
