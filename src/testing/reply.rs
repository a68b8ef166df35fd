use serde_json::{Value, json};

/// What the [`ScriptedModel`](super::ScriptedModel) does with one request.
///
/// After a tool call the CLI asks again, with the result in
/// [`tool_outputs`](super::Request::tool_outputs).
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply(pub(super) Kind);

#[derive(Clone, Debug)]
pub(super) enum Kind {
    /// The deltas are those of the first item.
    Output {
        items: Vec<Value>,
        deltas: Vec<String>,
    },
    HttpError {
        status: u16,
        code: String,
    },
    Stall,
}

impl Reply {
    /// Answers, which ends the turn.
    pub fn say(text: impl ToString) -> Self {
        Self::output([message(&text.to_string())])
    }

    /// As [`say`](Self::say) for the joined pieces, each of which is first sent as a delta.
    pub fn stream(pieces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let pieces: Vec<String> = pieces.into_iter().map(Into::into).collect();
        Self(Kind::Output {
            items: vec![message(&pieces.concat())],
            deltas: pieces,
        })
    }

    /// Runs a shell command, and waits up to 30 s for it.
    pub fn shell(command: &str) -> Self {
        Self::tool("exec_command", &shell_arguments(command))
    }

    /// Asks for approval to run a shell command outside the sandbox, and gives that reason.
    pub fn ask_approval(command: &str, reason: &str) -> Self {
        let mut arguments = shell_arguments(command);
        arguments["sandbox_permissions"] = "require_escalated".into();
        arguments["justification"] = reason.into();
        Self::tool("exec_command", &arguments)
    }

    /// Calls a tool that the thread's options define, or one of the CLI's own.
    pub fn tool(name: &str, arguments: &Value) -> Self {
        Self::output([json!({
            "type": "function_call",
            "name": name,
            "arguments": arguments.to_string(),
        })])
    }

    /// Applies a patch, given as what goes between `*** Begin Patch` and `*** End Patch`.
    pub fn patch(patch: &str) -> Self {
        let input = format!("*** Begin Patch\n{patch}\n*** End Patch\n");
        Self::output([json!({"type": "custom_tool_call", "name": "apply_patch", "input": input})])
    }

    /// Calls a tool of an MCP server in the CLI's config.
    pub fn mcp(server: &str, tool: &str, arguments: &Value) -> Self {
        Self::output([json!({
            "type": "function_call",
            "namespace": format!("mcp__{server}"),
            "name": tool,
            "arguments": arguments.to_string(),
        })])
    }

    /// The summary that a request [for compaction](super::Request::is_compaction) needs.
    pub fn compaction() -> Self {
        Self::output([json!({"type": "compaction", "encrypted_content": "AAAA"})])
    }

    /// Any output items of the Responses API. Missing ids are filled in.
    pub fn output(items: impl IntoIterator<Item = Value>) -> Self {
        Self(Kind::Output {
            items: items.into_iter().collect(),
            deltas: Vec::new(),
        })
    }

    /// Fails with an HTTP status and an error code, such as `429` and `rate_limit_exceeded`.
    pub fn http_error(status: u16, code: &str) -> Self {
        Self(Kind::HttpError {
            status,
            code: code.to_owned(),
        })
    }

    /// Never answers.
    pub fn stall() -> Self {
        Self(Kind::Stall)
    }
}

pub(super) fn message(text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text}]);
    json!({"type": "message", "role": "assistant", "content": content})
}

fn shell_arguments(command: &str) -> Value {
    json!({"cmd": command, "login": false, "yield_time_ms": 30_000})
}
