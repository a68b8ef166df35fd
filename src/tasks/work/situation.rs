//! What one run knows of a task besides its record. None of it is stored.

use std::collections::BTreeMap;

use crate::edits::RefusedEdits;
use crate::journal::Failure;
use crate::tasks::git::BranchState;
use crate::tasks::store::TurnKey;

#[derive(Default)]
pub(super) struct Situation {
    /// A task that may not run is only looked up, and tidied up after.
    pub(super) may_run: bool,
    /// The user has asked to retry failed tasks.
    pub(super) retries_failed: bool,
    /// A failure of an earlier run does not stand: it is retried, it was not the task's own, or a new
    /// prompt has been sent.
    pub(super) takes_up_failure: bool,
    pub(super) is_ephemeral: bool,
    /// How many tokens the task, or this candidate, may use over all runs.
    pub(super) token_budget: Option<u64>,
    /// The branches of the tasks that it comes after.
    pub(super) after: Vec<String>,

    /// This run has marked the task as busy.
    pub(super) is_at_work: bool,
    pub(super) worktree: WorktreeState,
    /// An earlier release has made the worktree, so it can only be committed and removed.
    pub(super) is_worktree_outdated: bool,
    /// This run has made a commit, and has begun no turn since. Any edits that remain were held back.
    pub(super) has_committed: bool,
    /// It is `None` whenever someone could have moved the branch since this run last looked.
    pub(super) branch: Option<BranchState>,
    /// What the completed turns of the present conversation came to.
    pub(super) answers: BTreeMap<TurnKey, Answer>,
    /// A worker has completed a turn, and no other worker could go on from there yet.
    pub(super) has_unsaved_turn: bool,
    pub(super) has_judged_refusals: bool,
    /// How many gates the round in progress has passed.
    pub(super) passed_gates: usize,
    /// This run has ended a round.
    pub(super) has_checked: bool,
    /// How a step of this run has failed.
    pub(super) failure: Option<Failure>,
    /// That failure shows that the conversation can take no more turns.
    pub(super) is_conversation_dead: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum WorktreeState {
    /// The task works in the user's own files.
    #[default]
    NotUsed,
    Absent,
    /// Only a part of it is left.
    Broken,
    /// It is whole, but may hold what a check has left, or lack a commit of someone else's.
    Stale,
    /// It is as the agent needs it, or has left it.
    Ready,
    /// It has the commit and what the set-up made, and nothing else.
    Exact,
    /// It holds edits that could not be committed, so it must not be removed.
    Kept,
}

/// What counts of a completed turn.
#[derive(Default)]
pub(super) struct Answer {
    /// Why it does not fit the output schema.
    pub(super) misfit: Option<String>,
    /// The reason that the agent gives, if it gives up.
    pub(super) reason_to_give_up: Option<String>,
    pub(super) refused_edits: Option<RefusedEdits>,
    pub(super) is_from_this_run: bool,
}

impl Situation {
    pub(super) fn mark_worktree_stale(&mut self) {
        if matches!(self.worktree, WorktreeState::Ready | WorktreeState::Exact) {
            self.worktree = WorktreeState::Stale;
        }
    }

    /// This run has completed a turn, and not only read one from the journal.
    pub(super) fn has_completed_turn(&self) -> bool {
        self.answers.values().any(|answer| answer.is_from_this_run)
    }
}
