//! How far the host's own steps of a task have got. The journal keeps it beside the task's turns.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::timeline::Timeline;
use crate::journal::{Failure, Reader, ThreadRecord};
use crate::tasks::git::{Change, ObjectId};
use crate::tasks::list::StoredReader;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct Progress {
    /// A run is at work on the task, or was killed at it.
    pub(crate) is_busy: bool,
    /// It is stored before the branch is made, so that a later run knows the branch for its own.
    pub(crate) branch: Option<String>,
    pub(crate) change: Option<Change>,
    /// A turn has begun since the last commit. Otherwise, whatever else the worktree holds is litter.
    pub(crate) has_edits: bool,
    /// That of a step other than a turn or a check. It stands until the task is retried.
    pub(crate) failure: Option<Failure>,
    /// Those about its commits.
    pub(crate) warnings: Vec<String>,
    pub(crate) rounds: Vec<Round>,
    /// The rounds before this one no longer count against the limit, and decide nothing.
    pub(crate) first_counted_round: usize,
    /// How many the task has, if it has several. Each has a thread and a progress of its own.
    pub(crate) candidates: Option<usize>,
    /// The position of the candidate that passed first.
    pub(crate) winner: Option<usize>,
    #[serde(rename = "taken-orders")]
    pub(crate) taken_commands: TakenCommands,
    /// How many of the thread's turns came before the last redo.
    pub(crate) turns_before_redo: usize,
    pub(crate) timeline: Timeline,
    /// The one that worked on it last, unless that was the run itself.
    pub(crate) worker: Option<String>,
    /// A worker has gone on from where another was lost, or gave it back.
    pub(crate) was_taken_over: bool,
}

impl Progress {
    pub(crate) fn of(record: &ThreadRecord) -> Self {
        Self::from_json(&record.progress)
    }

    pub(crate) fn from_json(json: &Value) -> Self {
        Self::deserialize(json).unwrap_or_default()
    }

    /// Forgets all but what a task that starts again still has.
    pub(crate) fn reset_for_redo(&mut self, redos: u32, turns: usize) {
        *self = Self {
            is_busy: self.is_busy,
            branch: self.branch.take(),
            candidates: self.candidates,
            worker: self.worker.take(),
            timeline: std::mem::take(&mut self.timeline),
            taken_commands: TakenCommands { redos, messages: 0 },
            turns_before_redo: turns,
            ..Self::default()
        };
    }

    pub(crate) fn counted_rounds(&self) -> &[Round] {
        self.rounds
            .get(self.first_counted_round..)
            .unwrap_or_default()
    }

    /// The check has to run again, and gets all its rounds again.
    pub(crate) fn count_rounds_anew(&mut self) {
        self.first_counted_round = self.rounds.len();
    }
}

/// How many of a task's commands a run has set out to carry out. Messages count from the last redo.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct TakenCommands {
    pub(crate) redos: u32,
    pub(crate) messages: usize,
}

/// The latest time that a task was given to the workers of a cluster.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct Assignment {
    /// It counts from 1 for each task.
    pub(crate) number: u32,
    /// A worker may have the task, or a result that the journal lacks.
    pub(crate) is_open: bool,
    /// A hash of what was asked for.
    pub(crate) digest: String,
    /// The latest that has taken it.
    pub(crate) worker: Option<String>,
}

impl Assignment {
    pub(crate) fn of(record: &ThreadRecord) -> Self {
        Self::deserialize(&record.assignment).unwrap_or_default()
    }
}

/// One run of a task's check.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Round {
    /// How many of the task's prompts its conversation had had. More can be added later.
    pub(crate) prompts: usize,
    /// A hash of the check, which may hold a secret.
    pub(crate) check_hash: String,
    pub(crate) exit_code: Option<i32>,
    pub(crate) output: String,
    /// Such as "failed with exit code 1". `None` if it passed.
    pub(crate) problem: Option<String>,
    /// Why its passing, or its failing, may say nothing about the branch.
    pub(crate) warning: Option<String>,
    /// The prompt that the agent gets about it. It is kept, because a turn's prompt must not change.
    pub(crate) feedback: Option<String>,
}

/// What holds for all runs on one state folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct RunRecord {
    /// It is in the names of the worktrees.
    pub(crate) id: Option<String>,
    /// Where the worktrees are, if not in the state folder.
    pub(crate) worktree_folder: Option<String>,
    /// The commit from which tasks start, by the root of their checkout.
    pub(crate) bases: BTreeMap<String, ObjectId>,

    // The rest is as the latest run had it, for the commands and reports that have no flags of their own.
    pub(crate) started_at_ms: Option<u64>,
    pub(crate) reader: StoredReader,
    pub(crate) directory: Option<String>,
    pub(crate) is_ephemeral: bool,
    /// The journal has these tasks, and the list no longer does.
    pub(crate) unlisted: BTreeSet<String>,
}

impl RunRecord {
    pub(crate) fn read(journal: &Reader) -> crate::journal::Result<Self> {
        Ok(Self::deserialize(journal.run_record()?).unwrap_or_default())
    }
}
