//! The notifications that a turn acts on, as a server sends them.
//!
//! Each type has only the fields that this crate uses, and ignores the others. A field is optional
//! only if the CLI's schema makes it so, because a renamed field must be an error and not a null.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::items::ServerItem;
use super::wire::raw_message;
use crate::protocol::item::DeltaKind;
use crate::protocol::{ContextUsage, ThreadId, Usage};

/// The method of the last notification of a turn.
pub(super) const TURN_COMPLETED: &str = "turn/completed";

/// These only repeat what a turn's items tell, or what the server has been asked to do. They give no event.
const ROUTINE: [&str; 19] = [
    "hook/completed",
    "hook/started",
    "item/autoApprovalReview/started",
    "item/commandExecution/terminalInteraction",
    "item/fileChange/outputDelta",
    "item/fileChange/patchUpdated",
    "item/plan/delta",
    "item/reasoning/summaryPartAdded",
    "item/reasoning/textDelta",
    "mcpServer/startupStatus/updated",
    "serverRequest/resolved",
    "thread/closed",
    "thread/compacted",
    "thread/goal/cleared",
    "thread/name/updated",
    "thread/readState/changed",
    "thread/settings/updated",
    "thread/started",
    "thread/status/changed",
];

pub(super) enum Notification {
    TurnStarted(TurnChange),
    TurnCompleted(TurnChange),
    ItemStarted(ItemChange),
    ItemCompleted(ItemChange),
    Delta(DeltaKind, Delta),
    PlanUpdated(PlanUpdate),
    UsageUpdated(UsageUpdate),
    /// A complaint, such as "Reconnecting", that does not end the turn.
    Error(ErrorNotice),
    Warning(WarningNotice),
    /// A word from the reviewer that the config has decide on approvals.
    ReviewerWarning(WarningNotice),
    ReviewCompleted(Review),
    Deprecation(Summary),
    ModelRerouted(Rerouting),
    RawItemCompleted(RawItem),
    RawResponseCompleted(RawResponse),
    DiffUpdated(DiffUpdate),
    /// One of the [`ROUTINE`] methods.
    Routine,
    Unknown(Unknown),
}

impl Notification {
    pub(super) fn read(method: &str, params: &RawValue) -> serde_json::Result<Self> {
        use serde_json::from_str;

        let json = params.get();
        let delta = |kind| from_str(json).map(|delta| Self::Delta(kind, delta));
        match method {
            "turn/started" => from_str(json).map(Self::TurnStarted),
            TURN_COMPLETED => from_str(json).map(Self::TurnCompleted),
            "item/started" => ItemChange::read(json).map(Self::ItemStarted),
            "item/completed" => ItemChange::read(json).map(Self::ItemCompleted),
            "item/agentMessage/delta" => delta(DeltaKind::Message),
            "item/reasoning/summaryTextDelta" => delta(DeltaKind::Reasoning),
            "item/commandExecution/outputDelta" => delta(DeltaKind::CommandOutput),
            "turn/plan/updated" => from_str(json).map(Self::PlanUpdated),
            "thread/tokenUsage/updated" => from_str(json).map(Self::UsageUpdated),
            "error" => from_str(json).map(Self::Error),
            "warning" => from_str(json).map(Self::Warning),
            "guardianWarning" => from_str(json).map(Self::ReviewerWarning),
            "item/autoApprovalReview/completed" => from_str(json).map(Self::ReviewCompleted),
            "deprecationNotice" => from_str(json).map(Self::Deprecation),
            "model/rerouted" => from_str(json).map(Self::ModelRerouted),
            "rawResponseItem/completed" => from_str(json).map(Self::RawItemCompleted),
            "rawResponse/completed" => from_str(json).map(Self::RawResponseCompleted),
            "turn/diff/updated" => from_str(json).map(Self::DiffUpdated),
            _ if ROUTINE.contains(&method) => Ok(Self::Routine),
            _ => Ok(Self::Unknown(Unknown::new(raw_message(method, params)))),
        }
    }

    /// The thread and the turn that the notification is about, as far as it names them.
    pub(super) fn subject(&self) -> (Option<&ThreadId>, Option<&str>) {
        let (thread_id, turn_id) = match self {
            Self::TurnStarted(it) | Self::TurnCompleted(it) => (&it.thread_id, &it.turn.id),
            Self::ItemStarted(it) | Self::ItemCompleted(it) => (&it.thread_id, &it.turn_id),
            Self::Delta(_, it) => (&it.thread_id, &it.turn_id),
            Self::PlanUpdated(it) => (&it.thread_id, &it.turn_id),
            Self::UsageUpdated(it) => (&it.thread_id, &it.turn_id),
            Self::Error(it) => (&it.thread_id, &it.turn_id),
            Self::ReviewCompleted(it) => (&it.thread_id, &it.turn_id),
            Self::ModelRerouted(it) => (&it.thread_id, &it.turn_id),
            Self::RawItemCompleted(it) => (&it.thread_id, &it.turn_id),
            Self::RawResponseCompleted(it) => (&it.thread_id, &it.turn_id),
            Self::Warning(it) | Self::ReviewerWarning(it) => return (it.thread_id.as_ref(), None),
            Self::DiffUpdated(it) => (&it.thread_id, &it.turn_id),
            Self::Unknown(it) => {
                return (it.thread_id.as_ref(), it.raw["params"]["turnId"].as_str());
            }
            Self::Deprecation(_) | Self::Routine => return (None, None),
        };
        (Some(thread_id), Some(turn_id))
    }

