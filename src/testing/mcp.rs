//! The smallest MCP server that the CLI will talk to, on stdio.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

/// The JSON-RPC error code for an unknown method.
const METHOD_NOT_FOUND: i32 = -32601;

pub(super) fn serve() -> io::Result<ExitCode> {
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        // A message without an id is a notification, which gets no reply.
        let Some(id) = request.get("id") else {
            continue;
        };
        let method = request["method"].as_str().unwrap_or_default();
        let reply = match answer(method, &request["params"]) {
            Some(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            None => {
                let error = json!({"code": METHOD_NOT_FOUND, "message": "no such method"});
                json!({"jsonrpc": "2.0", "id": id, "error": error})
            }
        };
        writeln!(io::stdout(), "{reply}")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the result of a call, or `None` if the method is unknown.
fn answer(method: &str, params: &Value) -> Option<Value> {
    let result = match method {
        "initialize" => json!({
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "fake", "version": "1"},
        }),
        "tools/list" => json!({"tools": [{
            "name": "echo",
            "description": "Returns its arguments.",
            "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
            "annotations": {"readOnlyHint": true},
        }]}),
        "tools/call" => json!({
            "content": [{"type": "text", "text": params["arguments"].to_string()}],
            "structuredContent": params["arguments"],
        }),
        _ => return None,
    };
    Some(result)
}
