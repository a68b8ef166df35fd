//! What a branch has to offer at this moment. It is read when its turn comes, so that a review or a run that has come
//! in the meantime counts. It blocks.

use std::collections::HashMap;
use std::path::Path;

use super::outcome::{Halt, PublishOutcome};
use crate::tasks::error::{Error, Result};
use crate::tasks::git::{BranchReader, BranchState, Change, ObjectId};
use crate::tasks::store::{
    Decision, PullRequestState, Review, StateReader, StoredTask, TaskResult, TaskStatus,
};

/// A task with a branch.
pub(super) struct Proposal {
    pub(super) task: StoredTask,
    pub(super) result: TaskResult,
    /// Its work as the branch has it now.
    pub(super) change: Change,
}

impl Proposal {
    pub(super) fn read(folder: &Path, name: &str) -> Result<Self> {
        Self::read_from(
            &StateReader::open(folder)?,
            name,
            &mut BranchReader::for_one(),
        )
    }

    fn read_from(state: &StateReader, name: &str, branches: &mut BranchReader) -> Result<Self> {
        let task = state.task(state.record(name)?, branches)?;
        let no_branch = || Error::Refused(format!("the task {name:?} no longer has a branch"));
        Ok(Self {
            result: state.result_of(&task)?,
            change: task.present_change().cloned().ok_or_else(no_branch)?,
            task,
        })
    }

    /// The tasks that have landed as these commits, in the same order. A commit that is no task's has `None`.
    pub(super) fn read_landed(folder: &Path, commits: &[ObjectId]) -> Result<Vec<Option<Self>>> {
        let state = StateReader::open(folder)?;
        let mut branches = BranchReader::for_count(commits.len());
        let mut names = HashMap::<_, Vec<_>>::new();
        for (name, decision) in state.landing_entries::<Decision>(None)? {
            names.entry(decision.landed).or_default().push(name);
        }
        let mut read = |commit: &ObjectId| {
            // A task that has changed nothing counts as landed with the commit before it.
            for name in names.get(&Some(commit.clone())).into_iter().flatten() {
                let proposal = Self::read_from(&state, name, &mut branches)?;
                if !proposal.change.files.is_empty() {
                    return Ok(Some(proposal));
                }
            }
            Ok(None)
        };
        commits.iter().map(&mut read).collect()
    }

    /// Why it is not published as it is, if it is not.
    pub(super) fn objection(&self) -> Option<Halt> {
        let skipped = |reason| Some(PublishOutcome::Skipped.because(reason));
        match &self.task.branch {
            BranchState::Gone | BranchState::Cleaned | BranchState::Lost => {
                skipped("its branch has been removed")
            }
            BranchState::Unknown(cause) => Some(PublishOutcome::Failed.because(cause)),
            _ if self.change.files.is_empty() && self.result.status == TaskStatus::Completed => {
                skipped("it has changed nothing")
            }
            _ => objection_to(&self.result),
        }
    }

    /// Why nobody but its run may move its branch now, if that is so.
    pub(super) fn why_not_movable(&self) -> Option<&'static str> {
        let record = &self.task.record;
        let has_unfinished_work = self
            .task
            .threads()
            .iter()
            .any(|it| it.progress.is_busy || it.progress.has_edits);
        if has_unfinished_work
            || record.assignment.is_open
            || self.result.status == TaskStatus::Running
        {
            Some("the task has work that is not on its branch yet")
        } else if !self.is_wanted() {
            // A rejection would lapse with the commit that it is for.
            Some("the task is rejected, cancelled or no longer listed")
        } else if record.is_to_be_redone() {
            Some("the task is to be redone")
        } else if !matches!(
            self.task.branch,
            BranchState::InPlace | BranchState::Moved(_)
        ) {
            Some("its branch has been removed")
        } else {
            self.change
                .files
                .is_empty()
                .then_some("the task has changed nothing")
        }
    }

    /// It is asked only of a task that has no pull request of its own.
    pub(super) fn is_published_with_landing(&self) -> bool {
        use PullRequestState::{Merged, Open};
        self.result.landed.is_some()
            && matches!(self.result.pull_request_state, Some(Open | Merged))
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.result.review == Some(Review::Accepted)
    }

    pub(super) fn is_rejected(&self) -> bool {
        self.result.review == Some(Review::Rejected)
    }

    /// A prompt or a new commit would bring back a task that the user has given up.
    pub(super) fn is_wanted(&self) -> bool {
        !self.is_rejected()
            && self.result.status != TaskStatus::Cancelled
            && !self.result.has_left_list
    }
}

fn objection_to(result: &TaskResult) -> Option<Halt> {
    use PublishOutcome::{Skipped, Waiting};
    match result.status {
        _ if result.review == Some(Review::Rejected) => Some(Skipped.because("it is rejected")),
        _ if result.has_left_list => Some(Skipped.because("it is no longer in the list")),
        TaskStatus::Completed => None,
        TaskStatus::Running => Some(Waiting.because("it is running")),
        status @ (TaskStatus::Pending | TaskStatus::Interrupted | TaskStatus::OverBudget) => {
            Some(Waiting.because(format!("it is {status}: resume the run, and publish again")))
        }
        status => Some(Skipped.because(format!("its status is {status}"))),
    }
}
