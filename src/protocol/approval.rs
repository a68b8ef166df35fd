//! What an agent asks to be allowed, and the answer.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Something that the agent, or one of its sub-agents, may not do without approval. Only an app-server
/// transport asks. It serializes, and reads back, with kebab-case type names and keys.
///
/// Every field is the agent's own text. `Display` quotes and escapes it, so it is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case"
)]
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
    /// To widen its sandbox for the rest of the turn. The agent can ask for this only under the
    /// config entry `features.request_permissions_tool`.
    #[non_exhaustive]
    Permissions {
        /// The folders and the network access that it wants, in the CLI's own form.
        permissions: Value,
        /// Why it wants them.
        reason: Option<String>,
    },
}

/// These make requests for the tests of a handler.
impl ApprovalRequest {
    /// A request to run that command line.
    pub fn command(command: impl Into<String>) -> Self {
        Self::Command {
            item_id: String::new(),
            command: command.into(),
            working_directory: None,
            reason: None,
        }
    }

    /// A request to change those files.
    pub fn patch(
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        diff: impl Into<String>,
    ) -> Self {
        Self::Patch {
            item_id: String::new(),
            paths: paths.into_iter().map(Into::into).collect(),
            diff: diff.into(),
            reason: None,
        }
    }

    /// A request to call that tool of an MCP server.
    pub fn mcp_call(server: impl Into<String>, tool: impl Into<String>, arguments: Value) -> Self {
        Self::McpCall {
            server: server.into(),
            tool: tool.into(),
            arguments,
        }
    }

    /// A request for those permissions.
    pub fn permissions(permissions: Value) -> Self {
        Self::Permissions {
            permissions,
            reason: None,
        }
    }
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
            Self::Permissions {
                permissions,
                reason,
            } => {
                write!(f, "have the permissions {:?}", permissions.to_string())?;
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Decision {
    /// Allows it, this once.
    Accept,
    /// Refuses it. The agent is told so, and the turn goes on.
    Decline,
    /// Allows it, now and whenever this thread asks for the same again: the same command in the same
    /// folder, a patch to the same files, a call to the same tool, or the same permissions. That holds
    /// for as long as you have a handle on the thread.
    AcceptForSession,
}

/// A request that waits for its [`Decision`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct PendingApproval {
    /// Its name. It is random, so a late decision is not taken for that of another request.
    pub id: String,
    /// What is asked, with the secrets that the host knows blanked.
    pub request: ApprovalRequest,
}
