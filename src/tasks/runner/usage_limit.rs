//! Has a task sleep through a usage limit. It keeps its place among the jobs meanwhile, so no more tasks than
//! those meet the limit.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::ZonedDateTime;
use tokio_util::sync::CancellationToken;

use super::executor::Executor;
use super::reset_time::Pauses;
use crate::FailureReason;
use crate::tasks::error::Result;
use crate::tasks::store::{Ending, Phase, TaskStatus};
use crate::tasks::work::{Job, Permission, TaskEnd};

/// A timer stands still while the machine is suspended, so the clock is read this often.
const LONGEST_NAP: Duration = Duration::from_secs(60);

/// As [`Executor::run`], but again after each usage limit if the run is to wait for those. If it is stopped or
/// drained during a wait, the task is left for the next run.
pub(super) async fn run_past_usage_limits(
    executor: &Executor,
    job: &Arc<Job>,
    permission: Permission,
    drained: &CancellationToken,
) -> Result<TaskEnd> {
    let mut pauses = Pauses::default();
    loop {
        let end = executor.run(job, permission).await?;
        let Some(message) = usage_limit_in(&end).filter(|_| job.run.options.waits_for_reset) else {
            return Ok(end);
        };
        leave_unfinished(job).await?;
        let pause = pauses.after(message, &ZonedDateTime::now());
        let in_words = humantime::format_duration(Duration::from_secs(pause.as_secs().max(1)));
        tracing::info!(
            "{}: a usage limit is reached, so it goes on in {in_words}",
            job.task.name
        );

        let events = &job.run.store.events;
        events.set_phase(&job.task.name, Some(Phase::Waiting));
        let has_slept = tokio::select! {
            () = sleep_by_the_clock(pause) => true,
            () = job.stop.scripts.cancelled() => false,
            () = drained.cancelled() => false,
        };
        events.set_phase(&job.task.name, None);
        if !has_slept {
            return executor.run(job, Permission::LookUp).await;
        }
    }
}

fn usage_limit_in(TaskEnd { result, .. }: &TaskEnd) -> Option<&str> {
    let has_met_limit = result.status == TaskStatus::Failed
        && result.is_from_this_run
        && result.error_reason == Some(FailureReason::UsageLimit);
    result.error.as_deref().filter(|_| has_met_limit)
}

/// Keeps the failure from standing, and readers from showing it. No failure of a repair stands in any case.
async fn leave_unfinished(job: &Job) -> Result<()> {
    if job.is_repair {
        return Ok(());
    }
    let mut names = job.task.thread_names();
    names.push(job.task.name.clone());
    names.dedup();
    for name in names {
        let mut store = job.run.store.open(&name).await?;
        let mut result = store.record().last_end.result.clone();
        if result.error_reason == Some(FailureReason::UsageLimit) {
            Ending::Unfinished.write_to(&mut result);
            store.store_end(&result, true).await?;
        }
    }
    Ok(())
}

async fn sleep_by_the_clock(pause: Duration) {
    let began = SystemTime::now();
    while let Some(left) = pause.checked_sub(began.elapsed().unwrap_or_default()) {
        tokio::time::sleep(left.min(LONGEST_NAP)).await;
    }
}
