//! Events in words. The text is not yet safe to print.

use codex_supervisor::{Delivery, Event, Item};

/// What is worth showing of a delivery.
pub(crate) fn news(delivery: &Delivery) -> impl DoubleEndedIterator<Item = String> {
    delivery.events().iter().filter_map(|event| match event {
        Event::TurnStarted if delivery.attempt() > 1 => {
            Some(format!("retrying: attempt {}", delivery.attempt()))
        }
        event => activity(event),
    })
}

/// What an agent is doing, or has just said. `None` for bookkeeping.
fn activity(event: &Event) -> Option<String> {
    Some(match event {
        Event::ItemStarted {
            item: Item::CommandExecution(it),
        } => format!("$ {}", it.command),
        Event::ItemStarted {
            item: Item::McpToolCall(it),
        } => format!("calls {}.{}", it.server, it.tool),
        Event::ItemStarted {
            item: Item::CollabToolCall(_),
        } => "works with a sub-agent".into(),
        Event::ItemCompleted {
            item: Item::AgentMessage(it),
        } => format!("says: {}", it.text),
        Event::ItemCompleted {
            item: Item::Reasoning(it),
        } => format!("thinks: {}", it.text),
        Event::ItemCompleted {
            item: Item::WebSearch(it),
        } => format!("searched for {}", it.query),
        Event::ItemCompleted {
            item: Item::FileChange(it),
        } => {
            let paths: Vec<_> = it
                .changes
                .iter()
                .map(|change| change.path.to_string_lossy())
                .collect();
            format!(
                "patch {}: {}",
                format!("{:?}", it.status).to_lowercase(),
                paths.join(", ")
            )
        }
        Event::ItemCompleted {
            item: Item::Error(it),
        } => format!("notice: {}", it.message),
        Event::Error { message } => format!("notice: {message}"),
        _ => return None,
    })
}

/// As [`activity`], with what commands printed and how attempts failed.
pub(crate) fn in_full(event: &Event) -> Option<String> {
    match event {
        Event::ItemCompleted {
            item: Item::CommandExecution(it),
        } => {
            let ending = it
                .exit_code
                .map_or("did not run".into(), |code| format!("exit code {code}"));
            Some(format!("{ending}\n{}", it.aggregated_output))
        }
        Event::TurnFailed { message } => Some(format!("the attempt failed: {message}")),
        event => activity(event),
    }
}
