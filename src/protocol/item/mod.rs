//! The things that an agent says and does.
//!
//! Each struct keeps fields that this version does not know in `extra`, and each status keeps a
//! value that it does not know in `Other`. To build an item for a test, start from its `Default`.

mod macros;
mod names;
mod parts;

use std::collections::BTreeMap;
use std::mem;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::ids::ThreadId;
use macros::{item, items, record};
pub use names::{ChangeKind, CollabTool, DeltaKind, Phase, SearchKind, Status};
pub use parts::{AgentState, Change, McpError, McpResult, SearchAction, Todo};

// The rare, large items are boxed, so that the common ones are cheap to move and to keep.
items! {
    /// Text for the user.
    "agent_message" => AgentMessage(AgentMessage),
    /// A summary of the model's thinking.
    "reasoning" => Reasoning(Reasoning),
    /// A shell command.
    "command_execution" => CommandExecution(CommandExecution),
    /// A patch.
    "file_change" => FileChange(FileChange),
    /// A call to a tool of an MCP server.
    "mcp_tool_call" => McpToolCall(Box<McpToolCall>),
    /// A call to a tool that the thread's options define.
    "dynamic_tool_call" => ToolCall(Box<ToolCall>),
    /// A web search.
    "web_search" => WebSearch(Box<WebSearch>),
    /// The agent's plan.
    "todo_list" => TodoList(TodoList),
    /// A call that starts, awaits or closes a sub-agent.
    "collab_tool_call" => CollabToolCall(Box<CollabToolCall>),
    /// The CLI shortens the conversation. Only an app-server transport has this and the next two.
    "context_compaction" => Compaction(Compaction),
    /// The agent looks at an image.
    "image_view" => ImageView(ImageView),
    /// A correction has reached the agent.
    "correction" => Correction(Correction),
    /// A warning. The turn goes on.
    "error" => Error(ErrorItem),
}

impl Item {
    /// Whether the model has brought it about, and not the CLI or the user.
    pub(crate) fn is_the_models(&self) -> bool {
        !matches!(
            self,
            Self::Compaction(_) | Self::Correction(_) | Self::Error(_)
        )
    }

    /// CLIs up to 0.169 write a search's call id as a second `id`.
    fn with_second_id(mut self, second_id: String) -> Self {
        if let Self::WebSearch(search) = &mut self
            && !second_id.is_empty()
        {
            search.call_id.get_or_insert(second_id);
        }
        self
    }
}

item! {
    /// Text for the user.
    pub struct AgentMessage {
        /// The text. With an output schema, the last message is the JSON answer.
        pub text: String,
        /// What the model says the message is. The last message need not be marked final.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub phase: Option<Phase>,
    }
}

item! {
    /// A summary of the model's thinking.
    pub struct Reasoning {
        /// The summary.
        pub text: String,
    }
}

item! {
    /// A shell command.
    pub struct CommandExecution {
        /// The command line.
        pub command: String,
        /// Stdout and stderr together. The CLI cuts it to 1 MiB.
        #[serde(alias = "aggregated_output", default)]
        pub aggregated_output: String,
        /// `None` while it runs, or if it never ran.
        #[serde(alias = "exit_code")]
        pub exit_code: Option<i32>,
        /// How far it got.
        pub status: Status,
    }
}

item! {
    /// A patch.
    pub struct FileChange {
        /// The files that it touches. A rename is one update under the old path.
        pub changes: Vec<Change>,
        /// How far it got.
        pub status: Status,
    }
}

item! {
    /// A call to a tool of an MCP server.
    pub struct McpToolCall {
        /// The server's name in the config.
        pub server: String,
        /// The tool's name.
        pub tool: String,
        /// The arguments, as they came.
        #[serde(default)]
        pub arguments: Value,
        /// What the tool answered, which may be a refusal.
        pub result: Option<McpResult>,
        /// Why there is no answer.
        pub error: Option<McpError>,
        /// How far it got.
        pub status: Status,
    }
}

item! {
    /// A call to a tool that the thread's options define. Only an app-server transport has those.
    pub struct ToolCall {
        /// The tool's name.
        pub tool: String,
        /// The arguments, as they came.
        #[serde(default)]
        pub arguments: Value,
        /// What the tool answered, or its error. `None` while it runs.
        pub output: Option<String>,
        /// How far it got.
        pub status: Status,
    }
}

item! {
    /// A web search.
    pub struct WebSearch {
        /// The model's id for the call.
        #[serde(alias = "call_id")]
        pub call_id: Option<String>,
        /// The query. Empty at the start.
        pub query: String,
        /// What the model did.
        pub action: Option<SearchAction>,
    }
}

item! {
    /// The agent's plan.
    pub struct TodoList {
        /// The steps, in order.
        pub items: Vec<Todo>,
    }
}

item! {
    /// A call that starts, awaits or closes a sub-agent, whose own items the CLI does not report.
    pub struct CollabToolCall {
        /// Which call it is.
        pub tool: CollabTool,
        /// The calling thread.
        #[serde(alias = "sender_thread_id")]
        pub sender_thread_id: Option<ThreadId>,
        /// The sub-agents' threads.
        #[serde(alias = "receiver_thread_ids", default)]
        pub receiver_thread_ids: Vec<ThreadId>,
        /// What the sub-agent was told.
        pub prompt: Option<String>,
        /// The state of each sub-agent, by thread id.
        #[serde(alias = "agents_states", default)]
        pub agents_states: BTreeMap<String, AgentState>,
        /// How far it got.
        pub status: Status,
    }
}

item! {
    /// The CLI replaces the older part of the conversation with a summary.
    pub struct Compaction {}
}

item! {
    /// The agent looks at an image.
    pub struct ImageView {
        /// The image's file.
        pub path: PathBuf,
    }
}

item! {
    /// A correction that the turn was steered with has reached the agent.
    pub struct Correction {
        /// Its prompt.
        pub text: String,
    }
}

item! {
    /// A warning. The turn goes on.
    pub struct ErrorItem {
        /// The warning.
        pub message: String,
    }
}

/// An item of a type that this version does not know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnknownItem {
    /// The item as it came.
    pub raw: Value,
}
