//! How far the host's own steps of a task have got. The journal keeps it beside the task's turns.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::cost::Cost;
use super::repair_order::RepairOrder;
use super::timeline::Timeline;
use crate::journal::Failure;
use crate::tasks::git::{Change, ObjectId};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Progress {
    /// A run is at work on the task, or was killed at it.
    pub(crate) is_busy: bool,
    /// The run has failed the task for what became of it on a worker, and no work has begun since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_given_up: bool,
    /// That failure has cost work on a worker, and might again. So it stands, as that of a step does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_lost_work: bool,
    /// A hash of the condition that has found no work to do, and of the files on which it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) passed_over_by: Option<String>,
    /// It is stored before the branch is made, so that a later run knows the branch for its own.
    pub(crate) branch: Option<String>,
    pub(crate) change: Option<Change>,
    /// A turn has begun since the last commit, or that has held edits back. Otherwise the worktree has no work.
    pub(crate) has_edits: bool,
    /// How a step other than a turn or a check has failed. It stands until the task is retried.
    pub(crate) failure: Option<Failure>,
    /// The warnings about its commits and its worktree.
    pub(crate) warnings: Vec<String>,
    /// The last commit was made without the task's fix.
    #[serde(default)]
    pub(crate) lacks_fix: bool,
    /// Clauses on the edits that the last commit has left out. They are still in the worktree.
    #[serde(default)]
    pub(crate) held_back: Vec<String>,
    /// Its work has a file that a filter may encrypt, so no commit's message may quote its prompt or its answer.
    #[serde(default)]
    pub(crate) may_be_encrypted: bool,
    /// The tests that its work has deleted.
    #[serde(default)]
    pub(crate) deleted_tests: Vec<String>,
    /// Someone else has changed these files on its branch, so no guard holds them against the agent.
    #[serde(default)]
    pub(crate) files_of_others: BTreeSet<String>,
    pub(crate) rounds: Vec<Round>,
    /// The rounds before this one no longer count against the limit, and decide nothing.
    pub(crate) first_counted_round: usize,
    /// How many candidates the task has, if it has several. Each has a thread and a progress of its own.
    pub(crate) candidates: Option<usize>,
    /// The position of the candidate that passed first.
    pub(crate) winner: Option<usize>,
    #[serde(rename = "taken-orders")]
    pub(crate) taken_commands: TakenCommands,
    /// How many of the thread's turns belong to conversations that were left on purpose.
    #[serde(rename = "turns-before-redo")]
    pub(crate) dropped_turns: usize,
    /// That many of the sent prompts went to a conversation that the task has left. Each gets a turn
    /// on the new one, even if it was steered into a turn of the old one.
    #[serde(default)]
    pub(crate) resent_prompts: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cost_before_redo: Option<Cost>,
    pub(crate) timeline: Timeline,
    /// The worker that had the task last, unless that was the run itself.
    pub(crate) worker: Option<String>,
    /// A worker has gone on from where another was lost, or gave it back.
    pub(crate) was_taken_over: bool,
    /// Each time that a landing has sent its work back, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) repairs: Vec<Repair>,
}

impl Progress {
    /// The rounds that count against the limit.
    pub(crate) fn counted_rounds(&self) -> &[Round] {
        let rounds = self.rounds.get(self.first_counted_round..);
        rounds.unwrap_or_default()
    }
}

/// A task's work as its agent does it over on top of other work, so that it can land. It is a small task of
/// its own, which takes its turns on the task's conversation and leaves the task's branch alone.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Repair {
    pub(crate) order: RepairOrder,
    pub(crate) progress: Progress,
    pub(crate) end: Option<RepairEnd>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RepairEnd {
    Repaired,
    /// It has passed, but on a later tip it has done worse than the task's own work might.
    Outdated,
    Failed(Failure),
}

impl Repair {
    /// The work that it has come to, if that has passed.
    pub(crate) fn repaired_change(&self) -> Option<&Change> {
        let change = self.progress.change.as_ref();
        change.filter(|_| self.end == Some(RepairEnd::Repaired))
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        match &self.end {
            Some(RepairEnd::Failed(failure)) => Some(failure),
            _ => None,
        }
    }

    /// How often it has gone to the agent.
    pub(crate) fn rounds(&self) -> u32 {
        let feedbacks = self
            .progress
            .rounds
            .iter()
            .filter(|it| it.feedback.is_some());
        u32::try_from(feedbacks.count() + 1).unwrap_or(u32::MAX)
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
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Assignment {
    /// It counts from 1 for each task.
    pub(crate) number: u32,
    /// A worker may have the task, or a result that the journal lacks.
    pub(crate) is_open: bool,
    /// A hash of what was asked for.
    pub(crate) digest: String,
    /// The latest worker that has taken it.
    pub(crate) worker: Option<String>,
}

/// One pass through a task's gates, up to the first that failed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Round {
    /// How many of the task's prompts its conversation had had. More can be added later.
    pub(crate) prompts: usize,
    /// A hash of the check, which may hold a secret.
    pub(crate) check_hash: String,
    /// The check itself, unless it seems to hold a secret. Format 2 does not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) check: Option<String>,
    /// The commit that it has judged. Format 2 does not say.
    pub(crate) commit: Option<ObjectId>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) output: String,
    /// Such as "failed with exit code 1". `None` if it passed.
    pub(crate) problem: Option<String>,
    /// Why its passing, or its failing, may say nothing about the branch.
    pub(crate) warning: Option<String>,
    /// A round of format 2 has none, and counts for any set-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) setup_hash: Option<String>,
    /// What the agent is told besides the check's output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hint: Option<String>,
    /// What the agent is to be told, if that is not the usual text on a failed command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) instruction: Option<String>,
    /// The prompt that the agent gets about it. It is kept, because a turn's prompt must not change.
    pub(crate) feedback: Option<String>,
}
