//! How far the host's own steps of a task have got. The journal keeps it beside the task's turns.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::list::StoredReader;
use super::timeline::Timeline;
use crate::journal::{Failure, Reader, ThreadRecord};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(super) struct Checkpoint {
    /// A run is at work on the task, or was killed at it.
    pub(super) is_busy: bool,
    /// It is stored before the branch is made, so that a later run knows the branch for its own.
    pub(super) branch: Option<String>,
    pub(super) change: Option<Change>,
    /// A turn has begun since the last commit. Otherwise, whatever else the worktree holds is litter.
    pub(super) has_edits: bool,
    /// That of a step other than a turn or a check. It stands until the task is retried.
    pub(super) failure: Option<Failure>,
    /// Those about its commits.
    pub(super) warnings: Vec<String>,
    pub(super) rounds: Vec<Round>,
    /// The rounds before this one no longer count against the limit, and decide nothing.
    pub(super) first_counted_round: usize,
    /// How many the task has, if it has several. Each has a thread and a checkpoint of its own.
    pub(super) candidates: Option<usize>,
    /// The position of the candidate that passed first.
    pub(super) winner: Option<usize>,
    pub(super) taken_orders: TakenOrders,
    /// How many of the thread's turns came before the last redo.
    pub(super) turns_before_redo: usize,
    pub(super) timeline: Timeline,
    /// The one that worked on it last, unless that was the run itself.
    pub(super) worker: Option<String>,
    /// A worker has gone on from where another was lost, or gave it back.
    pub(super) was_taken_over: bool,
}

impl Checkpoint {
    pub(super) fn of(record: &ThreadRecord) -> Self {
        Self::from_json(&record.checkpoint)
    }

    pub(super) fn from_json(json: &Value) -> Self {
        Self::deserialize(json).unwrap_or_default()
    }

    /// Forgets all but what a task that starts again still has.
    pub(super) fn reset_for_redo(&mut self, redos: u32, turns: usize) {
        *self = Self {
            is_busy: self.is_busy,
            branch: self.branch.take(),
            candidates: self.candidates,
            worker: self.worker.take(),
            timeline: std::mem::take(&mut self.timeline),
            taken_orders: TakenOrders { redos, messages: 0 },
            turns_before_redo: turns,
            ..Self::default()
        };
    }

    pub(super) fn counted_rounds(&self) -> &[Round] {
        self.rounds
            .get(self.first_counted_round..)
            .unwrap_or_default()
    }

    /// The check has to run again, and gets all its rounds again.
    pub(super) fn count_rounds_anew(&mut self) {
        self.first_counted_round = self.rounds.len();
    }
}

/// How many of a task's orders a run has set out to carry out. Messages count from the last redo.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct TakenOrders {
    pub(super) redos: u32,
    pub(super) messages: usize,
}

/// The latest time that a task was given to the workers of a cluster.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(super) struct Assignment {
    /// It counts from 1 for each task.
    pub(super) number: u32,
    /// A worker may have the task, or a result that the journal lacks.
    pub(super) is_open: bool,
    /// A hash of what was asked for.
    pub(super) digest: String,
    /// The latest that has taken it.
    pub(super) worker: Option<String>,
}

impl Assignment {
    pub(super) fn of(record: &ThreadRecord) -> Self {
        Self::deserialize(&record.assignment).unwrap_or_default()
    }
}

/// What has been committed of a task's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Change {
    pub(super) git_dir: String,
    /// The run's base, on which the set-up runs.
    pub(super) base: String,
    /// The base with the work of the tasks that this one comes after.
    pub(super) start: String,
    pub(super) commit: String,
    /// Those that differ between the last two.
    pub(super) files: Vec<String>,
}

impl Change {
    pub(super) fn starting_at(start: String, base: &str) -> Self {
        Self {
            git_dir: String::new(),
            base: base.to_owned(),
            commit: start.clone(),
            start,
            files: Vec::new(),
        }
    }
}

/// One run of a task's check.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Round {
    /// How many of the task's prompts its conversation had had. More can be added later.
    pub(super) prompts: usize,
    /// A hash of the check, which may hold a secret.
    pub(super) check_hash: String,
    pub(super) exit_code: Option<i32>,
    pub(super) output: String,
    /// Such as "failed with exit code 1". `None` if it passed.
    pub(super) problem: Option<String>,
    /// Why its passing, or its failing, may say nothing about the branch.
    pub(super) warning: Option<String>,
    /// The prompt that the agent gets about it. It is kept, because a turn's prompt must not change.
    pub(super) feedback: Option<String>,
}

/// What holds for all runs on one state folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(super) struct RunRecord {
    /// It is in the names of the worktrees.
    pub(super) id: Option<String>,
    /// Where the worktrees are, if not in the state folder.
    pub(super) worktree_folder: Option<String>,
    /// The commit from which tasks start, by the root of their checkout.
    pub(super) bases: BTreeMap<String, String>,

    // The rest is as the latest run had it, for the commands and reports that have no flags of their own.
    pub(super) started_at_ms: Option<u64>,
    pub(super) reader: StoredReader,
    pub(super) directory: Option<String>,
    pub(super) is_ephemeral: bool,
    /// The journal has these tasks, and the list no longer does.
    pub(super) unlisted: BTreeSet<String>,
}

impl RunRecord {
    pub(super) fn read(journal: &Reader) -> crate::journal::Result<Self> {
        Ok(Self::deserialize(journal.run_record()?).unwrap_or_default())
    }
}
