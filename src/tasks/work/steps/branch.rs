//! The steps that hold a task's record and its branch together, between its commits.

use crate::ErrorKind;
use crate::tasks::error::StepResult;
use crate::tasks::git::{Branch, BranchState, Change, merge, merge_sources};
use crate::tasks::store::{Fact, Phase};
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::claim::place_branch;
use crate::tasks::work::situation::WorktreeState;

/// A check that commits would otherwise be run for ever.
const MAX_MOVES: u32 = 5;

pub(in crate::tasks::work) async fn follow_branch(candidate: &mut Candidate<'_>) -> StepResult {
    let (worktree, stored) = candidate.worktree_and_change()?;
    let Some(branch) = worktree.branch_name() else {
        candidate.situation.branch = Some(BranchState::InPlace);
        return Ok(());
    };
    let change = Change {
        // The repository may have moved.
        git_dir: worktree.repository.git_dir_as_text(),
        after: Some(
            stored
                .after
                .clone()
                .unwrap_or(candidate.situation.after.clone()),
        ),
        ..stored.clone()
    };
    match Branch::new(&worktree.repository, branch)
        .state(&change)
        .await?
    {
        BranchState::Moved(change) => take_in(candidate, change).await,
        state => {
            candidate.situation.branch = Some(state);
            if change == stored {
                return Ok(());
            }
            candidate.apply(Fact::Placed(change)).await
        }
    }
}

async fn take_in(candidate: &mut Candidate<'_>, change: Change) -> StepResult {
    candidate.situation.branch = Some(BranchState::InPlace);
    if candidate.situation.worktree == WorktreeState::Ready {
        candidate.situation.worktree = WorktreeState::Stale;
    }
    candidate.apply(Fact::TookIn(change)).await?;
    candidate.history.moves_of_branch += 1;
    if candidate.history.moves_of_branch > MAX_MOVES {
        let message = "the branch has moved during each run of its check, so no tip has passed: a check must not commit";
        return Err(crate::Error::new(ErrorKind::Git, message).into());
    }
    Ok(())
}

/// The worktree is closed by now, so the next one has the merged files.
pub(in crate::tasks::work) async fn merge_earlier_tasks(
    candidate: &mut Candidate<'_>,
) -> StepResult {
    candidate.enter(Phase::Preparing).await?;
    let (worktree, earlier) = candidate.worktree_and_change()?;
    let repository = &worktree.repository;
    let sources = candidate.job.sources.iter();
    let sources: Vec<_> = sources
        .filter(|it| !earlier.has_work_of(&it.branch))
        .collect();
    let start = merge_sources(repository, Some(earlier.start.clone()), &sources).await?;

    let message = "Merge the tasks that this one comes after";
    let commit = merge(repository, earlier.commit.clone(), start.clone(), message).await?;
    let commit = commit.map_err(|conflict| {
        conflict.to_error(format_args!(
            "its work conflicts with a task that has been added to `after`, so it has to be redone"
        ))
    })?;
    let mut change = Change {
        files: repository.files_changed(&start, &commit).await?,
        start,
        commit,
        ..earlier.clone()
    };
    let branches = sources.iter().map(|source| source.branch.clone());
    change.after.get_or_insert_default().extend(branches);
    if change.commit == earlier.commit {
        return candidate.apply(Fact::Placed(change)).await;
    }

    if let Some(name) = worktree.branch_name() {
        let exists = candidate.situation.branch == Some(BranchState::InPlace);
        let tip = exists.then_some(&earlier.commit);
        place_branch(
            &mut candidate.store,
            &Branch::new(repository, name),
            tip,
            &change.commit,
        )
        .await?;
    }
    take_in(candidate, change).await
}
