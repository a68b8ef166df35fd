//! Guesses which of the values in a task are secrets, for what must not store or pass on any.

use serde_json::Value;

const SECRET_NAME_PARTS: [&str; 8] = [
    "auth",
    "cookie",
    "credential",
    "key",
    "pass",
    "pwd",
    "secret",
    "token",
];
const SECRET_VALUE_STARTS: [&str; 16] = [
    "-----BEGIN",
    "AIza",
    "AKIA",
    "Bearer ",
    "eyJ",
    "gho_",
    "ghp_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "hf_",
    "npm_",
    "sk-",
    "sk_",
    "xoxb-",
    "xoxp-",
];

/// The name of a text that is probably a secret, going by that name or by its own form.
pub(super) fn find_secret<'a>(name: &'a str, value: &'a Value) -> Option<&'a str> {
    match value {
        Value::Object(entries) => entries
            .iter()
            .find_map(|(name, value)| find_secret(name, value)),
        Value::Array(items) => items.iter().find_map(|item| find_secret(name, item)),
        Value::String(text) if is_secret(name, text) => Some(name),
        _ => None,
    }
}

fn is_secret(name: &str, text: &str) -> bool {
    let name = name.to_lowercase().replace("author_", "");
    let host = text
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next());
    SECRET_NAME_PARTS.iter().any(|part| name.contains(part))
        || SECRET_VALUE_STARTS
            .iter()
            .any(|start| text.starts_with(start))
        || text.to_lowercase().contains("password=")
        || host.is_some_and(|host| host.contains('@'))
}
