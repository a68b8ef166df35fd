//! Runs a task's fix, such as a formatter, before a commit.

use crate::ErrorKind;
use crate::secrets::shorten;
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::Change;
use crate::tasks::host::stopped;
use crate::tasks::store::{Fact, Phase};
use crate::tasks::work::candidate::Candidate;
use crate::tasks::workspace::Worktree;

const WARNING_CHARS: usize = 500;

pub(super) enum FixEnd {
    /// It has run, or there was nothing to fix.
    Done,
    /// This is a warning on that. The check is left to judge the files.
    Failed(String),
    /// The task is being stopped, so the fix has yet to run.
    PutOff,
}

/// The step for a fix that was put off. It has the next step commit again, and so run the fix.
pub(in crate::tasks::work) async fn fix(candidate: &mut Candidate<'_>) -> StepResult {
    if candidate.stop.scripts.is_cancelled() {
        return Err(stopped().into());
    }
    candidate.situation.has_committed = false;
    candidate.apply(Fact::BeganEditing).await
}

pub(super) async fn run_fix(
    candidate: &mut Candidate<'_>,
    worktree: &Worktree,
    change: &Change,
) -> StepResult<FixEnd> {
    let (job, situation) = (candidate.job, &candidate.situation);
    let Some(fix) = &job.task.keys.fix else {
        return Ok(FixEnd::Done);
    };
    // The commit that follows reports what is wrong with the worktree.
    let has_work =
        candidate.record().progress.lacks_fix || worktree.has_work(change).await.unwrap_or(false);
    if !has_work || worktree.check_directory().is_err() {
        return Ok(FixEnd::Done);
    }
    if !situation.is_at_work || situation.failure.is_some() || situation.is_worktree_outdated {
        return Ok(FixEnd::PutOff);
    }
    let outcome = async {
        let _permit = candidate.begin_script(Phase::Preparing).await?;
        let script = candidate.script(fix, job.task.check_time_limit());
        StepResult::Ok(job.run.scripts.run_check(script).await?)
    };
    let failure = match outcome.await {
        Ok(end) => end.failure_in_words(),
        Err(StepError::Task(error)) if error.kind() == ErrorKind::Cancelled => {
            return Ok(FixEnd::PutOff);
        }
        Err(StepError::Task(error)) => Some(format!("could not run: {error}")),
        Err(error @ StepError::Journal(_)) => return Err(error),
    };
    Ok(failure.map_or(FixEnd::Done, |failure| {
        FixEnd::Failed(shorten(&format!("the fix {failure}"), WARNING_CHARS))
    }))
}
