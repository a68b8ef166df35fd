//! Sends a change back to its agent, for as long as it has rounds left.

use super::entrant::Entrant;
use super::lineup::{Lineup, Services};
use crate::journal::Failure;
use crate::tasks::error::{Error, StepError, StepResult};
use crate::tasks::git::{Branch, Change, MergedTree, ObjectId};
use crate::tasks::host::{known_secrets, stopped};
use crate::tasks::store::{Fact, Repair, RepairEnd, RepairOrder, TaskStatus};
use crate::tasks::work::{Job, TaskEnd};
use crate::{ErrorKind, FailureReason};

pub(super) enum RepairOutcome {
    Repaired(Change),
    /// The landing allows no rounds.
    NotAllowed,
    /// Its conversation is ephemeral.
    Impossible,
    /// Its rounds are used up. The last repair has failed in this way, or else has passed and did not help.
    UsedUp(Option<Failure>),
    /// It could not run for this reason, which has cost no round.
    PutOff(String),
}

/// One change that does not fit on the tip, on its way to its agent.
pub(super) struct Repairer<'a> {
    pub(super) lineup: &'a Lineup,
    pub(super) services: &'a Services,
    pub(super) entrant: &'a Entrant<'a>,
    /// The commit on which the set-up runs.
    pub(super) onto: &'a ObjectId,
    pub(super) tip: &'a ObjectId,
    pub(super) tip_tree: &'a ObjectId,
    /// The tip with the change on top.
    pub(super) merged: &'a MergedTree,
    pub(super) prompt: &'a str,
}

/// `ended` are the repairs that count against the rounds. An agent that has given up is not asked again.
fn rounds_left(ended: &[&Repair], max_rounds: u32) -> u32 {
    let mut failures = ended.iter().filter_map(|repair| repair.failure());
    if failures.any(|failure| failure.reason == Some(FailureReason::GaveUp)) {
        return 0;
    }
    max_rounds.saturating_sub(ended.iter().map(|repair| repair.rounds()).sum())
}

impl Repairer<'_> {
    pub(super) async fn repair(&self) -> StepResult<RepairOutcome> {
        let job = self.entrant.job;
        if self.lineup.options.rounds == 0 {
            return Ok(RepairOutcome::NotAllowed);
        }
        if job.run.options.thread_of(&job.task).is_ephemeral() {
            return Ok(RepairOutcome::Impossible);
        }
        loop {
            let mut thread = job.run.store.open_kept_thread(&job.task.name).await?;
            let repairs = &thread.record().progress.repairs;
            let counted = repairs.iter().skip(self.entrant.retried_repairs);
            let ended: Vec<_> = counted
                .filter(|it| self.is_of_this_tip(it) && it.end.is_some())
                .collect();
            let rounds = rounds_left(&ended, self.lineup.options.rounds);
            if rounds == 0 {
                return Ok(RepairOutcome::UsedUp(
                    ended.last().and_then(|it| it.failure()).cloned(),
                ));
            }
            if !self.can_resume(repairs.last()).await? {
                thread.apply(self.beginning(rounds).await?).await?;
            }

            let end = (self.services.repair)(job.clone()).await;
            let end = end.map_err(as_step_error)?;
            if job.stop.scripts.is_cancelled() && end.result.status != TaskStatus::Completed {
                return Err(stopped().into());
            }
            let Some(ending) = ending_of(&end) else {
                let cause = end
                    .result
                    .error
                    .unwrap_or_else(|| "the run is drained".to_owned());
                return Ok(RepairOutcome::PutOff(cause));
            };
            if let Some(change) = self.store_end(job, ending).await? {
                return Ok(RepairOutcome::Repaired(change));
            }
        }
    }

    /// Rounds are counted for one commit of the task on one tip.
    fn is_of_this_tip(&self, repair: &Repair) -> bool {
        repair.order.task_commit == self.entrant.own.commit
            && repair.order.tip_tree == *self.tip_tree
    }

    async fn can_resume(&self, latest: Option<&Repair>) -> crate::Result<bool> {
        let open = latest.filter(|it| self.is_of_this_tip(it) && it.end.is_none());
        match open.and_then(|repair| repair.progress.change.as_ref()) {
            Some(change) => self.lineup.site.repository.has_commit(&change.commit).await,
            None => Ok(false),
        }
    }

    async fn beginning(&self, max_rounds: u32) -> crate::Result<Fact> {
        let (repository, Entrant { job, own, .. }) = (&self.lineup.site.repository, self.entrant);
        let message = "Put the task's work on top of what has landed";
        let merged = repository
            .commit_tree(&self.merged.tree, &[self.tip], message)
            .await?;
        let change = Change {
            base: self.onto.clone(),
            start: self.tip.clone(),
            files: repository.files_changed(self.tip, &merged).await?,
            commit: merged.clone(),
            is_merged: false,
            ..own.clone()
        };
        let options = &job.run.options;
        let secrets = known_secrets(&options.codex, &options.thread_options_for(&job.task))?;
        let order = RepairOrder {
            task_start: own.start.clone(),
            task_commit: own.commit.clone(),
            tip_tree: self.tip_tree.clone(),
            merged,
            conflicts: self.merged.conflicts.clone().unwrap_or_default(),
            check: secrets.redacted(self.lineup.check()),
            check_folder: self.lineup.site.subfolder.clone(),
            prompt: secrets.redacted(self.prompt),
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
        if let (Some(change), Some(name)) = (&change, job.task.branch_name()) {
            let branch = Branch::new(&self.lineup.site.repository, &name);
            branch.keep_repair(&change.commit).await?;
        }
        Ok(change)
    }
}

/// A repair has not ended if a budget, or a fault that any task would meet, has cut it short.
fn ending_of(TaskEnd { result, fault, .. }: &TaskEnd) -> Option<RepairEnd> {
    match result.status {
        TaskStatus::Completed => Some(RepairEnd::Repaired),
        TaskStatus::Failed if fault.is_none() => {
            let kind = result.error_kind.unwrap_or(ErrorKind::Internal);
            let error = crate::Error::new(kind, result.error.clone().unwrap_or_default());
            Some(RepairEnd::Failed(Failure::from(
                &error.with_reason(result.error_reason),
            )))
        }
        _ => None,
    }
}

fn as_step_error(error: Error) -> StepError {
    match error {
        Error::Journal(error) => error.into(),
        Error::Codex(error) => error.into(),
        Error::Refused(message) => crate::Error::invalid_input(message).into(),
    }
}
