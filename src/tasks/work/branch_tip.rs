//! Sets the tip of a task's branch while no worktree of the task is on it. After a turn, the tip is set
//! by [`steps::commit`](super::steps::commit).

use std::collections::BTreeSet;

use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::{Branch, Change, ObjectId, Repository, git_error};
use crate::tasks::store::{Fact, TaskStore};

/// How often one run takes in a task's moved branch. A check that commits would else run for ever.
pub(super) const MAX_MOVES: u32 = 5;

pub(super) fn keeps_moving() -> crate::Error {
    git_error(
        "the branch has moved during each run of its check, so no tip has passed: leave it alone meanwhile, and note that a check must not commit",
    )
}

/// Which of a moved branch's files are not as the task's own commit has them. If Git has pruned that,
/// they all may be someone else's.
pub(super) async fn files_of_others(
    repository: &Repository,
    own: &ObjectId,
    moved: &Change,
) -> Vec<String> {
    let differing = repository.files_changed(own, &moved.commit).await;
    let differing = differing.ok().map(BTreeSet::from_iter);
    let is_others = |file: &&String| differing.as_ref().is_none_or(|all| all.contains(*file));
    moved.files.iter().filter(is_others).cloned().collect()
}

/// Has the branch point at that commit, provided that it is still at `tip` and is not checked out.
///
/// The branch is stored as the task's before it is made, so that no crash can leave one that a later
/// run would take for a stranger's.
pub(crate) async fn move_free_branch(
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

/// As [`move_free_branch`], for a task that is new or is being redone. What its branch has is kept under
/// another ref.
pub(crate) async fn set_back_branch(
    store: &mut TaskStore,
    branch: &Branch<'_>,
    commit: &ObjectId,
) -> StepResult {
    let tip = own_tip(store, branch).await?;
    if let Some(tip) = &tip {
        branch.keep_replaced(tip, commit).await?;
    }
    move_free_branch(store, branch, tip.as_ref(), commit).await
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
    match try_to_advance(store, repository, &branch, known, commit).await {
        // Such a lock is one that a killed run has left.
        Err(StepError::Task(_)) if branch.has_stale_lock() => {
            branch.unlock();
            try_to_advance(store, repository, &branch, known, commit).await
        }
        outcome => outcome,
    }
}

async fn try_to_advance(
    store: &mut TaskStore,
    repository: &Repository,
    branch: &Branch<'_>,
    known: Option<&ObjectId>,
    commit: &ObjectId,
) -> StepResult {
    let record = store.record();
    let Some(tip) = own_tip(store, branch).await? else {
        return move_free_branch(store, branch, None, commit).await;
    };
    match known {
        _ if tip == *commit => return Ok(()),
        None if record.commands.redos > 0 => return set_back_branch(store, branch, commit).await,
        // The user has merged the commit, or has added to it before a killed run could store the move.
        _ if known != Some(&tip) && repository.is_ancestor(commit, &tip).await? => return Ok(()),
        _ => {}
    }
    if known != Some(&tip) && !repository.is_ancestor(&tip, commit).await? {
        let name = branch.name();
        let message = format!(
            "someone else has changed the branch {name:?}: merge {commit} into it, or rename it, and run again"
        );
        return Err(git_error(message).into());
    }
    move_free_branch(store, branch, Some(&tip), commit).await
}

/// `None` also if the task has not made the branch.
async fn own_tip(store: &TaskStore, branch: &Branch<'_>) -> crate::Result<Option<ObjectId>> {
    match store.record().progress.branch {
        Some(_) => branch.tip().await,
        None => Ok(None),
    }
}
