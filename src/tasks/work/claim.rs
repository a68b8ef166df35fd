//! Makes or moves a task's branch while no worktree of the task is on it.

use crate::tasks::error::StepResult;
use crate::tasks::git::{Branch, ObjectId, Repository, git_error};
use crate::tasks::store::{Fact, TaskStore};

/// Has the branch point at that commit, provided that it is still at `tip` and is not checked out.
///
/// The branch is stored as the task's before it is made, so that no crash can leave one that a later
/// run would take for a stranger's.
pub(crate) async fn place_branch(
    store: &mut TaskStore,
    branch: &Branch<'_>,
    tip: Option<&ObjectId>,
    commit: &ObjectId,
) -> StepResult {
    let is_own = store.record().progress.branch.is_some();
    if !is_own {
        store
            .apply(Fact::ClaimedBranch(Some(branch.name().to_owned())))
            .await?;
    }
    if tip.is_some() {
        branch.check_is_free().await?;
    }
    let moved = branch.move_tip(tip, commit).await;
    // Someone else may have made a branch of that name since the run began.
    if moved.is_err() && !is_own {
        store.apply(Fact::ClaimedBranch(None)).await?;
    }
    Ok(moved?)
}

/// As [`place_branch`], for a task that is new or is being redone. What its branch has is kept under
/// another ref.
pub(crate) async fn start_branch(
    store: &mut TaskStore,
    branch: &Branch<'_>,
    commit: &ObjectId,
) -> StepResult {
    let mut tip = None;
    if store.record().progress.branch.is_some() {
        tip = branch.tip().await?;
    }
    if let Some(tip) = &tip {
        branch.keep_replaced(tip, commit).await?;
    }
    place_branch(store, branch, tip.as_ref(), commit).await
}

/// Moves a branch on to work that was done elsewhere: by a candidate, or on a worker. `known` is where
/// the task had left it. It fails if that would drop a commit of someone else's.
pub(crate) async fn advance_branch(
    store: &mut TaskStore,
    repository: &Repository,
    name: &str,
    known: Option<&ObjectId>,
    commit: &ObjectId,
) -> StepResult {
    let branch = Branch::new(repository, name);
    if store.record().progress.branch.is_some() {
        branch.unlock();
    }
    let tip = branch.tip().await?;
    if tip.as_ref() == Some(commit) && store.record().progress.branch.is_some() {
        return Ok(());
    }
    let Some(known) = known else {
        return start_branch(store, &branch, commit).await;
    };
    if let Some(tip) = &tip
        && tip != known
        && !repository.is_ancestor(tip, commit).await?
    {
        let message = format!(
            "someone else has changed the branch {name:?}: rename it, to make way for {commit}"
        );
        return Err(git_error(message).into());
    }
    place_branch(store, &branch, tip.as_ref(), commit).await
}
