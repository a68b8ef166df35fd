//! What an agent asks to be allowed, and the answer.

use std::fmt;
use std::path::PathBuf;

use serde_json::Value;

/// Something that the agent, or one of its sub-agents, may not do without approval. See
/// [`ThreadOptions::on_approval`](crate::ThreadOptions::on_approval).
///
/// Every field is the agent's own text. `Display` quotes and escapes it, so it is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ApprovalRequest {
    /// To run a command, usually outside the sandbox.
    #[non_exhaustive]
    Command {
        /// The id of its [`CommandExecution`](crate::item::CommandExecution).
        item_id: String,
        /// The command line.
        command: String,
        /// Where it would run.
        working_directory: Option<PathBuf>,
        /// Why it needs approval.
        reason: Option<String>,
    },
    /// To change files that the sandbox protects.
    #[non_exhaustive]
    Patch {
        /// The id of its [`FileChange`](crate::item::FileChange).
        item_id: String,
        /// The files that it touches. A file that is moved is here under both names.
        paths: Vec<PathBuf>,
        /// For each file, a line with its path, and then its diff or its new content.
        diff: String,
        /// Why it needs approval.
        reason: Option<String>,
    },
    /// To call a tool of an MCP server that is not read-only.
    #[non_exhaustive]
    McpCall {
        /// The server's name in the config.
        server: String,
        /// The tool's name.
        tool: String,
        /// The arguments, as they came.
        arguments: Value,
    },
}

/// Such as `run "cargo fetch" ("It needs the network.")`.
impl fmt::Display for ApprovalRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self {
            Self::Command {
                command, reason, ..
            } => {
                write!(f, "run {command:?}")?;
                reason
            }
            Self::Patch { paths, reason, .. } => {
                write!(f, "change {paths:?}")?;
                reason
            }
            Self::McpCall {
                server,
                tool,
                arguments,
            } => {
                let arguments = arguments.to_string();
                return write!(f, "call {tool:?} of {server:?} with {arguments:?}");
            }
        };
        match reason {
            Some(reason) => write!(f, " ({reason:?})"),
            None => Ok(()),
        }
    }
}

/// The answer to an [`ApprovalRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Decision {
    /// Allows it, this once.
    Accept,
    /// Refuses it. The agent is told so, and the turn goes on.
    Decline,
}
