//! Turns a server's notifications into the events that `exec` gives for the same turn, and deltas.

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::protocol::item::{DeltaKind, ErrorItem, Todo, TodoList};
use crate::protocol::{Event, Item};

#[derive(Default)]
pub(super) struct Translator {
    /// The agent's plan is an item that stays open until the turn ends.
    plan: Option<TodoList>,
    notices: u64,
}

impl Translator {
    /// The events for a notification about the turn itself, other than its usage and its end.
    pub(super) fn events(
        &mut self,
        method: &str,
        params: &Value,
    ) -> serde_json::Result<Vec<Event>> {
        let event = match method {
            "turn/started" => Event::TurnStarted,
            "item/started" => return started(params),
            "item/completed" => return completed(params),
            "item/agentMessage/delta" => delta(DeltaKind::Message, params),
            "item/reasoning/summaryTextDelta" => delta(DeltaKind::Reasoning, params),
            "item/commandExecution/outputDelta" => delta(DeltaKind::CommandOutput, params),
            "turn/plan/updated" => self.update_plan(params),
            "error" => Event::Error {
                message: error_message(&params["error"]),
            },
            "warning" | "guardianWarning" => self.notice(text(&params["message"])),
            "deprecationNotice" => {
                self.notice(with_details(&params["summary"], &params["details"]))
            }
            "model/rerouted" => {
                let [from, to] = ["fromModel", "toModel"].map(|name| text(&params[name]));
                self.notice(format!(
                    "model rerouted: {from} -> {to} ({})",
                    text(&params["reason"])
                ))
            }
            _ => return Ok(Vec::new()),
        };
        Ok(vec![event])
    }

    fn update_plan(&mut self, params: &Value) -> Event {
        let mut plan = TodoList {
            id: "plan".to_owned(),
            ..TodoList::default()
        };
        for step in elements(&params["plan"]) {
            plan.items.push(Todo {
                text: text(&step["step"]),
                completed: step["status"] == "completed",
                ..Todo::default()
            });
        }
        let item = Item::TodoList(plan.clone());
        match self.plan.replace(plan) {
            Some(_) => Event::ItemUpdated { item },
            None => Event::ItemStarted { item },
        }
    }

    pub(super) fn complete_plan(&mut self) -> Option<Event> {
        let item = Item::TodoList(self.plan.take()?);
        Some(Event::ItemCompleted { item })
    }

    fn notice(&mut self, message: String) -> Event {
        self.notices += 1;
        let item = Item::Error(ErrorItem {
            id: format!("notice_{}", self.notices),
            message,
            ..ErrorItem::default()
        });
        Event::ItemCompleted { item }
    }
}

/// `None` for one that `exec` would not show or that a turn hears of anyway.
pub(super) fn config_warning(params: &RawValue) -> Option<Event> {
    // The first says that the bundled sandbox is used. The second comes again as a `warning`.
    const ROUTINE: [&str; 2] = [
        "could not find bubblewrap on PATH",
        "unrecognized configuration",
    ];

    let params: Value = serde_json::from_str(params.get()).ok()?;
    let message = with_details(&params["summary"], &params["details"]);
    let is_routine = ROUTINE.iter().any(|phrase| message.contains(phrase));
    (!is_routine).then_some(Event::Error { message })
}

fn delta(kind: DeltaKind, params: &Value) -> Event {
    Event::ItemDelta {
        item_id: text(&params["itemId"]),
        text: text(&params["delta"]),
        kind,
    }
}

fn started(params: &Value) -> serde_json::Result<Vec<Event>> {
    Ok(match item(&params["item"])? {
        None | Some(Item::AgentMessage(_) | Item::Reasoning(_)) => Vec::new(),
        Some(item) => vec![Event::ItemStarted { item }],
    })
}

fn completed(params: &Value) -> serde_json::Result<Vec<Event>> {
    let raw = &params["item"];
    if raw["type"] == "subAgentActivity" && raw["kind"] == "started" {
        return Ok(vec![
            Event::ItemStarted {
                item: spawn_call(params, "in_progress")?,
            },
            Event::ItemCompleted {
                item: spawn_call(params, "completed")?,
            },
        ]);
    }
    Ok(match item(raw)? {
        None => Vec::new(),
        Some(Item::Reasoning(reasoning)) if reasoning.text.trim().is_empty() => Vec::new(),
        Some(item) => vec![Event::ItemCompleted { item }],
    })
}

