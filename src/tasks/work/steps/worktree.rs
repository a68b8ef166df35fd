//! The steps that take a worktree and reset it, and that give it back.

use sha2::{Digest, Sha256};

use crate::tasks::error::StepResult;
use crate::tasks::git::{Branch, BranchState, Change, ObjectId, Repository, merge_sources};
use crate::tasks::host::{Client, stopped};
use crate::tasks::store::{Fact, Phase};
use crate::tasks::work::branch_tip::set_back_branch;
use crate::tasks::work::candidate::Candidate;
use crate::tasks::work::job::{Job, STEP_TARGET, time_limit_of_setup};
use crate::tasks::work::situation::WorktreeState;
use crate::tasks::workspace::{Site, Worktree};
use crate::{Error, ErrorKind};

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
    if matches!(
        candidate.situation.worktree,
        WorktreeState::Absent | WorktreeState::Broken
    ) {
        take_worktree(candidate).await?;
        candidate.situation.worktree = WorktreeState::Ready;
        return Ok(());
    }

    let (worktree, change) = candidate.worktree_and_change()?;
    // A reset would drop the edits of a turn that was cut off, and those that were held back.
    let has_edits = candidate.record().progress.has_edits;
    if !has_edits {
        // If the reset fails, the worktree is fit for no other task.
        candidate.situation.worktree = WorktreeState::Broken;
    }
    candidate.situation.worktree = match (is_for_turn, has_edits) {
        (true, true) => WorktreeState::Ready,
        (true, false) => worktree
            .reset_for_turn(&change)
            .await
            .map(|()| WorktreeState::Ready)?,
        (false, _) => worktree
            .reset_for_check(&change)
            .await
            .map(|()| WorktreeState::Exact)?,
    };
    Ok(())
}

async fn take_worktree(candidate: &mut Candidate<'_>) -> StepResult {
    let (job, site) = (candidate.job, candidate.site()?);
    // A leftover that is still on the branch would count as a checkout of it.
    if let Some(leftover) = candidate.worktree.take() {
        leftover.remove().await?;
    }
    let change = choose_commit(candidate, &site.repository).await?;
    let name = candidate.result.name.clone();
    let key = key_of_worktree(job, site, &change.base);
    let (worktree, is_warm) = Worktree::take(site, &name, &job.task, key).await?;
    candidate.move_into(worktree.clone());
    candidate.situation.worktree = WorktreeState::Broken;
    if !is_warm {
        let unsealed = worktree.create(&change.base).await?;
        if let Some(setup) = &job.task.keys.setup {
            worktree.check_directory()?;
            set_up(candidate, setup).await?;
        }
        worktree
            .seal(unsealed, job.task.keys.setup.is_some())
            .await?;
    }
    Ok(worktree.reset_for_new_owner(&name, &change).await?)
}

/// Tasks can take turns at a worktree if its set-up would have done the same for each.
fn key_of_worktree(job: &Job, site: &Site, base: &ObjectId) -> String {
    let (keys, options) = (&job.task.keys, &job.run.options);
    let thread = options.thread_options_for(&job.task);
    let variables = [&options.codex.overrides, &thread.overrides].map(|it| (&it.env, &it.pass_env));
    let setup = keys
        .setup
        .as_ref()
        .map(|setup| (setup, &site.subfolder, variables));
    let caches = keys
        .cache
        .as_ref()
        .map(|caches| (caches, &site.subfolder, variables));
    // The folder's name has the run's id, so that the hash does not give a short secret away.
    let all = format!(
        "{:?}",
        (site.pool.path(), &site.origin, base, setup, caches)
    );
    format!("{:x}", Sha256::digest(all))
}

/// No agent has been in the worktree, so the set-up needs no sandbox.
async fn set_up(candidate: &mut Candidate<'_>, setup: &str) -> StepResult {
    let job = candidate.job;
    let _permit = candidate.begin_script(Phase::Preparing).await?;
    let script = candidate.script(setup, time_limit_of_setup(job));
    tracing::info!(target: STEP_TARGET, "{}: setting up", candidate.result.name);
    let end = job.run.scripts.run_setup(script).await?;
    if let Some(failure) = end.failure_in_words() {
        return Err(Error::new(ErrorKind::SetupFailed, format!("the set-up {failure}")).into());
    }
    // A set-up takes long enough for someone to move the branch.
    candidate.situation.branch = None;
    Ok(())
}

/// Decides from which commit the worktree goes on, and sees to it that the branch is there.
async fn choose_commit(
    candidate: &mut Candidate<'_>,
    repository: &Repository,
) -> StepResult<Change> {
    let name = candidate.branch_name();
    let branch = name.as_ref().map(|name| Branch::new(repository, name));
    let earlier_state = candidate.situation.branch.replace(BranchState::InPlace);
    if let Some(change) = candidate.record().progress.change.clone() {
        match (&branch, earlier_state) {
            (Some(branch), Some(BranchState::Cleaned)) => {
                branch.bring_back(&change.commit).await?;
                candidate.situation.branch = None;
            }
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
    let state = std::mem::replace(&mut candidate.situation.worktree, WorktreeState::Absent);
    candidate.situation.is_worktree_outdated = false;
    let Some(worktree) = candidate.worktree.take() else {
        return;
    };
    let closed = match &candidate.record().progress.change {
        Some(change) if state != WorktreeState::Broken => worktree.give_back(&change.base).await,
        _ => worktree.remove().await,
    };
    if let Err(cause) = closed {
        candidate.result.warn(cause.to_string());
    }
}
