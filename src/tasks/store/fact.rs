//! What can happen to a task, and what that does to its progress. It does no I/O.

use std::mem;

use super::cost::Cost;
use super::progress::{Progress, Repair, RepairEnd, Round, TakenCommands};
use super::record::TaskRecord;
use super::repair_order::RepairOrder;
use super::timeline::Phase;
use crate::journal::Failure;
use crate::tasks::git::Change;

const EDITS_WERE_LOST: &str = "its worktree was removed before its last edits were committed, so its \
                               turns ran again on a new conversation, and may have repeated some work";
const WORK_WAS_DROPPED: &str = "someone has set its branch back, past all that the task had done";
const COMMIT_WAS_LOST: &str = "its branch and its commits were gone, so it was done again";

/// On one machine, a task's progress changes only by one of these. A cluster also copies it whole.
pub(crate) enum Fact {
    /// This run has set to work on the task, on that worker or else by itself.
    BeganWork {
        queued_at_ms: u64,
        worker: Option<String>,
    },
    Entered(Phase),
    /// No run is at work on the task any more.
    EndedWork,
    /// A run that was killed at the task has been cleared up after.
    Recovered,
    /// The run has failed the task, whatever a worker has left unfinished.
    #[cfg(feature = "cluster")]
    GaveUp {
        has_lost_work: bool,
    },
    /// The run has taken up these commands, and the failure that stood in their way.
    TookUp(TakenCommands),
    Redone,
    /// The condition with that hash has found no work to do.
    PassedOver(String),
    StartedOver(Restart),
    /// The branch is the task's own, or it has turned out not to be.
    ClaimedBranch(Option<String>),
    /// The task's work is where this says. Its rounds still count.
    Placed(Change),
    /// Someone else has changed the task's files, or those of an earlier task were merged in.
    TookIn(Change),
    /// These files have changed on its branch, and not by its agent.
    OthersChanged(Vec<String>),
    BeganEditing,
    /// The agent has changed these files, so guards apply to them again even if others had changed them.
    AgentChanged(Vec<String>),
    /// The agent has changed a file that a filter may encrypt.
    ChangedFilteredFile,
    /// The prompts that were steered into a turn have been lost with its conversation.
    LostSteeredPrompts,
    Committed {
        change: Change,
        warnings: Vec<String>,
        held_back: Vec<String>,
        deleted_tests: Vec<String>,
        lacks_fix: bool,
    },
    /// A round has ended. The earlier ones no longer count if it is the first of a new series.
    Checked {
        round: Round,
        begins_series: bool,
    },
    /// The agent is to get this prompt about the last round.
    WroteFeedback(String),
    /// A step has failed that is neither a turn nor a check.
    Failed(Failure),
    /// The task has that many candidates, each with a record of its own.
    BeganRace(usize),
    /// The candidate at that position has passed first.
    Won(usize),
    /// A landing has sent the task's work back. The change is where the repair starts.
    BeganRepair(Box<RepairOrder>, Change),
    EndedRepair(RepairEnd),
    /// Landings are to go back to the task's own work.
    OutdatedRepairs,
}

/// Why a task gives up its conversation, and takes all its turns again on a new one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Restart {
    /// The conversation cannot be resumed. The new one finds the files as the old one left them.
    DeadConversation,
    /// The turns have completed and done nothing, since every edit was refused.
    RefusedEdits,
    /// The worktree is gone, with the edits that had not been committed.
    LostEdits,
    /// The branch is gone, and so is its commit.
    LostCommit,
}

impl Fact {
    /// Whether the keys of the task's turns become free again.
    pub(crate) fn leaves_conversation(&self) -> bool {
        matches!(self, Self::Redone | Self::StartedOver(_))
    }

