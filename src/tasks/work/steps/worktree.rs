//! The steps that make a worktree ready, and that remove it.

use std::time::Duration;

use crate::tasks::error::StepResult;
use crate::tasks::git::{Branch, BranchState, Change, merge_sources};
use crate::tasks::host::{Client, stopped};
use crate::tasks::store::{Fact, Phase};
use crate::tasks::work::branch_tip::set_back_branch;
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::job::STEP_TARGET;
use crate::tasks::work::situation::WorktreeState;
use crate::tasks::workspace::Worktree;
use crate::{Error, ErrorKind};

/// Afterwards it holds the agent's work and what the set-up made, and no litter of a check's.
pub(in crate::tasks::work) async fn prepare(
    candidate: &mut Candidate<'_>,
    is_for_turn: bool,
) -> StepResult {
    if is_for_turn {
        // The turn would be refused too, but only after a set-up that was all in vain.
        Client(&candidate.job.run.store.codex).check_takes_turns(&candidate.options)?;
    }
    if candidate.stop.scripts.is_cancelled() {
        return Err(stopped().into());
    }
    candidate.enter(Phase::Preparing).await?;
    match candidate.situation.worktree {
        WorktreeState::Absent | WorktreeState::Broken => create(candidate).await?,
        _ if candidate.record().progress.has_edits => {}
        _ => {
            let (worktree, change) = candidate.worktree_and_change()?;
            worktree.clear_after_check(&change.commit).await?;
        }
    }
    candidate.situation.worktree = WorktreeState::Ready;
    Ok(())
}

async fn create(candidate: &mut Candidate<'_>) -> StepResult {
    let job = candidate.job;
    let Some(worktree) = candidate.worktree.clone() else {
        return Ok(());
    };
    // A leftover that is still on the branch would count as a checkout of it.
    worktree.remove().await?;
    let change = choose_commit(candidate, &worktree).await?;
    candidate.situation.worktree = WorktreeState::Broken;
    let Some(setup) = &job.task.keys.setup else {
        worktree.create(&change.commit).await?;
        return Ok(worktree.finish(&change).await?);
    };

    worktree.create(&change.base).await?;
    worktree.check_directory()?;
    let _slot = candidate.begin_script(Phase::Preparing).await?;
    let timeout = job.task.own_timeout().or(job.run.options.turn.timeout);
    let script = candidate.script(setup, timeout.unwrap_or(Duration::MAX));
    tracing::info!(target: STEP_TARGET, "{}: setting up", candidate.result.name);
    let end = job.run.scripts.run_setup(script).await?;
    if let Some(failure) = end.failure_in_words() {
        return Err(Error::new(ErrorKind::SetupFailed, format!("the set-up {failure}")).into());
    }
    // A set-up takes long enough for someone to move the branch.
    candidate.situation.branch = None;
    Ok(worktree.finish_after_setup(&change).await?)
}

/// Decides from which commit the worktree goes on, and sees to it that the branch is there.
async fn choose_commit(candidate: &mut Candidate<'_>, worktree: &Worktree) -> StepResult<Change> {
    let repository = &worktree.repository;
    let branch = worktree
        .branch_name()
        .map(|name| Branch::new(repository, name));
    let earlier_state = candidate.situation.branch.replace(BranchState::InPlace);
    if let Some(change) = candidate.record().progress.change.clone() {
        match (&branch, earlier_state) {
            (Some(branch), Some(BranchState::Gone)) => {
                let on_remote = branch.tip_on_remote(&change.commit).await?;
                branch
                    .move_tip(None, on_remote.as_ref().unwrap_or(&change.commit))
                    .await?;
                candidate.situation.branch = None;
            }
            (Some(branch), _) => branch.check_is_free().await?,
            (None, _) => {}
        }
        return Ok(change);
    }

    let start = merge_sources(repository, None, &Vec::from_iter(&candidate.job.sources)).await?;
    if let Some(branch) = &branch {
        set_back_branch(&mut candidate.store, branch, &start).await?;
    }
    let change = Change {
        git_dir: repository.git_dir_as_text(),
        base: repository.base.clone(),
        commit: start.clone(),
        start,
        files: Vec::new(),
        after: Some(candidate.situation.after.clone()),
        is_merged: false,
    };
    candidate.apply(Fact::Placed(change.clone())).await?;
    Ok(change)
}

pub(in crate::tasks::work) async fn close(candidate: &mut Candidate<'_>) {
    candidate.situation.worktree = WorktreeState::Absent;
    if let Some(worktree) = &candidate.worktree
        && let Err(cause) = worktree.remove().await
    {
        candidate.result.warn(cause.to_string());
    }
}
