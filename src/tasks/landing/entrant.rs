//! A completed task, and what of its work has yet to land.

use super::gains::Gains;
use crate::tasks::error::StepResult;
use crate::tasks::git::{Change, ObjectId, Repository, git_error};
use crate::tasks::host::known_secrets;
use crate::tasks::store::{Fact, LandedCommit, Repair, Review, ReviewedCommit};
use crate::tasks::work::{Job, message_for_landing};

pub(super) struct Entrant<'a> {
    pub(super) job: &'a Job,
    /// The work on the task's branch, without what the user has merged.
    pub(super) own: Change,
    /// That work as its latest repair has left it, and the tree on which it was repaired.
    pub(super) repaired: Option<(Change, ObjectId)>,
    /// The commit by which the user has merged all of it, if they have.
    pub(super) merged_as: Option<ObjectId>,
    /// How many of its repairs do not count against its rounds, as the user has asked for a retry.
    pub(super) retried_repairs: usize,
    /// It has been in trouble in this landing.
    pub(super) has_had_trouble: bool,
}

impl<'a> Entrant<'a> {
    /// `landed` are the commits that earlier landings have made of the task.
    pub(super) async fn read(
        job: &'a Job,
        repository: &Repository,
        gains: &mut Gains<'_>,
        landed: &[LandedCommit],
    ) -> StepResult<Self> {
        let (store, name) = (&job.run.store, &job.task.name);
        let change = store.open(name).await?.record().progress.change.clone();
        let mut own =
            change.ok_or_else(|| git_error(format!("the task {name:?} has no commit")))?;
        let mut merged_as = None;
        if let Some(part) = gains.merged_part(&own, landed).await? {
            merged_as = (part.task_commit == own.commit).then_some(part.merged_as);
            own.start = part.task_commit;
        }

        let thread = store.open_kept_thread(name).await?;
        let repairs = &thread.record().progress.repairs;
        let of_this_work = |repair: &Repair| {
            let order = &repair.order;
            let is_of_it = order.task_start == own.start && order.task_commit == own.commit;
            let change = repair.repaired_change().filter(|_| is_of_it)?;
            Some((change.clone(), order.tip_tree.clone()))
        };
        let mut repaired = repairs.iter().rev().find_map(of_this_work);
        if let Some((change, _)) = &repaired
            && !repository.has_commit(&change.commit).await?
        {
            repaired = None;
        }
        Ok(Self {
            retried_repairs: if job.run.options.retry_failed {
                repairs.len()
            } else {
                0
            },
            has_had_trouble: false,
            job,
            own,
            repaired,
            merged_as,
        })
    }

    pub(super) async fn is_rejected(&self) -> StepResult<bool> {
        let reviews = self
            .job
            .run
            .store
            .landing_entries::<ReviewedCommit>(Some(&self.job.task.name))
            .await?;
        let review = reviews
            .values()
            .find_map(|it| it.of_commit(self.own.commit.as_str()));
        Ok(review == Some(Review::Rejected))
    }

    pub(super) fn change(&self) -> &Change {
        self.repaired
            .as_ref()
            .map_or(&self.own, |(change, _)| change)
    }

    /// Goes back to the task's own work, in later landings too.
    pub(super) async fn drop_repairs(&mut self) -> StepResult {
        self.repaired = None;
        let mut thread = self
            .job
            .run
            .store
            .open_kept_thread(&self.job.task.name)
            .await?;
        Ok(thread.apply(Fact::OutdatedRepairs).await?)
    }

    pub(super) async fn commit_message(&self) -> StepResult<String> {
        let (task, run) = (&self.job.task, &self.job.run);
        let thread = run.store.open_kept_thread(&task.name).await?;
        let record = thread.record();
        let prompt = task.inputs.first().map_or("", |input| input.prompt());
        let answer = record.last_end.result.final_response.as_deref();
        let secrets = known_secrets(&run.options.codex, &run.options.thread_options_for(task))?;
        let message = match record.progress.may_be_encrypted {
            true => message_for_landing(task, "", ""),
            false => {
                message_for_landing(task, &secrets.redacted(prompt), answer.unwrap_or_default())
            }
        };
        Ok(secrets.redacted(&message))
    }
}
