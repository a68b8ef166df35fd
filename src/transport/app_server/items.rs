//! The items in a server's notifications, with the fields that this crate uses.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::slice;

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::names::snake_case;
use crate::protocol::ThreadId;
use crate::protocol::item::{ChangeKind, CollabTool, Phase, SearchKind, Status};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub(super) enum ServerItem {
    UserMessage(UserMessage),
    AgentMessage(AgentMessage),
    Reasoning(Reasoning),
    CommandExecution(CommandExecution),
    FileChange(FileChange),
    McpToolCall(Box<McpToolCall>),
    DynamicToolCall(DynamicToolCall),
    WebSearch(WebSearch),
    CollabAgentToolCall(CollabAgentToolCall),
    SubAgentActivity(SubAgentActivity),
    ContextCompaction {
        id: String,
    },
    ImageView {
        id: String,
        path: PathBuf,
    },
    /// An untrusted text that a turn was started with.
    FunctionCallOutput,
    /// An item that has no normalized form, as it came.
    #[serde(skip)]
    Raw(Value),
    /// An item whose type this version does not know, until it is read again as `Raw`.
    #[serde(other)]
    Unknown,
}

impl ServerItem {
    /// Whether it has no normalized form, and so has to be passed on as it came.
    pub(super) fn must_be_raw(&self) -> bool {
        match self {
            Self::SubAgentActivity(activity) => activity.kind != ActivityKind::Started,
            other => matches!(other, Self::Unknown),
        }
    }

    /// The threads of the sub-agents whose start the item tells of.
    pub(super) fn new_sub_agents(&self) -> &[ThreadId] {
        match self {
            Self::SubAgentActivity(activity) if activity.kind == ActivityKind::Started => {
                slice::from_ref(&activity.agent_thread_id)
            }
            Self::CollabAgentToolCall(call) if call.tool == CollabTool::SpawnAgent => {
                &call.receiver_thread_ids
            }
            _ => &[],
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct UserMessage {
    pub(super) id: String,
    /// The id that this crate has given to the message, if it is a correction.
    client_id: Option<String>,
    content: Vec<MessagePart>,
}

#[derive(Deserialize)]
struct MessagePart {
    /// An image has none.
    text: Option<String>,
}

const CORRECTION_ID_PREFIX: &str = "correction-";

/// The id to give the message of the correction with that number.
pub(super) fn correction_id(number: u64) -> String {
    format!("{CORRECTION_ID_PREFIX}{number}")
}

impl UserMessage {
    pub(super) fn correction_number(&self) -> Option<u64> {
        let id = self.client_id.as_deref()?;
        id.strip_prefix(CORRECTION_ID_PREFIX)?.parse().ok()
    }

    pub(super) fn text(&self) -> String {
        let texts = self.content.iter().filter_map(|part| part.text.as_deref());
        Vec::from_iter(texts).join("\n\n")
    }
}

#[derive(Deserialize)]
pub(super) struct AgentMessage {
    pub(super) id: String,
    pub(super) text: String,
    pub(super) phase: Option<Phase>,
}

#[derive(Deserialize)]
pub(super) struct Reasoning {
    pub(super) id: String,
    #[serde(default)]
    pub(super) summary: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CommandExecution {
    pub(super) id: String,
    pub(super) command: String,
    pub(super) aggregated_output: Option<String>,
    pub(super) exit_code: Option<i32>,
    #[serde(deserialize_with = "in_snake_case")]
    pub(super) status: Status,
}

#[derive(Deserialize)]
pub(super) struct FileChange {
    pub(super) id: String,
    pub(super) changes: Vec<Change>,
    #[serde(deserialize_with = "in_snake_case")]
    pub(super) status: Status,
}

#[derive(Clone, Deserialize)]
pub(super) struct Change {
    pub(super) path: PathBuf,
    #[serde(rename = "kind")]
    pub(super) action: ChangeAction,
    pub(super) diff: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct ChangeAction {
    #[serde(rename = "type")]
    pub(super) kind: ChangeKind,
    /// A server spells this one field in snake_case.
    pub(super) move_path: Option<PathBuf>,
}

#[derive(Deserialize)]
pub(super) struct McpToolCall {
    pub(super) id: String,
    pub(super) server: String,
    pub(super) tool: String,
    pub(super) arguments: Value,
    pub(super) result: Option<McpResult>,
    pub(super) error: Option<McpError>,
    #[serde(deserialize_with = "in_snake_case")]
    pub(super) status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct McpResult {
    pub(super) content: Vec<Value>,
    pub(super) structured_content: Option<Value>,
    #[serde(rename = "_meta")]
    pub(super) meta: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct McpError {
    pub(super) message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DynamicToolCall {
    pub(super) id: String,
    pub(super) tool: String,
    pub(super) arguments: Value,
    pub(super) content_items: Option<Vec<ToolOutput>>,
    #[serde(deserialize_with = "in_snake_case")]
    pub(super) status: Status,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub(super) enum ToolOutput {
    InputText {
        text: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct WebSearch {
    pub(super) id: String,
    pub(super) query: String,
    pub(super) action: Option<SearchAction>,
}

#[derive(Deserialize)]
pub(super) struct SearchAction {
    #[serde(rename = "type", deserialize_with = "in_snake_case")]
    pub(super) kind: SearchKind,
    #[serde(flatten)]
    pub(super) details: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CollabAgentToolCall {
    pub(super) id: String,
    #[serde(deserialize_with = "in_snake_case")]
    pub(super) tool: CollabTool,
    pub(super) sender_thread_id: ThreadId,
    pub(super) receiver_thread_ids: Vec<ThreadId>,
    pub(super) prompt: Option<String>,
    pub(super) agents_states: BTreeMap<String, AgentState>,
    #[serde(deserialize_with = "in_snake_case")]
    pub(super) status: Status,
}

#[derive(Deserialize)]
pub(super) struct AgentState {
    #[serde(deserialize_with = "in_snake_case")]
    pub(super) status: String,
    pub(super) message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SubAgentActivity {
    pub(super) id: String,
    pub(super) kind: ActivityKind,
    pub(super) agent_thread_id: ThreadId,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ActivityKind {
    Started,
    #[serde(other)]
    Other,
}

/// Reads a name as `exec` spells it, so that an unknown one is the same on every transport.
fn in_snake_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(name: D) -> Result<T, D::Error> {
    let name = snake_case(&String::deserialize(name)?);
    T::deserialize(name.into_deserializer())
}