/// Rewrites an item in the form that `exec` prints, and reads that. `None` for one that `exec`
/// leaves out.
fn item(raw: &Value) -> serde_json::Result<Option<Item>> {
    let status = snake_case(&raw["status"]);
    let (wire_type, fields) = match raw["type"].as_str().unwrap_or_default() {
        "agentMessage" => (
            "agent_message",
            json!({"text": raw["text"], "phase": raw["phase"]}),
        ),
        "reasoning" => {
            let parts: Vec<_> = elements(&raw["summary"]).map(text).collect();
            ("reasoning", json!({"text": parts.join("\n")}))
        }
        "commandExecution" => (
            "command_execution",
            json!({
                "command": raw["command"],
                "aggregated_output": text(&raw["aggregatedOutput"]),
                "exit_code": raw["exitCode"],
                "status": status,
            }),
        ),
        "fileChange" => {
            let change = |raw: &Value| json!({"path": raw["path"], "kind": raw["kind"]["type"]});
            let changes: Vec<_> = elements(&raw["changes"]).map(change).collect();
            ("file_change", json!({"changes": changes, "status": status}))
        }
        "mcpToolCall" => (
            "mcp_tool_call",
            json!({
                "server": raw["server"],
                "tool": raw["tool"],
                "arguments": raw["arguments"],
                "result": mcp_result(&raw["result"]),
                "error": raw["error"].get("message").map(|message| json!({"message": message})),
                "status": status,
            }),
        ),
        "dynamicToolCall" => (
            "dynamic_tool_call",
            json!({
                "tool": raw["tool"],
                "arguments": raw["arguments"],
                "output": raw["contentItems"][0]["text"],
                "status": status,
            }),
        ),
        "webSearch" => (
            "web_search",
            json!({
                "call_id": raw["id"],
                "query": raw["query"],
                "action": search_action(&raw["action"]),
            }),
        ),
        "collabAgentToolCall" => (
            "collab_tool_call",
            json!({
                "tool": snake_case(&raw["tool"]),
                "sender_thread_id": raw["senderThreadId"],
                "receiver_thread_ids": raw["receiverThreadIds"],
                "prompt": raw["prompt"],
                "agents_states": agents_states(&raw["agentsStates"]),
                "status": status,
            }),
        ),
        _ => return Ok(None),
    };
    Item::from_wire(wire_type, text(&raw["id"]), fields).map(Some)
}

fn spawn_call(params: &Value, status: &str) -> serde_json::Result<Item> {
    let fields = json!({
        "tool": "spawn_agent",
        "sender_thread_id": params["threadId"],
        "receiver_thread_ids": [params["item"]["agentThreadId"]],
        "status": status,
    });
    Item::from_wire("collab_tool_call", text(&params["item"]["id"]), fields)
}

fn mcp_result(raw: &Value) -> Value {
    if raw.is_null() {
        return Value::Null;
    }
    let mut result =
        json!({"content": raw["content"], "structured_content": raw["structuredContent"]});
    if !raw["_meta"].is_null() {
        result["_meta"] = raw["_meta"].clone();
    }
    result
}

fn search_action(raw: &Value) -> Value {
    let mut action = raw.as_object().cloned().unwrap_or_default();
    action.retain(|_, value| !value.is_null());
    let kind = action.get("type").map_or("other".to_owned(), snake_case);
    action.insert("type".to_owned(), kind.into());
    action.into()
}

fn agents_states(raw: &Value) -> Map<String, Value> {
    let mut states = Map::new();
    for (thread, state) in raw.as_object().into_iter().flatten() {
        let state = json!({"status": snake_case(&state["status"]), "message": state["message"]});
        states.insert(thread.clone(), state);
    }
    states
}

pub(super) fn error_message(error: &Value) -> String {
    with_details(&error["message"], &error["additionalDetails"])
}

fn with_details(message: &Value, details: &Value) -> String {
    match text(details).as_str() {
        "" => text(message),
        details => format!("{} ({details})", text(message)),
    }
}

fn snake_case(name: &Value) -> String {
    let mut snake = String::new();
    for letter in name.as_str().unwrap_or_default().chars() {
        if letter.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

/// Empty for anything but a string.
pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Empty for anything but an array.
pub(super) fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
