//! The lines that the fake app-server reads and prints.

use std::io::{self, Write};

use serde_json::{Value, json};

const INVALID_REQUEST: i32 = -32600;

/// The text of a prompt or a correction.
pub(super) fn text_of(params: &Value) -> String {
    let parts = params["input"].as_array().into_iter().flatten();
    parts.filter_map(|part| part["text"].as_str()).collect()
}

pub(super) fn token_usage(responses: u64) -> Value {
    let counts = |responses| {
        json!({
            "totalTokens": 110 * responses,
            "inputTokens": 100 * responses,
            "cachedInputTokens": 0,
            "outputTokens": 10 * responses,
            "reasoningOutputTokens": 0,
        })
    };
    json!({"total": counts(responses), "last": counts(responses.min(1))})
}

pub(super) fn reply(id: &Value, result: Value) -> io::Result<()> {
    print(json!({"id": id, "result": result}))
}

pub(super) fn refuse(id: &Value, message: &str) -> io::Result<()> {
    print(json!({"id": id, "error": {"code": INVALID_REQUEST, "message": message}}))
}

pub(super) fn notify(method: &str, params: Value) -> io::Result<()> {
    print(json!({"method": method, "params": params}))
}

/// One write for each line keeps those of different turns apart.
pub(super) fn print(line: impl ToString) -> io::Result<()> {
    io::stdout().write_all((line.to_string() + "\n").as_bytes())
}
