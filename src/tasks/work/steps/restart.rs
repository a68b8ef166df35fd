//! The steps by which a task goes on after a crash or a failure, or begins again.

use super::commit::unknown_to_git;
use super::worktree::close;
use crate::tasks::error::StepResult;
use crate::tasks::git::Branch;
use crate::tasks::store::{Ending, Fact, Phase, Restart, TaskResult};
use crate::tasks::work::candidate::{Candidate, Notes};
use crate::tasks::work::situation::WorktreeState;
use crate::tasks::workspace::Worktree;

pub(in crate::tasks::work) async fn recover(candidate: &mut Candidate<'_>) -> StepResult {
    if let Some(branch) = own_branch(candidate) {
        branch.unlock();
    }
    if let Ok((worktree, change)) = candidate.worktree_and_change()
        && candidate.situation.worktree == WorktreeState::Stale
        && worktree.has_been_emptied(&change.commit).await?
    {
        // To commit what is left would delete the whole project on the branch.
        remove_worktree(candidate).await?;
    }
    // How the task ended before the killed run took it up is no longer true.
    let last_end = &candidate.record().last_end;
    let (mut result, is_left) = (last_end.result.clone(), last_end.is_left_for_next_run);
    Ending::Unfinished.write_to(&mut result);
    candidate.store.store_end(&result, is_left).await?;
    candidate.apply(Fact::Recovered).await
}

pub(in crate::tasks::work) async fn take_up(candidate: &mut Candidate<'_>) -> StepResult {
    let situation = &mut candidate.situation;
    situation.takes_up_failure = true;
    if situation.worktree == WorktreeState::Kept {
        situation.worktree = WorktreeState::Stale;
    }
    let commands = candidate.record().commands.all();
    candidate.apply(Fact::TookUp(commands)).await
}

/// The branch is set back later, when the worktree is prepared.
pub(in crate::tasks::work) async fn redo(candidate: &mut Candidate<'_>) -> StepResult {
    candidate.enter(Phase::Preparing).await?;
    check_git_knows_edits(candidate)?;
    if candidate.worktree.is_some() {
        close(candidate).await;
    }
    if let Some(branch) = own_branch(candidate) {
        branch.check_can_be_set_back().await?;
    }
    leave_conversation(candidate, Fact::Redone).await
}

pub(in crate::tasks::work) async fn start_over(
    candidate: &mut Candidate<'_>,
    cause: Restart,
) -> StepResult {
    check_git_knows_edits(candidate)?;
    if cause == Restart::LostCommit {
        remove_worktree(candidate).await?;
    }
    leave_conversation(candidate, Fact::StartedOver(cause)).await
}

/// A worktree that Git has forgotten may hold edits, and only the user can tell whether they matter.
fn check_git_knows_edits(candidate: &Candidate<'_>) -> crate::Result<()> {
    let is_forgotten = |it: &&Worktree| !it.is_whole() && it.path().exists();
    match candidate.worktree.as_ref().filter(is_forgotten) {
        Some(worktree) if candidate.record().progress.has_edits => Err(unknown_to_git(worktree)),
        _ => Ok(()),
    }
}

async fn remove_worktree(candidate: &mut Candidate<'_>) -> StepResult {
    if let Some(worktree) = &candidate.worktree {
        worktree.remove().await?;
        candidate.worktree = None;
        candidate.situation.worktree = WorktreeState::Absent;
        candidate.situation.is_worktree_outdated = false;
    }
    Ok(())
}

async fn leave_conversation(candidate: &mut Candidate<'_>, fact: Fact) -> StepResult {
    candidate.result = TaskResult::pending(&candidate.result.name);
    candidate.notes = Notes::default();
    let situation = &mut candidate.situation;
    situation.answers.clear();
    situation.branch = None;
    situation.failure = None;
    situation.is_conversation_dead = false;
    situation.has_judged_refusals = false;
    candidate.apply(fact).await
}

/// The task's branch, once the task has claimed it.
fn own_branch<'a>(candidate: &'a Candidate<'_>) -> Option<Branch<'a>> {
    let repository = &candidate.job.site.as_ref()?.repository;
    Some(Branch::new(
        repository,
        candidate.record().progress.branch.as_ref()?,
    ))
}
