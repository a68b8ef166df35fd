//! The requests that a server makes during a turn, with the fields that this crate uses.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::wire::raw_message;
use crate::protocol::{Choice, Question};

pub(super) enum Request {
    ToolCall(ToolCall),
    CommandApproval(CommandApproval),
    PatchApproval(PatchApproval),
    McpApproval(McpApproval),
    PermissionsApproval(PermissionsApproval),
    Questions(Questions),
    /// An MCP server asks the user a question of its own. This is the whole message.
    McpQuestion(Value),
    /// This is the whole of a message whose method this version does not know.
    Unknown(Value),
}

impl Request {
    pub(super) fn read(method: &str, params: &RawValue) -> serde_json::Result<Self> {
        use serde_json::from_str;

        let json = params.get();
        match method {
            "item/tool/call" => from_str(json).map(Self::ToolCall),
            "item/commandExecution/requestApproval" => from_str(json).map(Self::CommandApproval),
            "item/fileChange/requestApproval" => from_str(json).map(Self::PatchApproval),
            "item/permissions/requestApproval" => from_str(json).map(Self::PermissionsApproval),
            "item/tool/requestUserInput" => from_str(json).map(Self::Questions),
            "mcpServer/elicitation/request" => match from_str::<McpApproval>(json)? {
                it if it.meta["codex_approval_kind"] == "mcp_tool_call" => {
                    Ok(Self::McpApproval(it))
                }
                _ => Ok(Self::McpQuestion(raw_message(method, params))),
            },
            _ => Ok(Self::Unknown(raw_message(method, params))),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ToolCall {
    pub(super) call_id: String,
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
    pub(super) additional_permissions: Option<Value>,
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

/// The CLI asks whether it may call a tool of an MCP server.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct McpApproval {
    pub(super) server_name: String,
    /// This has no type, because an MCP server may put any JSON here.
    #[serde(default, rename = "_meta")]
    pub(super) meta: Value,
}

#[derive(Deserialize)]
pub(super) struct PermissionsApproval {
    pub(super) permissions: Value,
    pub(super) reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Questions {
    pub(super) item_id: String,
    questions: Vec<ServerQuestion>,
}

#[derive(Deserialize)]
struct ServerQuestion {
    id: String,
    header: String,
    question: String,
    options: Option<Vec<Choice>>,
}

impl Questions {
    /// Each question, with the name under which its answer is to be given.
    pub(super) fn by_id(self) -> Vec<(String, Question)> {
        let translate = |asked: ServerQuestion| {
            let question = Question {
                header: asked.header,
                text: asked.question,
                choices: asked.options.unwrap_or_default(),
            };
            (asked.id, question)
        };
        self.questions.into_iter().map(translate).collect()
    }
}
