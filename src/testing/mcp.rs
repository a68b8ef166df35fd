//! The smallest MCP server that the CLI will talk to, on stdio.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

pub(super) fn serve() -> io::Result<ExitCode> {
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let Some(id) = request.get("id") else {
            continue;
        };
        let reply = match answer(
            request["method"].as_str().unwrap_or_default(),
            &request["params"],
        ) {
            Some(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            None => {
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no such method"}})
            }
        };
        writeln!(io::stdout(), "{reply}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn answer(method: &str, params: &Value) -> Option<Value> {
    Some(match method {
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
    })
}
