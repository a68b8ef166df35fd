//! What a task's agents were asked, and what they have said and done.

use serde::Serialize;

use super::sentences::sentence_of;
use crate::item::Status;
use crate::journal::TurnRecord;
use crate::secrets::shorten;
use crate::tasks::error::Result;
use crate::tasks::store::{Origin, StateReader, StoredTask, TaskRecord, key_of};
use crate::{Event, Item};

const MAX_OUTPUT_CHARS: usize = 8000;
const ACTIVITY_CHARS: usize = 200;

#[derive(Serialize)]
pub(super) struct Entry {
    kind: EntryKind,
    /// Such as "Prompt 2", or "exit code 1".
    label: String,
    text: String,
    /// What a command has printed.
    output: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum EntryKind {
    Prompt,
    Command,
    Message,
    Note,
}

pub(super) struct Transcript {
    pub(super) entries: Vec<Entry>,
    /// How many entries there was no room for. A prompt is never left out.
    pub(super) left_out: usize,
    /// The last thing that an agent has said or begun.
    pub(super) latest_activity: Option<String>,
    max_chars: usize,
    used_chars: usize,
}

impl Transcript {
    pub(super) fn read(state: &StateReader, task: &StoredTask, max_chars: usize) -> Result<Self> {
        let mut transcript = Self {
            entries: Vec::new(),
            left_out: 0,
            latest_activity: None,
            max_chars,
            used_chars: 0,
        };
        for thread in task.threads() {
            for turn in thread.turns.all().iter().chain(&thread.repair_turns) {
                let label = match thread.name.strip_prefix(&task.record.name) {
                    Some(candidate) => label_of(turn, thread) + candidate,
                    None => label_of(turn, thread),
                };
                transcript.add(Entry::new(EntryKind::Prompt, label, &turn.prompt));
                transcript.read_events(state, &thread.name, turn)?;
            }
        }
        let record = &task.record;
        for prompt in record.commands.steered_prompts() {
            transcript.add(Entry::new(
                EntryKind::Prompt,
                "Sent into a running turn",
                prompt,
            ));
        }
        let waiting = record.sent_prompts().filter(|&origin| {
            task.threads()
                .iter()
                .all(|thread| thread.turns.get(origin.into()).is_none())
        });
        for origin in waiting {
            if let Origin::Sent(number) = origin {
                let prompt = record.commands.sent_prompt(number).unwrap_or_default();
                transcript.add(Entry::new(
                    EntryKind::Prompt,
                    "Sent, and waiting for its turn",
                    prompt,
                ));
            }
        }
        Ok(transcript)
    }

    fn read_events(&mut self, state: &StateReader, thread: &str, turn: &TurnRecord) -> Result<()> {
        self.latest_activity = None;
        // The commands that have begun and not ended, by their ids.
        let mut unfinished = Vec::new();
        for event in state.journal().events(thread, &turn.key) {
            let entry = match event? {
                Event::ItemStarted {
                    item: Item::CommandExecution(command),
                } => {
                    let entry = Entry::new(EntryKind::Command, "has not ended", &command.command);
                    self.latest_activity = Some(entry.in_brief());
                    unfinished.push((command.id, entry));
                    continue;
                }
                Event::ItemCompleted { item } => {
                    unfinished.retain(|(id, _)| id != item.id());
                    entry_of(item)
                }
                Event::TurnFailed { message } => Some(Entry::new(
                    EntryKind::Note,
                    "Failed",
                    &sentence_of(&message),
                )),
                _ => None,
            };
            if let Some(entry) = entry {
                self.latest_activity = Some(entry.in_brief());
                self.add(entry);
            }
        }
        unfinished
            .into_iter()
            .for_each(|(_, entry)| self.add(entry));
        Ok(())
    }

    fn add(&mut self, mut entry: Entry) {
        entry.text = shorten(&entry.text, self.max_chars);
        if entry.kind != EntryKind::Prompt {
            if self.used_chars >= self.max_chars {
                self.left_out += 1;
                return;
            }
            entry.output = end_of(&entry.output, MAX_OUTPUT_CHARS.min(self.max_chars / 16));
            self.used_chars += entry.text.len() + entry.output.len();
        }
        self.entries.push(entry);
    }
}

impl Entry {
    fn new(kind: EntryKind, label: impl Into<String>, text: &str) -> Self {
        Self {
            kind,
            label: label.into(),
            text: text.to_owned(),
            output: String::new(),
        }
    }

    fn in_brief(&self) -> String {
        let text = shorten(&self.text, ACTIVITY_CHARS);
        match self.kind {
            EntryKind::Command => format!("$ {text}"),
            _ => format!("{}: {text}", self.label),
        }
    }
}

fn label_of(turn: &TurnRecord, thread: &TaskRecord) -> String {
    match key_of(turn).map(|key| key.origin) {
        Some(Origin::Own(1)) => "Prompt".to_owned(),
        Some(Origin::Own(number)) => format!("Prompt {number}"),
        Some(Origin::Sent(_)) => "Sent prompt".to_owned(),
        Some(Origin::Feedback { round }) => format!("Feedback on round {round}"),
        None if thread.repair_turns.iter().any(|it| it.key == turn.key) => {
            "Repair for the landing".to_owned()
        }
        None => "Prompt of an earlier conversation".to_owned(),
    }
}

fn entry_of(item: Item) -> Option<Entry> {
    let note = |label, text: &str| Entry::new(EntryKind::Note, label, text);
    Some(match item {
        Item::CommandExecution(command) => {
            let label = command
                .exit_code
                .map_or("did not run".to_owned(), |code| format!("exit code {code}"));
            Entry {
                output: command.aggregated_output,
                ..Entry::new(EntryKind::Command, label, &command.command)
            }
        }
        Item::AgentMessage(message) => Entry::new(EntryKind::Message, "Says", &message.text),
        Item::Reasoning(reasoning) => note("Thinks", &reasoning.text),
        Item::FileChange(patch) => {
            let paths: Vec<_> = patch
                .changes
                .iter()
                .map(|change| change.path.to_string_lossy())
                .collect();
            let label = if patch.status == Status::Completed {
                "Edits"
            } else {
                "Could not edit"
            };
            note(label, &paths.join(", "))
        }
        Item::McpToolCall(call) => note("Calls", &format!("{}.{}", call.server, call.tool)),
        Item::ToolCall(call) => note("Calls", &call.tool),
        Item::WebSearch(search) => note("Searches for", &search.query),
        Item::Error(notice) => note("Notice", &sentence_of(&notice.message)),
        _ => return None,
    })
}

/// A command's last words say most.
fn end_of(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth_back(max_chars) {
        Some((start, _)) => format!("…{}", &text[start..]),
        None => text.to_owned(),
    }
}
