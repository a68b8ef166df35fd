//! Turns the lines of a script, which are those of `codex exec`, into an app-server's notifications.

use serde_json::{Map, Value, json};

use crate::names::camel_case;

/// The method and the params, without the ids of the thread and the turn. `None` if the line is
/// neither a known event nor a notification.
pub(super) fn notification(line: &str) -> Option<(String, Value)> {
    let event: Value = serde_json::from_str(line).ok()?;
    if let (Some(method), Some(params)) = (event["method"].as_str(), event["params"].as_object()) {
        return Some((method.to_owned(), params.clone().into()));
    }
    let item = &event["item"];
    let (method, params) = match event["type"].as_str()? {
        "turn.started" => ("turn/started", json!({"turn": {"status": "inProgress"}})),
        "turn.completed" => ("turn/completed", json!({"turn": {"status": "completed"}})),
        "turn.failed" => (
            "turn/completed",
            json!({"turn": {"status": "failed", "error": event["error"]}}),
        ),
        "error" => ("error", json!({"error": {"message": event["message"]}})),
        _ if item["type"] == "error" => ("warning", json!({"message": item["message"]})),
        "item.started" => ("item/started", json!({"item": in_servers_form(item)?})),
        "item.completed" => ("item/completed", json!({"item": in_servers_form(item)?})),
        _ => return None,
    };
    Some((method.to_owned(), params))
}

fn in_servers_form(item: &Value) -> Option<Map<String, Value>> {
    let mut fields = Map::new();
    for (name, value) in item.as_object()? {
        let value = match (name.as_str(), value) {
            ("type" | "status", Value::String(word)) => camel_case(word).into(),
            ("changes", Value::Array(changes)) => changes.iter().map(file_change).collect(),
            _ => value.clone(),
        };
        fields.insert(camel_case(name), value);
    }
    if item["type"] == "reasoning" {
        fields.insert("summary".to_owned(), json!([item["text"]]));
    }
    if item["type"] == "mcp_tool_call" || item["type"] == "dynamic_tool_call" {
        // A script may leave the arguments out, and a server never does.
        fields.entry("arguments").or_insert(Value::Null);
    }
    Some(fields)
}

fn file_change(change: &Value) -> Value {
    json!({"path": change["path"], "kind": {"type": change["kind"]}, "diff": ""})
}
