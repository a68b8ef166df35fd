//! Runs a check on files that are no task's work, as it would run on a task's. Nothing of this is stored.

use std::sync::Arc;

use super::candidate::Candidate;
use super::gates::Gate;
use super::gates::verdict::Verdict;
use super::job::{Job, Permission, RunShared};
use super::steps::worktree::{close, prepare};
use crate::ErrorKind;
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::Change;
use crate::tasks::store::{Fact, Store};

#[derive(Default)]
pub(crate) struct TrialEnd {
    /// Such as "failed with exit code 1". `None` if the commit has passed.
    pub(crate) problem: Option<String>,
    /// The check has not come to its end, so the problem is no verdict on the commit.
    pub(crate) is_lapse: bool,
    pub(crate) exit_code: Option<i32>,
    pub(crate) output: String,
    pub(crate) warning: Option<String>,
}

/// The job's task has the check and the set-up. An error is one that any commit would meet.
pub(crate) async fn check_commit(job: &Job, change: Change) -> StepResult<TrialEnd> {
    let job = &without_journal(job);
    let mut candidate =
        Candidate::open(job, &job.task.name, Permission::Run, job.stop.clone()).await?;
    candidate.apply(Fact::Placed(change)).await?;
    // A killed run may have left a worktree that was set up in another way.
    close(&mut candidate).await;
    let end = judge(&mut candidate).await;
    close(&mut candidate).await;
    candidate.apply(Fact::EndedWork).await?;
    end
}

/// As [`check_commit`], for a task that works in the user's own files.
pub(super) async fn check_in_place(job: &Job) -> StepResult<TrialEnd> {
    let job = &without_journal(job);
    let mut candidate =
        Candidate::open(job, &job.task.name, Permission::Run, job.stop.clone()).await?;
    let verdict = Gate::Check.judge(&mut candidate).await;
    candidate.apply(Fact::EndedWork).await?;
    Ok(end_of(verdict?.unwrap_or_default()))
}

/// A record of the check's task would pass for that of a listed one.
fn without_journal(job: &Job) -> Job {
    let run = RunShared {
        store: Store {
            journal: None,
            ..job.run.store.clone()
        },
        ..RunShared::clone(&job.run)
    };
    Job {
        run: Arc::new(run),
        ..job.clone()
    }
}

async fn judge(candidate: &mut Candidate<'_>) -> StepResult<TrialEnd> {
    // The first takes a worktree, and the second leaves in it only what a check may see.
    let is_for_turn = false;
    prepare(candidate, is_for_turn).await?;
    prepare(candidate, is_for_turn).await?;
    if let Err(cause) = candidate.worktree_and_change()?.0.check_directory() {
        return Ok(could_not_run(&cause));
    }
    if candidate.job.task.keys.setup.is_some() {
        match Gate::Setup.judge(candidate).await {
            Ok(None) => {}
            Ok(Some(verdict)) => return Ok(end_of(verdict)),
            Err(StepError::Task(cause)) if cause.kind() == ErrorKind::SetupFailed => {
                return Ok(could_not_run(&cause));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(end_of(
        Gate::Check.judge(candidate).await?.unwrap_or_default(),
    ))
}

fn could_not_run(cause: &crate::Error) -> TrialEnd {
    TrialEnd {
        problem: Some(format!("could not run: {cause}")),
        is_lapse: true,
        ..TrialEnd::default()
    }
}

fn end_of(Verdict { end, warning, .. }: Verdict) -> TrialEnd {
    let advice = "the key check-timeout gives it longer";
    TrialEnd {
        warning: warning.or_else(|| end.has_timed_out.then(|| advice.to_owned())),
        is_lapse: end.was_killed || end.has_timed_out,
        exit_code: end.exit_code,
        problem: end.problem,
        output: end.output,
    }
}
