//! The requests that a server makes during a turn, with the fields that this crate uses.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) enum Request {
    ToolCall(ToolCall),
    CommandApproval(CommandApproval),
    PatchApproval(PatchApproval),
    McpQuestion(McpQuestion),
    MorePermissions,
    /// A request whose method this version does not know.
    Unknown,
}

impl Request {
    pub(super) fn read(method: &str, params: &RawValue) -> serde_json::Result<Self> {
        use serde_json::from_str;

        let json = params.get();
        match method {
            "item/tool/call" => from_str(json).map(Self::ToolCall),
            "item/commandExecution/requestApproval" => from_str(json).map(Self::CommandApproval),
            "item/fileChange/requestApproval" => from_str(json).map(Self::PatchApproval),
            "mcpServer/elicitation/request" => from_str(json).map(Self::McpQuestion),
            "item/permissions/requestApproval" => Ok(Self::MorePermissions),
            _ => Ok(Self::Unknown),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct ToolCall {
    pub(super) tool: String,
    pub(super) arguments: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CommandApproval {
    pub(super) item_id: String,
    pub(super) command: Option<String>,
    pub(super) cwd: Option<PathBuf>,
    pub(super) reason: Option<String>,
    pub(super) network_approval_context: Option<NetworkAccess>,
}

#[derive(Deserialize)]
pub(super) struct NetworkAccess {
    pub(super) host: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PatchApproval {
    pub(super) item_id: String,
    pub(super) reason: Option<String>,
}

/// Either the CLI asks whether it may call a tool of an MCP server, or that server asks the user.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct McpQuestion {
    pub(super) server_name: String,
    /// This has no type, because an MCP server may put any JSON here.
    #[serde(default, rename = "_meta")]
    pub(super) meta: Value,
}
