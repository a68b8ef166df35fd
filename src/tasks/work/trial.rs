//! Runs a check on a commit that is no task's, as it would run on a task's.

use super::candidate::Candidate;
use super::gates::Gate;
use super::gates::verdict::Verdict;
use super::job::{Job, Permission};
use super::steps::worktree::{close, prepare};
use crate::tasks::error::StepResult;
use crate::tasks::git::Change;
use crate::tasks::store::Fact;

/// The job's task has the check and the set-up. Its run must have no journal, as nothing of this is to be stored.
pub(crate) async fn check_commit(job: &Job, change: Change) -> StepResult<Verdict> {
    let mut candidate =
        Candidate::open(job, &job.task.name, Permission::Run, job.stop.clone()).await?;
    candidate.apply(Fact::Placed(change)).await?;
    // A killed run may have left a worktree that was set up in another way.
    close(&mut candidate).await;
    let verdict = judge(&mut candidate).await;
    close(&mut candidate).await;
    candidate.apply(Fact::EndedWork).await?;
    verdict
}

async fn judge(candidate: &mut Candidate<'_>) -> StepResult<Verdict> {
    // The first takes a worktree, and the second leaves in it only what a check may see.
    prepare(candidate, false).await?;
    prepare(candidate, false).await?;
    candidate.worktree_and_change()?.0.check_directory()?;
    if candidate.job.task.keys.setup.is_some()
        && let Some(verdict) = Gate::Setup.judge(candidate).await?
    {
        return Ok(verdict);
    }
    Ok(Gate::Check.judge(candidate).await?.unwrap_or_default())
}
