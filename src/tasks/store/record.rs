//! All that is stored of one task, or of one of its candidates, with types.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::commands::Commands;
use super::progress::{Assignment, Progress};
use super::repair_order::RepairOrder;
use super::result::TaskResult;
use super::settings::TaskSettings;
use super::turn_key::{Origin, TurnKey, is_key_of_repair};
use crate::journal::{ThreadRecord, TurnRecord};
use crate::tasks::spec::thread_names;
use crate::{ThreadId, Usage};

const STARTED_OVER: &str = "its conversation could not be resumed, so the task started over on a \
                            new one, and may have repeated some of its work";

#[derive(Default)]
pub(crate) struct TaskRecord {
    pub(crate) name: String,
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) usage: Usage,
    pub(crate) has_unknown_cost: bool,
    pub(crate) turns: Turns,
    /// They are on the same conversation, and count for nothing but their cost.
    pub(crate) repair_turns: Vec<TurnRecord>,
    /// It is there if this is the record of a repair.
    pub(crate) repair_order: Option<RepairOrder>,
    pub(crate) progress: Progress,
    pub(crate) commands: Commands,
    /// It is `None` until a turn has begun, and in a journal of format 1.
    pub(crate) settings: Option<TaskSettings>,
    pub(crate) assignment: Assignment,
    pub(crate) last_end: LastEnd,
}

/// How the task ended when it last did. Later work overrules it.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct LastEnd {
    #[serde(flatten)]
    pub(crate) result: TaskResult,
    /// Its failure was not its own, so the next run takes that up without being asked to.
    #[serde(
        default,
        rename = "left-for-next-run",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub(crate) is_left_for_next_run: bool,
}

impl TaskRecord {
    /// The record of a task of which nothing is stored.
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// An error is a clause that says which part makes no sense. Only a part that is absent is
    /// taken to be empty.
    pub(crate) fn parse(mut thread: ThreadRecord) -> Result<Self, String> {
        let repair_turns = thread
            .turns
            .extract_if(.., |turn| is_key_of_repair(&turn.key))
            .collect();
        let is_no_tasks = |turn: &&TurnRecord| key_of(turn).is_none() && !turn.is_abandoned();
        let note = match thread.turns.iter().find(is_no_tasks) {
            // A program has made this thread with the journal alone, so the note is that program's.
            Some(_) if thread.progress.is_null() => Value::Null,
            Some(turn) => return Err(format!("no turn of a task has the key {:?}", turn.key)),
            None if thread.note.is_object() && thread.note.get("status").is_none() => {
                return Err("its result has no status".to_owned());
            }
            None => thread.note,
        };
        let settings = parse_part::<Option<_>>("its settings", thread.settings)?;
        Ok(Self {
            progress: parse_part("its progress", thread.progress)?,
            commands: parse_part("its commands", thread.commands)?,
            assignment: parse_part("its assignment", thread.assignment)?,
            last_end: parse_part("its result", note)?,
            settings: settings.filter(|_| thread.thread_id.is_some()),
            turns: thread.turns.into_iter().collect(),
            repair_turns,
            repair_order: None,
            name: thread.name,
            thread_id: thread.thread_id,
            usage: thread.usage,
            has_unknown_cost: thread.has_unknown_cost,
        })
    }

    /// A `redo` has been given that no run has carried out.
    pub(crate) fn is_to_be_redone(&self) -> bool {
        self.commands.redos > self.progress.taken_commands.redos
    }

    /// The sent prompts that get a turn on the present conversation.
    pub(crate) fn sent_prompts(&self) -> impl Iterator<Item = Origin> {
        self.commands.turns(self.progress.resent_prompts)
    }

    /// The names of its candidates' threads, if it has several candidates.
    pub(crate) fn candidate_names(&self) -> Vec<String> {
        match self.progress.candidates {
            Some(count) => thread_names(&self.name, count),
            None => Vec::new(),
        }
    }

    /// Completes a result with what is known of the whole thread, over all runs.
    pub(crate) fn write_counts_to(&self, result: &mut TaskResult) {
        let (turns, progress) = (self.turns.all(), &self.progress);
        result.thread_id = self.thread_id.clone();
        result.set_usage(self.usage);
        result.has_unknown_cost = self.has_unknown_cost;
        result.attempts = turns
            .iter()
            .chain(&self.repair_turns)
            .map(|turn| turn.attempts)
            .sum();
        result.before_redo = progress.cost_before_redo;
        result.worker = progress.worker.clone();
        let turns = turns.get(progress.dropped_turns..).unwrap_or_default();
        result.continued = progress.was_taken_over || turns.iter().any(|turn| turn.continued);
        if turns.iter().any(TurnRecord::is_abandoned) {
            result.continued = true;
            result.warn(STARTED_OVER.to_owned());
        }
    }

    /// Whether the conversation has had no sandbox at some time.
    pub(crate) fn has_had_full_access(&self) -> bool {
        self.settings
            .as_ref()
            .is_some_and(TaskSettings::shows_full_access)
    }
}

pub(crate) fn parse_part<T: DeserializeOwned + Default>(
    part: &str,
    json: Value,
) -> Result<T, String> {
    match json {
        Value::Null => Ok(T::default()),
        // Serde would also fill a struct from an array, even an empty one.
        Value::Object(_) => {
            serde_json::from_value(json).map_err(|cause| format!("{part}: {cause}"))
        }
        _ => Err(format!("{part}: it is no JSON object")),
    }
}

/// A thread's turns, in the order in which they were first asked for.
#[derive(Default)]
pub(crate) struct Turns {
    all: Vec<TurnRecord>,
    /// The position of each turn of the present conversation.
    positions: BTreeMap<TurnKey, usize>,
}

impl Turns {
    /// They include the turns of conversations that the task has left.
    pub(crate) fn all(&self) -> &[TurnRecord] {
        &self.all
    }

    pub(crate) fn position_of(&self, key: TurnKey) -> Option<usize> {
        self.positions.get(&key).copied()
    }

    pub(crate) fn get(&self, key: TurnKey) -> Option<&TurnRecord> {
        self.all.get(self.position_of(key)?)
    }

    /// The turns of the present conversation, in order.
    pub(crate) fn present(&self) -> impl Iterator<Item = (TurnKey, &TurnRecord)> {
        let with_key = |turn| Some((key_of(turn)?, turn));
        self.all.iter().filter_map(with_key)
    }

    pub(crate) fn push(&mut self, turn: TurnRecord) {
        if let Some(key) = key_of(&turn) {
            self.positions.insert(key, self.all.len());
        }
        self.all.push(turn);
    }
}

impl FromIterator<TurnRecord> for Turns {
    fn from_iter<I: IntoIterator<Item = TurnRecord>>(records: I) -> Self {
        let mut turns = Self::default();
        for turn in records {
            turns.push(turn);
        }
        turns
    }
}

/// A turn has none once its conversation has been left.
pub(crate) fn key_of(turn: &TurnRecord) -> Option<TurnKey> {
    turn.key.parse().ok()
}
