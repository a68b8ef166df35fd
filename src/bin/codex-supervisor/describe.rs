//! Events and totals in words. The text is not yet safe to print.

use std::collections::BTreeMap;
use std::time::Duration;

use codex_supervisor::tasks::{TaskResult, TaskStatus};
use codex_supervisor::{Delivery, Event, Item};

const MAX_LINE_CHARS: usize = 200;

/// Such as "3 completed, 1 failed; 1,320 tokens".
pub(crate) fn totals(counts: &BTreeMap<TaskStatus, usize>, tokens: u64) -> String {
    let mut parts = Vec::new();
    for (status, count) in counts {
        parts.push(format!("{count} {}", status.as_str()));
    }
    if parts.is_empty() {
        parts.push("no tasks".to_owned());
    }
    format!("{}; {} tokens", parts.join(", "), with_commas(tokens))
}

/// What has been decided about a task's landing, if anything.
pub(crate) fn landing(result: &TaskResult) -> Option<String> {
    match (&result.landed, &result.landing_error) {
        (Some(commit), _) => Some(format!("landed as {commit:.12}")),
        (None, reason) => Some(format!("not landed: {}", reason.as_ref()?)),
    }
}

/// Such as "; 3 landed, 1 not landed". It is given whether each task has landed whose landing is decided.
pub(crate) fn landing_totals(decided: impl Iterator<Item = bool>) -> String {
    let (landed, others): (Vec<_>, Vec<_>) = decided.partition(|has_landed| *has_landed);
    match (landed.len(), others.len()) {
        (0, 0) => String::new(),
        (landed, 0) => format!("; {landed} landed"),
        (landed, others) => format!("; {landed} landed, {others} not landed"),
    }
}

pub(crate) fn with_commas(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

pub(crate) fn in_words(time: Duration) -> String {
    match time.as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!(
        "{} {}",
        with_commas(count as u64),
        if count == 1 { one } else { many }
    )
}

pub(crate) fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// What is worth showing of a delivery.
pub(crate) fn activities(delivery: &Delivery) -> impl DoubleEndedIterator<Item = String> {
    delivery.events().iter().filter_map(|event| match event {
        Event::TurnStarted if delivery.attempt() > 1 => {
            Some(format!("retrying: attempt {}", delivery.attempt()))
        }
        event => activity(event),
    })
}

/// What an agent is doing, or has just said. `None` for bookkeeping.
fn activity(event: &Event) -> Option<String> {
    match event {
        Event::ItemStarted { item } => started(item),
        Event::ItemCompleted { item } => completed(item),
        Event::Error { message } => Some(format!("notice: {message}")),
        _ => None,
    }
}

fn started(item: &Item) -> Option<String> {
    match item {
        Item::CommandExecution(command) => Some(format!("$ {}", command.command)),
        Item::McpToolCall(call) => Some(format!("calls {}.{}", call.server, call.tool)),
        Item::ToolCall(call) => Some(format!("calls {}", call.tool)),
        Item::CollabToolCall(_) => Some("works with a sub-agent".into()),
        _ => None,
    }
}

fn completed(item: &Item) -> Option<String> {
    match item {
        Item::AgentMessage(message) => Some(format!("says: {}", message.text)),
        Item::Reasoning(reasoning) => Some(format!("thinks: {}", reasoning.text)),
        Item::WebSearch(search) => Some(format!("searched for {}", search.query)),
        Item::FileChange(patch) => {
            let status = format!("{:?}", patch.status).to_lowercase();
            let paths: Vec<_> = patch
                .changes
                .iter()
                .map(|change| change.path.to_string_lossy())
                .collect();
            Some(format!("patch {status}: {}", paths.join(", ")))
        }
        Item::Error(notice) => Some(format!("notice: {}", notice.message)),
        _ => None,
    }
}

/// As [`activity`], with what commands printed and how attempts failed.
pub(crate) fn in_full(event: &Event) -> Option<String> {
    match event {
        Event::ItemCompleted {
            item: Item::CommandExecution(command),
        } => {
            let result = match command.exit_code {
                Some(code) => format!("exit code {code}"),
                None => "did not run".to_owned(),
            };
            Some(format!("{result}\n{}", command.aggregated_output))
        }
        Event::TurnFailed { message } => Some(format!("the attempt failed: {message}")),
        event => activity(event),
    }
}
