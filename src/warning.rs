//! Why a turn that succeeded may not have done its work.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A sign that a turn which succeeded has not done what it was asked. `Display` names the setting
/// that would help.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Warning {
    /// The agent gave no message, or only blank ones and commentary.
    NoAnswer,
    /// A patch was refused by the sandbox, or for want of approval.
    PatchRefused,
    /// A command was refused by the sandbox or a rule, or for want of approval.
    CommandRefused,
    /// A call to a tool of an MCP server was refused for want of approval.
    #[non_exhaustive]
    McpCallRefused {
        /// The server's name in the config.
        server: String,
        /// The tool's name.
        tool: String,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAnswer => f.write_str("the agent gave no answer"),
            Self::PatchRefused => f.write_str(
                "a patch was refused: the sandbox mode workspace-write allows edits in the \
                 working directory, and an additional directory in other folders",
            ),
            Self::CommandRefused => f.write_str(
                "a command was refused: unless a rule forbids it, the sandbox mode workspace-write \
                 with an additional directory lets it write, and the sandbox mode \
                 danger-full-access lets it do anything",
            ),
            Self::McpCallRefused { server, tool } => write!(
                f,
                "a call to the tool {tool} of the MCP server {server} needed approval: \
                 the config entry mcp_servers.{server}.tools.{tool}.approval_mode=\"approve\" gives it"
            ),
        }
    }
}
