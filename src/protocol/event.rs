use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::approval::{Decision, PendingApproval};
use super::ids::ThreadId;
use super::item::{DeltaKind, Item};
use super::question::Question;
use super::usage::{ContextUsage, Usage};

/// One thing that happened during a turn.
///
/// Events serialize, and read back, with kebab-case type names and keys:
///
/// ```
/// # use codex_supervisor::Event;
/// let event = Event::ThreadStarted { thread_id: "t1".into() };
/// assert_eq!(serde_json::to_string(&event)?, r#"{"type":"thread-started","thread-id":"t1"}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case"
)]
#[non_exhaustive]
pub enum Event {
    /// The CLI opened the conversation. It says so on every turn, resumed ones too.
    ThreadStarted {
        /// The id to resume it by.
        thread_id: ThreadId,
    },
    /// The CLI began to work on the prompt.
    TurnStarted,
    /// Something that takes time began. It may never complete: a command can outlast its turn.
    ItemStarted {
        /// The item so far.
        item: Item,
    },
    /// An open item changed.
    ItemUpdated {
        /// The whole item as it is now.
        item: Item,
    },
    /// More text of an item that has yet to complete. Only an app-server transport sends it.
    ///
    /// Deltas are a preview, and some may be missing, as the first output of a command always is.
    /// The completed item has the whole text.
    #[non_exhaustive]
    ItemDelta {
        /// See [`Item::id`].
        item_id: String,
        /// What has been added.
        text: String,
        /// What it is a part of.
        kind: DeltaKind,
    },
    /// An item reached its final state.
    ItemCompleted {
        /// The finished item.
        item: Item,
    },
    /// The model has given another response, and its tools have returned. Only an app-server
    /// transport sends it.
    #[non_exhaustive]
    UsageUpdated {
        /// What this turn has used so far, over all its attempts and with its extra usage.
        usage: Usage,
        /// How full the context is now.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        context: Option<ContextUsage>,
    },
    /// The turn has used tokens that its thread's total leaves out, as a sub-agent or a compaction does.
    #[non_exhaustive]
    ExtraUsage {
        /// `None` if the CLI does not tell how many.
        usage: Option<Usage>,
    },
    /// The agent waits for a decision. Only an app-server transport sends this and the next three.
    #[non_exhaustive]
    ApprovalRequested {
        /// The request and its id.
        approval: Box<PendingApproval>,
    },
    /// A request has been decided. One that is still pending when its attempt ends gets no such event.
    #[non_exhaustive]
    ApprovalDecided {
        /// See [`PendingApproval::id`].
        approval_id: String,
        /// What the agent is told.
        decision: Decision,
    },
    /// The agent has asked its user something.
    #[non_exhaustive]
    QuestionAsked {
        /// The question.
        question: Question,
    },
    /// The attempt is about to end, and its patches have changed files.
    #[non_exhaustive]
    TurnDiff {
        /// All of them as one unified diff. The CLI leaves out what commands have changed.
        diff: String,
    },
    /// The model is done. The turn succeeds once the CLI has exited cleanly too.
    TurnCompleted {
        /// The running total of the whole thread. [`Turn::usage`](crate::Turn::usage) is the turn's
        /// share.
        usage: Usage,
    },
    /// The CLI gave up.
    TurnFailed {
        /// Its explanation.
        message: String,
    },
    /// A notice, such as "Reconnecting... 1/5". It ends nothing.
    Error {
        /// The notice.
        message: String,
    },
    /// An event of a type that this version does not know. From an app-server, it is a notification or
    /// a refused request about the turn, with its `method` and `params`.
    #[serde(rename = "unknown-event")]
    Unknown {
        /// The line as it came.
        raw: Value,
    },
}

impl Event {
    /// The item that started, was updated or completed.
    pub fn item(&self) -> Option<&Item> {
        match self {
            Self::ItemStarted { item }
            | Self::ItemUpdated { item }
            | Self::ItemCompleted { item } => Some(item),
            _ => None,
        }
    }

    /// Whether the model has just sent it. A command can end long after the model's last word.
    pub(crate) fn comes_from_model(&self) -> bool {
        match self {
            Self::ItemStarted { item } => item.is_the_models(),
            Self::ItemCompleted { item } => {
                matches!(item, Item::AgentMessage(_) | Item::Reasoning(_))
            }
            _ => false,
        }
    }

    /// The text of a complaint of the CLI's, which is neither progress nor the turn's end.
    pub(crate) fn notice(&self) -> Option<&str> {
        match self {
            Self::Error { message } => Some(message),
            Self::ItemCompleted {
                item: Item::Error(item),
            } => Some(&item.message),
            _ => None,
        }
    }
}
