//! Turns a server's notifications into the events that `exec` gives for the same turn, and deltas.

use std::collections::BTreeMap;
use std::mem;

use serde_json::{Map, Value};

use super::items::{self, ActivityKind, ServerItem, SubAgentActivity, ToolOutput};
use super::notifications::{ItemChange, Notification, PlanStep, StepStatus, Summary, TurnError};
use crate::protocol::item::{
    AgentMessage, AgentState, Change, CollabTool, CollabToolCall, CommandExecution, Compaction,
    Correction, ErrorItem, FileChange, ImageView, McpError, McpResult, McpToolCall, Reasoning,
    SearchAction, SearchKind, Status, Todo, TodoList, ToolCall, UnknownItem, WebSearch,
};
use crate::protocol::{Event, Item, ThreadId};

#[derive(Default)]
pub(super) struct Translator {
    /// The agent's plan is an item that stays open until the turn ends.
    plan: Option<TodoList>,
    /// Each diff repeats the one before it, so only the last becomes an event.
    diff: String,
    notices: u64,
}

impl Translator {
    /// The events for a notification about the turn itself, other than its usage and its end.
    pub(super) fn events(&mut self, notification: Notification) -> Vec<Event> {
        let event = match notification {
            Notification::TurnStarted(_) => Event::TurnStarted,
            Notification::ItemStarted(change) => return started(change),
            Notification::ItemCompleted(change) => return completed(change),
            Notification::Delta(kind, delta) => Event::ItemDelta {
                item_id: delta.item_id,
                text: delta.delta,
                kind,
            },
            Notification::PlanUpdated(update) => self.update_plan(update.plan),
            Notification::Error(notice) => Event::Error {
                message: error_message(&notice.error),
            },
            Notification::Warning(warning) | Notification::ReviewerWarning(warning) => {
                self.notice(warning.message)
            }
            Notification::Deprecation(notice) => {
                self.notice(with_details(&notice.summary, notice.details.as_deref()))
            }
            Notification::ModelRerouted(rerouting) => self.notice(format!(
                "model rerouted: {} -> {} ({})",
                rerouting.from_model, rerouting.to_model, rerouting.reason
            )),
            Notification::Unknown(unknown) if unknown.thread_id.is_some() => {
                Event::Unknown { raw: unknown.raw }
            }
            Notification::DiffUpdated(update) => {
                self.diff = update.diff;
                return Vec::new();
            }
            Notification::TurnCompleted(_)
            | Notification::UsageUpdated(_)
            | Notification::ReviewCompleted(_)
            | Notification::RawItemCompleted(_)
            | Notification::RawResponseCompleted(_)
            | Notification::Routine
            | Notification::Unknown(_) => return Vec::new(),
        };
        vec![event]
    }

    fn update_plan(&mut self, steps: Vec<PlanStep>) -> Event {
        let mut plan = TodoList {
            id: "plan".to_owned(),
            ..TodoList::default()
        };
        for step in steps {
            plan.items.push(Todo {
                text: step.step,
                completed: step.status == StepStatus::Completed,
                ..Todo::default()
            });
        }
        let item = Item::TodoList(plan.clone());
        match self.plan.replace(plan) {
            Some(_) => Event::ItemUpdated { item },
            None => Event::ItemStarted { item },
        }
    }

