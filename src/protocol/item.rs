//! The things that an agent says and does.
//!
//! Each struct keeps fields that this version does not know in `extra`, and each status keeps a value
//! that it does not know in `Other`. To build an item for a test, start from its `Default`.

use std::collections::BTreeMap;
use std::mem;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::thread_id::ThreadId;

/// Declares [`Item`] from one table of wire names and structs.
macro_rules! items {
    ($($(#[$doc:meta])* $wire:literal => $variant:ident($payload:ty),)*) => {
        /// Something that the agent said or did.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(tag = "type", rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum Item {
            $($(#[$doc])* $variant($payload),)*
            /// An item of a type that this version does not know.
            #[serde(rename = "unknown-item")]
            Unknown(UnknownItem),
        }

        impl Item {
            /// The id that an item's start, updates and completion share. Ids repeat from one attempt
            /// to the next. Empty for an unknown item that has none.
            pub fn id(&self) -> &str {
                match self {
                    $(Self::$variant(item) => &item.id,)*
                    Self::Unknown(item) => item.raw["id"].as_str().unwrap_or_default(),
                }
            }

            pub(super) fn is_known(wire_type: &str) -> bool {
                matches!(wire_type, $($wire)|*)
            }

            /// Builds a known item from the fields that remain once its first `id` and `type` are taken.
            pub(super) fn from_wire<'de, D: Deserializer<'de>>(
                wire_type: &str,
                id: String,
                rest: D,
            ) -> Result<Self, D::Error> {
                match wire_type {
                    $($wire => {
                        let mut item = <$payload>::deserialize(rest)?;
                        item.extra.remove("type");
                        let second_id = mem::replace(&mut item.id, id);
                        Ok(Self::$variant(item).with_second_id(second_id))
                    })*
                    _ => Err(serde::de::Error::custom("unknown item type")),
                }
            }
        }
    };
}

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
    "mcp_tool_call" => McpToolCall(McpToolCall),
    /// A web search.
    "web_search" => WebSearch(WebSearch),
    /// The agent's plan.
    "todo_list" => TodoList(TodoList),
    /// A call that starts, awaits or closes a sub-agent.
    "collab_tool_call" => CollabToolCall(CollabToolCall),
    /// A warning. The turn goes on.
    "error" => Error(ErrorItem),
}

impl Item {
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

/// Declares a struct that reads the wire and the normalized form alike, and keeps unknown fields.
macro_rules! record {
    ($(#[$doc:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub struct $name {
            $($fields)*
            /// Fields that this version does not know, as they came.
            #[serde(flatten)]
            pub extra: Map<String, Value>,
        }
    };
}

/// Declares a [`record!`] that has an id.
macro_rules! item {
    ($(#[$doc:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        record! {
            $(#[$doc])*
            pub struct $name {
                /// See [`Item::id`].
                #[serde(default)]
                pub id: String,
                $($fields)*
            }
        }
    };
}

/// Declares a set of names that the CLI may extend. The first is the default.
macro_rules! names {
    ($(#[$doc:meta])* pub enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $wire:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum $name {
            #[default]
            $($(#[$variant_doc])* #[serde(alias = $wire)] $variant,)*
            /// A value that this version does not know, as it came.
            #[serde(untagged)]
            Other(String),
        }
    };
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
    /// A call that starts, awaits or closes a sub-agent, whose items and tokens the CLI does not report.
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

record! {
    /// One file of a [`FileChange`].
    pub struct Change {
        /// The absolute path.
        pub path: PathBuf,
        /// What happened to it.
        pub kind: ChangeKind,
    }
}

record! {
    /// An MCP tool's answer.
    pub struct McpResult {
        /// MCP content blocks, as they came.
        #[serde(default)]
        pub content: Vec<Value>,
        /// The structured answer, as it came.
        #[serde(alias = "structured_content")]
        pub structured_content: Option<Value>,
    }
}

record! {
    /// Why an MCP call got no answer.
    pub struct McpError {
        /// The explanation.
        pub message: String,
    }
}

record! {
    /// What a [`WebSearch`] did. Its details, such as `url`, are in `extra`.
    pub struct SearchAction {
        /// The kind of action.
        #[serde(rename = "type")]
        pub kind: SearchKind,
    }
}

record! {
    /// One step of a [`TodoList`].
    pub struct Todo {
        /// The step.
        pub text: String,
        /// Whether it is done.
        pub completed: bool,
    }
}

record! {
    /// The last known state of a sub-agent.
    pub struct AgentState {
        /// The CLI's word for it, such as `pending_init` or `completed`.
        pub status: String,
        /// Its last message.
        pub message: Option<String>,
    }
}

names! {
    /// How far a command, patch or tool call got.
    pub enum Status {
        /// It is under way.
        InProgress = "in_progress",
        /// It succeeded.
        Completed = "completed",
        /// It failed, or needed an approval that nobody can give.
        Failed = "failed",
        /// A reviewer refused it.
        Declined = "declined",
    }
}

names! {
    /// What the model says an [`AgentMessage`] is.
    pub enum Phase {
        /// A remark along the way.
        Commentary = "commentary",
        /// An answer.
        FinalAnswer = "final_answer",
    }
}

names! {
    /// What a patch did to a file.
    pub enum ChangeKind {
        /// Edited or renamed it.
        Update = "update",
        /// Created it.
        Add = "add",
        /// Removed it.
        Delete = "delete",
    }
}

names! {
    /// The kind of a [`SearchAction`]. Until it is known, the CLI says `other`.
    pub enum SearchKind {
        /// Ran a query.
        Search = "search",
        /// Opened a page.
        OpenPage = "open_page",
        /// Looked for text in a page.
        FindInPage = "find_in_page",
    }
}

names! {
    /// The tool of a [`CollabToolCall`].
    pub enum CollabTool {
        /// Starts a sub-agent.
        SpawnAgent = "spawn_agent",
        /// Waits for sub-agents.
        Wait = "wait",
        /// Ends a sub-agent.
        CloseAgent = "close_agent",
    }
}
