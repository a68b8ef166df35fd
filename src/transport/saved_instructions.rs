//! Whether a saved thread has the instructions that its options name.
//!
//! The CLI writes `developer_instructions` into a history only when it begins or compacts it. On a
//! resume or a fork, it ignores them.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::rollout;
use crate::protocol::ThreadId;

/// How the message begins that replaces a thread's instructions. Saved threads have it, so it cannot change.
const REPLACEMENT: &str = "Your role has changed. The instructions below replace the role and the \
                           standing orders that the developer gave you earlier.\n\n";
/// This many forks of forks are followed back to their first thread.
const MAX_ANCESTORS: usize = 1024;

/// What a history has told the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Told {
    /// It has no message of the developer's, so the CLI will write the instructions itself.
    Nothing,
    These,
    Others,
}

/// A fork's rollout has only what was added to this much of its source's.
#[derive(Deserialize)]
struct Base {
    thread_id: ThreadId,
    end_byte_offset: u64,
}

#[cfg(feature = "app-server")]
pub(super) fn replacement(instructions: &str) -> String {
    format!("{REPLACEMENT}{instructions}")
}

/// `None` if a part of the thread's history cannot be found. It blocks.
pub(super) fn told(sessions: &Path, thread: &ThreadId, instructions: &str) -> Option<Told> {
    let mut told = Told::Nothing;
    for (path, length) in parts_of_history(sessions, thread)?.iter().rev() {
        let lines = rollout::lines_up_to(path, *length);
        for line in lines.filter(|line| rollout::head_has(line, &["\"message\"", "\"compacted\""]))
        {
            let entry = serde_json::from_slice(&line).unwrap_or_default();
            told = after_entry(told, &entry, instructions.trim());
        }
    }
    Some(told)
}

/// Each rollout with how much of it counts, from the thread's own back to the oldest.
fn parts_of_history(sessions: &Path, thread: &ThreadId) -> Option<Vec<(PathBuf, u64)>> {
    let mut parts = vec![(rollout::find(sessions, thread)?, u64::MAX)];
    while parts.len() < MAX_ANCESTORS {
        let (path, _) = parts.last()?;
        let Ok(base) = Base::deserialize(&rollout::header(path)?["history_base"]) else {
            return Some(parts);
        };
        parts.push((
            rollout::find(sessions, &base.thread_id)?,
            base.end_byte_offset,
        ));
    }
    None
}

fn after_entry(told: Told, entry: &Value, instructions: &str) -> Told {
    let payload = &entry["payload"];
    if entry["type"] != "compacted" {
        return after_item(told, payload, instructions);
    }
    let history = payload["replacement_history"].as_array().into_iter();
    history.flatten().fold(Told::Nothing, |told, item| {
        after_item(told, item, instructions)
    })
}

fn after_item(mut told: Told, item: &Value, instructions: &str) -> Told {
    if item["role"] != "developer" {
        return told;
    }
    let parts = item["content"].as_array().into_iter().flatten();
    for text in parts.filter_map(|part| part["text"].as_str()) {
        let replacement = text.strip_prefix(REPLACEMENT);
        if replacement.unwrap_or(text).trim() == instructions {
            told = Told::These;
        } else if replacement.is_some() || told == Told::Nothing {
            told = Told::Others;
        }
    }
    told
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A word is a message of the developer's, `>word` replaces the instructions, and `[word` is a
    /// compaction that keeps that message.
    fn entry_for(word: &str) -> Value {
        let message = |text: &str| json!({"role": "developer", "content": [{"text": text}]});
        if let Some(kept) = word.strip_prefix('[') {
            let history = Vec::from_iter((!kept.is_empty()).then(|| message(kept)));
            return json!({"type": "compacted", "payload": {"replacement_history": history}});
        }
        json!({"type": "response_item", "payload": message(&word.replace('>', REPLACEMENT))})
    }

    #[test]
    fn the_latest_instructions_in_a_history_count() {
        for (history, expected) in [
            ("", Told::Nothing),
            ("skills", Told::Others),
            ("base review skills", Told::These),
            ("base work skills", Told::Others),
            ("work >review skills", Told::These),
            ("review >work", Told::Others),
            ("review [work", Told::Others),
            ("work [review skills", Told::These),
            ("work [", Told::Nothing),
        ] {
            let entries = history.split_whitespace().map(entry_for);
            let told = entries.fold(Told::Nothing, |told, it| after_entry(told, &it, "review"));
            assert_eq!(told, expected, "{history}");
        }
    }
}