    pub(crate) fn apply_to(self, record: &mut TaskRecord) {
        let progress = &mut record.progress;
        match self {
            Self::BeganWork {
                queued_at_ms,
                worker,
            } => {
                progress.timeline.begin_run(queued_at_ms);
                progress.worker = worker;
                progress.is_busy = true;
                progress.is_given_up = false;
                progress.has_lost_work = false;
            }
            Self::Entered(phase) => progress.timeline.enter(phase),
            Self::EndedWork => {
                progress.timeline.end_run();
                progress.is_busy = false;
            }
            Self::Recovered => {
                progress.timeline.cut_off();
                progress.is_busy = false;
            }
            #[cfg(feature = "cluster")]
            Self::GaveUp { has_lost_work } => {
                progress.is_given_up = true;
                progress.has_lost_work = has_lost_work;
            }
            Self::TookUp(commands) => {
                progress.taken_commands = commands;
                progress.failure = None;
            }
            Self::Redone => {
                reset(record);
                record.progress.cost_before_redo = Some(Cost {
                    tokens: record.usage.total_tokens(),
                    duration_ms: record.last_end.result.duration_ms.unwrap_or_default(),
                });
                let redos = record.commands.redos;
                record.progress.taken_commands = TakenCommands { redos, messages: 0 };
            }
            Self::PassedOver(hash) => progress.passed_over_by = Some(hash),
            Self::StartedOver(cause) => start_over(record, cause),
            Self::ClaimedBranch(branch) => progress.branch = branch,
            Self::Placed(change) => progress.change = Some(change),
            Self::TookIn(change) => {
                if change.is_empty() && progress.change.as_ref().is_some_and(|it| !it.is_empty()) {
                    progress.warnings.push(WORK_WAS_DROPPED.to_owned());
                }
                progress.change = Some(change);
                progress.first_counted_round = progress.rounds.len();
            }
            Self::OthersChanged(files) => progress.files_of_others.extend(files),
            Self::AgentChanged(files) => {
                for file in &files {
                    progress.files_of_others.remove(file);
                }
            }
            Self::BeganEditing => progress.has_edits = true,
            Self::ChangedFilteredFile => progress.may_be_encrypted = true,
            Self::LostSteeredPrompts => progress.resent_prompts = record.commands.sent_count(),
            Self::Committed {
                change,
                warnings,
                held_back,
                deleted_tests,
                lacks_fix,
            } => {
                progress.change = Some(change);
                progress.warnings.extend(warnings);
                progress.warnings.dedup();
                progress.has_edits = !held_back.is_empty();
                progress.held_back = held_back;
                progress.lacks_fix = lacks_fix;
                progress.deleted_tests = deleted_tests;
            }
            Self::Checked {
                round,
                begins_series,
            } => {
                if begins_series {
                    progress.first_counted_round = progress.rounds.len();
                }
                progress.rounds.push(round);
            }
            Self::WroteFeedback(feedback) => {
                if let Some(round) = progress.rounds.last_mut() {
                    round.feedback = Some(feedback);
                }
            }
            Self::Failed(failure) => progress.failure = Some(failure),
            Self::BeganRace(candidates) => progress.candidates = Some(candidates),
            Self::Won(position) => progress.winner = Some(position),
            Self::BeganRepair(order, change) => begin_repair(progress, *order, change),
            Self::OutdatedRepairs => {
                let ends = progress.repairs.iter_mut().filter_map(|it| it.end.as_mut());
                for end in ends.filter(|end| **end == RepairEnd::Repaired) {
                    *end = RepairEnd::Outdated;
                }
            }
            Self::EndedRepair(end) => {
                if let Some(repair) = progress.repairs.last_mut() {
                    repair.end = Some(end);
                }
            }
        }
    }
}

fn begin_repair(task: &mut Progress, order: RepairOrder, change: Change) {
    let progress = Progress {
        change: Some(change),
        files_of_others: task.files_of_others.clone(),
        worker: task.worker.clone(),
        ..Progress::default()
    };
    task.repairs.push(Repair {
        order,
        progress,
        end: None,
    });
}

/// Forgets all but what a task that begins from nothing still has.
fn reset(record: &mut TaskRecord) {
    let earlier = mem::take(&mut record.progress);
    record.progress = Progress {
        is_busy: earlier.is_busy,
        branch: earlier.branch,
        candidates: earlier.candidates,
        worker: earlier.worker,
        cost_before_redo: earlier.cost_before_redo,
        timeline: earlier.timeline,
        taken_commands: earlier.taken_commands,
        dropped_turns: record.turns.all().len(),
        ..Progress::default()
    };
}

fn start_over(record: &mut TaskRecord, cause: Restart) {
    if cause == Restart::LostCommit {
        reset(record);
    }
    let progress = &mut record.progress;
    for round in &mut progress.rounds {
        round.feedback = None;
    }
    progress.first_counted_round = progress.rounds.len();
    progress.resent_prompts = record.commands.sent_count();
    progress.failure = None;
    if cause != Restart::DeadConversation {
        progress.dropped_turns = record.turns.all().len();
    }
    match cause {
        Restart::DeadConversation | Restart::RefusedEdits => {}
        Restart::LostEdits => {
            progress.has_edits = false;
            progress.held_back.clear();
            progress.warnings.push(EDITS_WERE_LOST.to_owned());
        }
        Restart::LostCommit => progress.warnings.push(COMMIT_WAS_LOST.to_owned()),
    }
}
