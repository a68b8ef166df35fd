//! The structs inside items.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::macros::record;
use super::names::{ChangeKind, SearchKind};

record! {
    /// One file of a [`FileChange`](super::FileChange).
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
    /// What a [`WebSearch`](super::WebSearch) did. Its details, such as `url`, are in `extra`.
    pub struct SearchAction {
        /// The kind of action.
        #[serde(rename = "type")]
        pub kind: SearchKind,
    }
}

record! {
    /// One step of a [`TodoList`](super::TodoList).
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
