//! The steps that hold a task's record and its branch together, between its commits.

use crate::tasks::error::StepResult;
use crate::tasks::git::{Branch, BranchState, Change, merge, merge_sources};
use crate::tasks::store::{Fact, Phase};
use crate::tasks::work::branch_tip::{MAX_MOVES, files_of_others, keeps_moving, move_free_branch};
use crate::tasks::work::candidate::Candidate;

pub(in crate::tasks::work) async fn follow_branch(candidate: &mut Candidate<'_>) -> StepResult {
    let (repository, stored) = (&candidate.site()?.repository, candidate.change()?);
    let Some(branch) = candidate.branch_name() else {
        candidate.situation.branch = Some(BranchState::InPlace);
        return Ok(());
    };
    let change = Change {
        // The repository may have moved.
        git_dir: repository.git_dir_as_text(),
        after: Some(
            stored
                .after
                .clone()
                .unwrap_or(candidate.situation.after.clone()),
        ),
        ..stored.clone()
    };
    match Branch::new(repository, &branch).state(&change).await? {
        BranchState::Moved(change) => {
            let files = files_of_others(repository, &stored.commit, &change).await;
            candidate.apply(Fact::OthersChanged(files)).await?;
            take_in(candidate, change).await
        }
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
    candidate.situation.mark_worktree_stale();
    candidate.apply(Fact::TookIn(change)).await?;
    candidate.notes.moves_of_branch += 1;
    if candidate.notes.moves_of_branch > MAX_MOVES {
        return Err(keeps_moving().into());
    }
    Ok(())
}

/// The worktree is closed by now, so the next one has the merged files.
pub(in crate::tasks::work) async fn merge_earlier_tasks(
    candidate: &mut Candidate<'_>,
) -> StepResult {
    candidate.enter(Phase::Preparing).await?;
    let (repository, earlier) = (&candidate.site()?.repository, candidate.change()?);
    let sources = candidate.job.sources.iter();
    let sources: Vec<_> = sources
        .filter(|it| !earlier.has_work_of(&it.branch))
        .collect();
    let start = merge_sources(repository, Some(earlier.start.clone()), &sources).await?;

    let message = "Merge the tasks that this one comes after";
    let commit = merge(repository, earlier.commit.clone(), start.clone(), message).await?;
    let commit = commit.map_err(|conflict| {
        conflict.to_error(format_args!(
            "merge the task that was added to `after` into its branch yourself, or redo it: the two conflict"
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

    if let Some(name) = candidate.branch_name() {
        let exists = candidate.situation.branch == Some(BranchState::InPlace);
        let tip = exists.then_some(&earlier.commit);
        move_free_branch(
            &mut candidate.store,
            &Branch::new(repository, &name),
            tip,
            &change.commit,
        )
        .await?;
    }
    take_in(candidate, change).await
}
