use std::fmt;
use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::Value;

/// One call from the CLI to the [`ScriptedModel`](super::ScriptedModel). `Debug` shows only the
/// prompt.
#[derive(Clone)]
pub struct Request(Arc<Parts>);

struct Parts {
    headers: HeaderMap,
    body: Value,
}

impl Request {
    pub(super) fn new(headers: HeaderMap, body: Value) -> Self {
        Self(Arc::new(Parts { headers, body }))
    }

    /// An HTTP header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers.get(name)?.to_str().ok()
    }

    /// The whole request, in the format of the Responses API.
    pub fn body(&self) -> &Value {
        &self.0.body
    }

    /// The thread's prompts, oldest first. User messages that the CLI writes itself, which start
    /// with `<` or `# AGENTS.md`, are left out.
    pub fn prompts(&self) -> Vec<&str> {
        self.input().iter().filter_map(prompt_of).collect()
    }

    /// The latest prompt.
    pub fn prompt(&self) -> &str {
        self.prompts().pop().unwrap_or_default()
    }

    /// What the tools called since the latest prompt have returned, oldest first.
    pub fn tool_outputs(&self) -> Vec<&Value> {
        let input = self.input();
        let latest_prompt = input.iter().rposition(|item| prompt_of(item).is_some());
        input[latest_prompt.unwrap_or(0)..]
            .iter()
            .filter_map(|item| item.get("output"))
            .collect()
    }

    /// The schema that the answer is to fit.
    pub fn output_schema(&self) -> Option<&Value> {
        self.body().pointer("/text/format/schema")
    }

    /// Whether the CLI asks for a summary of the history, which [`Reply::compaction`](super::Reply::compaction) gives.
    pub fn is_compaction(&self) -> bool {
        self.input()
            .iter()
            .any(|item| item["type"] == "compaction_trigger")
    }

    fn input(&self) -> &[Value] {
        match &self.body()["input"] {
            Value::Array(items) => items,
            _ => &[],
        }
    }
}

/// Returns the last text of an input item, if the item is a message that the user wrote.
fn prompt_of(item: &Value) -> Option<&str> {
    if item["role"] != "user" {
        return None;
    }
    let parts = item["content"].as_array()?;
    let text = parts.iter().rev().find_map(|part| part["text"].as_str())?;
    let is_from_cli = text.starts_with('<') || text.starts_with("# AGENTS.md");
    if is_from_cli { None } else { Some(text) }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("prompt", &self.prompt())
            .finish_non_exhaustive()
    }
}