    /// The item that has started or completed.
    pub(super) fn item(&self) -> Option<&ServerItem> {
        match self {
            Self::ItemStarted(change) | Self::ItemCompleted(change) => Some(&change.item),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TurnChange {
    thread_id: ThreadId,
    pub(super) turn: ServerTurn,
}

#[derive(Deserialize)]
pub(super) struct ServerTurn {
    id: String,
    pub(super) status: TurnStatus,
    pub(super) error: Option<TurnError>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum TurnStatus {
    Completed,
    Interrupted,
    Failed,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TurnError {
    pub(super) message: String,
    pub(super) additional_details: Option<String>,
    /// The code is a word or an object, and the CLI keeps adding new ones of both forms.
    #[serde(default, rename = "codexErrorInfo")]
    pub(super) code: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ItemChange {
    pub(super) thread_id: ThreadId,
    turn_id: String,
    pub(super) item: ServerItem,
}

impl ItemChange {
    /// Only a rare item is read twice, so the common ones pay nothing for that.
    fn read(json: &str) -> serde_json::Result<Self> {
        let mut change: Self = serde_json::from_str(json)?;
        if change.item.must_be_raw() {
            let mut params: Value = serde_json::from_str(json)?;
            change.item =
                ServerItem::Raw(params.get_mut("item").map(Value::take).unwrap_or_default());
        }
        Ok(change)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DiffUpdate {
    thread_id: ThreadId,
    turn_id: String,
    pub(super) diff: String,
}

/// A notification whose method this version does not know.
pub(super) struct Unknown {
    /// `None` if it is about the server or the account.
    pub(super) thread_id: Option<ThreadId>,
    pub(super) raw: Value,
}

impl Unknown {
    fn new(raw: Value) -> Self {
        Self {
            thread_id: raw["params"]["threadId"].as_str().map(ThreadId::from),
            raw,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Delta {
    thread_id: ThreadId,
    turn_id: String,
    pub(super) item_id: String,
    pub(super) delta: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PlanUpdate {
    thread_id: ThreadId,
    turn_id: String,
    pub(super) plan: Vec<PlanStep>,
}

#[derive(Deserialize)]
pub(super) struct PlanStep {
    pub(super) step: String,
    pub(super) status: StepStatus,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum StepStatus {
    Completed,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct UsageUpdate {
    thread_id: ThreadId,
    turn_id: String,
    pub(super) token_usage: TokenUsage,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TokenUsage {
    pub(super) total: TokenCounts,
    pub(super) last: TokenCounts,
    model_context_window: Option<u64>,
}

impl TokenUsage {
    /// The latest response has read the whole conversation. After a compaction, the CLI estimates its size.
    pub(super) fn context(&self) -> ContextUsage {
        ContextUsage {
            tokens: self.last.total_tokens,
            window: self.model_context_window,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TokenCounts {
    input_tokens: u64,
    cached_input_tokens: u64,
    #[serde(default)]
    cache_write_input_tokens: u64,
    output_tokens: u64,
    reasoning_output_tokens: u64,
    total_tokens: u64,
}

impl From<TokenCounts> for Usage {
    fn from(counts: TokenCounts) -> Self {
        Self {
            input_tokens: counts.input_tokens,
            cached_input_tokens: counts.cached_input_tokens,
            cache_write_input_tokens: counts.cache_write_input_tokens,
            output_tokens: counts.output_tokens,
            reasoning_output_tokens: counts.reasoning_output_tokens,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ErrorNotice {
    thread_id: ThreadId,
    turn_id: String,
    pub(super) error: TurnError,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WarningNotice {
    thread_id: Option<ThreadId>,
    pub(super) message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Review {
    thread_id: ThreadId,
    turn_id: String,
}

/// The params of a `deprecationNotice` or a `configWarning`, neither of which names a thread.
#[derive(Deserialize)]
pub(super) struct Summary {
    pub(super) summary: String,
    pub(super) details: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rerouting {
    thread_id: ThreadId,
    turn_id: String,
    pub(super) from_model: String,
    pub(super) to_model: String,
    pub(super) reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RawItem {
    thread_id: ThreadId,
    turn_id: String,
    /// An item of the model's history, in the form that a rollout has.
    pub(super) item: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RawResponse {
    thread_id: ThreadId,
    turn_id: String,
    pub(super) usage: Option<TokenCounts>,
}

#[cfg(test)]
mod tests;