    /// The events that come just before the turn's end.
    pub(super) fn finish(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        if let Some(plan) = self.plan.take() {
            let item = Item::TodoList(plan);
            events.push(Event::ItemCompleted { item });
        }
        if !self.diff.is_empty() {
            let diff = mem::take(&mut self.diff);
            events.push(Event::TurnDiff { diff });
        }
        events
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
pub(super) fn config_warning(warning: &Summary) -> Option<Event> {
    // The first says that the bundled sandbox is used. The second comes again as a `warning`.
    const ROUTINE: [&str; 2] = [
        "could not find bubblewrap on PATH",
        "unrecognized configuration",
    ];

    let message = with_details(&warning.summary, warning.details.as_deref());
    let is_routine = ROUTINE.iter().any(|phrase| message.contains(phrase));
    (!is_routine).then_some(Event::Error { message })
}

fn started(change: ItemChange) -> Vec<Event> {
    match item(change.item) {
        None | Some(Item::AgentMessage(_) | Item::Reasoning(_) | Item::Correction(_)) => Vec::new(),
        Some(item) => vec![Event::ItemStarted { item }],
    }
}

fn completed(change: ItemChange) -> Vec<Event> {
    if let ServerItem::SubAgentActivity(activity) = &change.item
        && activity.kind == ActivityKind::Started
    {
        return vec![
            Event::ItemStarted {
                item: spawn_call(&change.thread_id, activity, Status::InProgress),
            },
            Event::ItemCompleted {
                item: spawn_call(&change.thread_id, activity, Status::Completed),
            },
        ];
    }
    match item(change.item) {
        None => Vec::new(),
        Some(Item::Reasoning(reasoning)) if reasoning.text.trim().is_empty() => Vec::new(),
        Some(item) => vec![Event::ItemCompleted { item }],
    }
}

/// The item as `exec` gives it, if that has it. `None` for the turn's own input, and for the start of a sub-agent.
pub(super) fn item(item: ServerItem) -> Option<Item> {
    let extra = Map::new();
    Some(match item {
        ServerItem::AgentMessage(message) => Item::AgentMessage(AgentMessage {
            id: message.id,
            text: message.text,
            phase: message.phase,
            extra,
        }),
        ServerItem::Reasoning(reasoning) => Item::Reasoning(Reasoning {
            id: reasoning.id,
            text: reasoning.summary.join("\n"),
            extra,
        }),
        ServerItem::CommandExecution(command) => Item::CommandExecution(CommandExecution {
            id: command.id,
            command: command.command,
            aggregated_output: command.aggregated_output.unwrap_or_default(),
            exit_code: command.exit_code,
            status: command.status,
            extra,
        }),
        ServerItem::FileChange(patch) => Item::FileChange(FileChange {
            id: patch.id,
            changes: patch.changes.into_iter().map(change).collect(),
            status: patch.status,
            extra,
        }),
        ServerItem::McpToolCall(call) => Item::McpToolCall(Box::new(McpToolCall {
            id: call.id,
            server: call.server,
            tool: call.tool,
            arguments: call.arguments,
            result: call.result.map(mcp_result),
            error: call.error.map(mcp_error),
            status: call.status,
            extra,
        })),
        ServerItem::DynamicToolCall(call) => Item::ToolCall(Box::new(ToolCall {
            id: call.id,
            tool: call.tool,
            arguments: call.arguments,
            output: call.content_items.and_then(first_text),
            status: call.status,
            extra,
        })),
        ServerItem::WebSearch(search) => Item::WebSearch(Box::new(WebSearch {
            call_id: Some(search.id.clone()),
            id: search.id,
            query: search.query,
            action: Some(search_action(search.action)),
            extra,
        })),
        ServerItem::CollabAgentToolCall(call) => Item::CollabToolCall(Box::new(CollabToolCall {
            id: call.id,
            tool: call.tool,
            sender_thread_id: Some(call.sender_thread_id),
            receiver_thread_ids: call.receiver_thread_ids,
            prompt: call.prompt,
            agents_states: agents_states(call.agents_states),
            status: call.status,
            extra,
        })),
        ServerItem::ContextCompaction { id } => Item::Compaction(Compaction { id, extra }),
        ServerItem::ImageView { id, path } => Item::ImageView(ImageView { id, path, extra }),
        ServerItem::UserMessage(message) if message.correction_number().is_some() => {
            correction(message)
        }
        ServerItem::Raw(raw) => unknown(raw),
        ServerItem::UserMessage(_)
        | ServerItem::FunctionCallOutput
        | ServerItem::SubAgentActivity(_)
        | ServerItem::Unknown => return None,
    })
}

pub(super) fn correction(message: items::UserMessage) -> Item {
    Item::Correction(Correction {
        text: message.text(),
        id: message.id,
        extra: Map::new(),
    })
}

pub(super) fn unknown(raw: Value) -> Item {
    Item::Unknown(UnknownItem { raw })
}

fn spawn_call(sender: &ThreadId, activity: &SubAgentActivity, status: Status) -> Item {
    Item::CollabToolCall(Box::new(CollabToolCall {
        id: activity.id.clone(),
        tool: CollabTool::SpawnAgent,
        sender_thread_id: Some(sender.clone()),
        receiver_thread_ids: vec![activity.agent_thread_id.clone()],
        status,
        ..CollabToolCall::default()
    }))
}

fn change(change: items::Change) -> Change {
    Change {
        path: change.path,
        kind: change.action.kind,
        extra: Map::new(),
    }
}

fn mcp_result(result: items::McpResult) -> McpResult {
    let meta = result.meta.map(|meta| ("_meta".to_owned(), meta));
    McpResult {
        content: result.content,
        structured_content: result.structured_content,
        extra: Map::from_iter(meta),
    }
}

fn mcp_error(error: items::McpError) -> McpError {
    McpError {
        message: error.message,
        extra: Map::new(),
    }
}

fn first_text(outputs: Vec<ToolOutput>) -> Option<String> {
    match outputs.into_iter().next()? {
        ToolOutput::InputText { text } => Some(text),
        ToolOutput::Other => None,
    }
}

fn search_action(action: Option<items::SearchAction>) -> SearchAction {
    let (kind, mut extra) = match action {
        Some(action) => (action.kind, action.details),
        None => (SearchKind::Other("other".to_owned()), Map::new()),
    };
    extra.retain(|_, value| !value.is_null());
    SearchAction { kind, extra }
}

fn agents_states(states: BTreeMap<String, items::AgentState>) -> BTreeMap<String, AgentState> {
    let translate = |(thread, state): (String, items::AgentState)| {
        let state = AgentState {
            status: state.status,
            message: state.message,
            extra: Map::new(),
        };
        (thread, state)
    };
    states.into_iter().map(translate).collect()
}

pub(super) fn error_message(error: &TurnError) -> String {
    with_details(&error.message, error.additional_details.as_deref())
}

fn with_details(message: &str, details: Option<&str>) -> String {
    match details {
        None | Some("") => message.to_owned(),
        Some(details) => format!("{message} ({details})"),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    /// Both items get the id `a`.
    #[track_caller]
    fn assert_translates(mut from_server: Value, from_exec: Value) {
        from_server["id"] = "a".into();
        let wire_type = from_exec["type"].as_str().unwrap();
        let expected = Item::from_wire(wire_type, "a".to_owned(), &from_exec).unwrap();
        assert_eq!(
            item(ServerItem::deserialize(from_server).unwrap()),
            Some(expected)
        );
    }

    #[test]
    fn a_search_is_what_exec_gives() {
        let action = json!({"type": "findInPage", "url": "b", "pattern": null});
        assert_translates(
            json!({"type": "webSearch", "query": "c", "action": action}),
            json!({
                "type": "web_search", "call_id": "a", "query": "c",
                "action": {"type": "find_in_page", "url": "b"},
            }),
        );
        assert_translates(
            json!({"type": "webSearch", "query": "", "action": null}),
            json!({"type": "web_search", "call_id": "a", "query": "", "action": {"type": "other"}}),
        );
    }

    #[test]
    fn a_call_on_a_sub_agent_is_what_exec_gives_even_with_an_unknown_tool() {
        assert_translates(
            json!({
                "type": "collabAgentToolCall", "tool": "novelTool", "status": "inProgress",
                "senderThreadId": "b", "receiverThreadIds": ["c"], "prompt": "Go.",
                "agentsStates": {"c": {"status": "pendingInit", "message": null}},
            }),
            json!({
                "type": "collab_tool_call", "tool": "novel_tool", "status": "in_progress",
                "sender_thread_id": "b", "receiver_thread_ids": ["c"], "prompt": "Go.",
                "agents_states": {"c": {"status": "pending_init"}},
            }),
        );
    }

    #[test]
    fn an_mcp_call_is_what_exec_gives() {
        assert_translates(
            json!({
                "type": "mcpToolCall", "server": "b", "tool": "c", "arguments": {"d": 0.1},
                "result": {"content": [1], "structuredContent": 2, "_meta": 3},
                "error": {"message": "No."}, "status": "failed",
            }),
            json!({
                "type": "mcp_tool_call", "server": "b", "tool": "c", "arguments": {"d": 0.1},
                "result": {"content": [1], "structured_content": 2, "_meta": 3},
                "error": {"message": "No."}, "status": "failed",
            }),
        );
    }
}
