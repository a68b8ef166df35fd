//! Sends a change back to its agent, for as long as it has rounds left.

use super::lineup::Services;
use crate::FailureReason;
use crate::tasks::error::{Error, StepError, StepResult};
use crate::tasks::git::{Branch, Change, ObjectId, Repository};
use crate::tasks::host::stopped;
use crate::tasks::store::{Fact, Repair, RepairEnd, RepairOrder, TaskStatus};
use crate::tasks::work::{Job, SharedFault, TaskEnd};

/// The repaired work, or else a clause on why there is none. The clause is empty if no repair was to be tried.
pub(super) type Repaired = Result<Change, String>;

/// A change that does not fit on the tip.
pub(super) struct Misfit {
    pub(super) own: Change,
    /// The commit on which the set-up runs.
    pub(super) base: ObjectId,
    pub(super) tip: ObjectId,
    pub(super) tip_tree: ObjectId,
    /// The tip with the change on top.
    pub(super) merged_tree: ObjectId,
    pub(super) conflicts: Vec<String>,
    pub(super) prompt: String,
}

pub(super) struct Repairer<'a> {
    pub(super) repository: &'a Repository,
    pub(super) services: &'a Services,
    /// The landing's check, and the folder in which it runs.
    pub(super) check: (String, std::path::PathBuf),
    pub(super) max_rounds: u32,
}

#[derive(Debug, PartialEq)]
enum Next {
    Resume,
    Begin { rounds: u32 },
    Stop,
}

/// `earlier` are the task's repairs that count against its rounds.
fn next_repair(earlier: &[&Repair], is_last_open: bool, max_rounds: u32) -> Next {
    let ended = earlier.iter().filter(|repair| repair.end.is_some());
    let has_given_up = ended
        .clone()
        .filter_map(|it| it.failure())
        .any(|it| it.reason == Some(FailureReason::GaveUp));
    match max_rounds.saturating_sub(ended.map(|repair| repair.rounds()).sum()) {
        0 => Next::Stop,
        _ if has_given_up => Next::Stop,
        _ if is_last_open => Next::Resume,
        rounds => Next::Begin { rounds },
    }
}

impl Repairer<'_> {
    /// Rounds are counted for one commit of the task on one tip. `retried` is how many of the task's repairs
    /// the user has asked not to count, and is set at the first call.
    pub(super) async fn repair(
        &self,
        job: &Job,
        misfit: &Misfit,
        retried: &mut Option<usize>,
    ) -> StepResult<Repaired> {
        let options = &job.run.options;
        if self.max_rounds > 0 && options.thread_of(&job.task).is_ephemeral() {
            return Ok(Err(
                "with ThreadOptions::ephemeral its conversation cannot be resumed".to_owned(),
            ));
        }
        loop {
            let mut thread = job.run.store.open_kept_thread(&job.task.name).await?;
            let repairs = &thread.record().progress.repairs;
            let first = *retried.get_or_insert(if options.retry_failed {
                repairs.len()
            } else {
                0
            });
            let is_of_misfit = |it: &&Repair| {
                it.order.task_commit == misfit.own.commit && it.order.tip_tree == misfit.tip_tree
            };
            let earlier: Vec<_> = repairs.iter().skip(first).filter(is_of_misfit).collect();
            let mut is_last_open = false;
            if let Some(open) = repairs
                .last()
                .filter(is_of_misfit)
                .filter(|it| it.end.is_none())
                && let Some(change) = &open.progress.change
            {
                is_last_open = self.repository.has_commit(&change.commit).await?;
            }
            match next_repair(&earlier, is_last_open, self.max_rounds) {
                Next::Resume => {}
                Next::Begin { rounds } => {
                    thread.apply(self.order_for(misfit, rounds).await?).await?
                }
                Next::Stop => return Ok(Err(last_word_of(&earlier))),
            }

            let end = (self.services.repair)(job.clone())
                .await
                .map_err(as_step_error)?;
            if job.stop.scripts.is_cancelled() && end.result.status != TaskStatus::Completed {
                return Err(stopped().into());
            }
            let Some(ending) = ending_of(&end) else {
                let cause = end
                    .result
                    .error
                    .unwrap_or_else(|| end.result.status.to_string());
                return Ok(Err(format!(
                    "its repair has to wait for the next run: {cause}"
                )));
            };
            if let Some(change) = self.store_end(job, ending).await? {
                return Ok(Ok(change));
            }
        }
    }

    async fn order_for(&self, misfit: &Misfit, max_rounds: u32) -> crate::Result<Fact> {
        let (repository, tip) = (self.repository, &misfit.tip);
        let message = "Put the task's work on top of what has landed";
        let merged = repository
            .commit_tree(&misfit.merged_tree, &[tip], message)
            .await?;
        let change = Change {
            base: misfit.base.clone(),
            start: tip.clone(),
            files: repository.files_changed(tip, &merged).await?,
            commit: merged.clone(),
            is_merged: false,
            ..misfit.own.clone()
        };
        let order = RepairOrder {
            task_start: misfit.own.start.clone(),
            task_commit: misfit.own.commit.clone(),
            tip_tree: misfit.tip_tree.clone(),
            merged,
            conflicts: misfit.conflicts.clone(),
            check: self.check.clone(),
            prompt: misfit.prompt.clone(),
            max_rounds,
        };
        Ok(Fact::BeganRepair(Box::new(order), change))
    }

    /// Returns the repaired work, if that is what the repair has come to.
    async fn store_end(&self, job: &Job, end: RepairEnd) -> StepResult<Option<Change>> {
        let mut thread = job.run.store.open_kept_thread(&job.task.name).await?;
        thread.apply(Fact::EndedRepair(end)).await?;
        let repair = thread.record().progress.repairs.last();
        let change = repair.and_then(Repair::repaired_change).cloned();
        if let (Some(change), Some(branch)) = (&change, job.task.branch_name()) {
            Branch::new(self.repository, &branch)
                .keep_repair(&change.commit)
                .await?;
        }
        Ok(change)
    }
}

/// A repair has not ended if a budget, or a fault that any task would meet, has cut it short.
fn ending_of(end: &TaskEnd) -> Option<RepairEnd> {
    let result = &end.result;
    match result.status {
        TaskStatus::Completed => Some(RepairEnd::Repaired),
        TaskStatus::Failed if !matches!(end.fault, Some(SharedFault::Account)) => {
            let kind = result.error_kind.unwrap_or(crate::ErrorKind::Internal);
            let error = crate::Error::new(kind, result.error.clone().unwrap_or_default());
            Some(RepairEnd::Failed(
                (&error.with_reason(result.error_reason)).into(),
            ))
        }
        _ => None,
    }
}

fn last_word_of(earlier: &[&Repair]) -> String {
    let Some(last) = earlier.iter().rfind(|repair| repair.end.is_some()) else {
        return String::new();
    };
    match last.failure() {
        Some(failure) => format!("its repair has failed: {}", failure.message),
        None => "its repairs have not changed that".to_owned(),
    }
}

fn as_step_error(error: Error) -> StepError {
    match error {
        Error::Journal(error) => error.into(),
        Error::Codex(error) => error.into(),
        Error::Refused(message) => crate::Error::invalid_input(message).into(),
    }
}
