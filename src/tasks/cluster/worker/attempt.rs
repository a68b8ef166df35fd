//! One worker's try at one task, from the request to the outcome.

use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use serde_json::Value;
use temporalio_sdk::activities::ActivityContext;
use tokio_util::sync::CancellationToken;

use super::fitness::may_work_elsewhere;
use super::lease::Lease;
use super::machine::Machine;
use super::report::{AttemptEnd, Reporter};
use super::restore::{Restored, Setback, refusal, restore};
use super::saver::Saver;
use super::task_folder::TaskFolder;
use super::updates::Updates;
use crate::tasks::cluster::messages::{Heartbeat, LeaseTimes, Request};
use crate::tasks::cluster::progress::commits_of;
use crate::tasks::cluster::redaction::Redaction;
use crate::tasks::cluster::thread_files::ThreadFiles;
use crate::tasks::git::Repository;
use crate::tasks::store::{RunEvent, TaskStatus};
use crate::tasks::work::{Job, Permission, TaskEnd, run_here};

/// For a request that is refused before its own lease is known.
const LEASE_FOR_REFUSAL: LeaseTimes = LeaseTimes(Duration::from_secs(60));

pub(super) async fn run(machine: &Machine, context: &ActivityContext, request: Value) {
    let request = Request::read(&request);
    let times = request
        .as_ref()
        .map_or(LEASE_FOR_REFUSAL, |request| request.lease);
    let lease = &Lease::new(context, times);
    let reporter = Reporter { machine, lease };
    let request = match &request {
        Ok(request) => request,
        Err(cause) => {
            let offers = context.info().attempt;
            return reporter.refuse_unread_request(cause, offers).await;
        }
    };
    let mut earlier: Heartbeat = match context.heartbeat_details().deserialize() {
        Ok(earlier) => earlier.unwrap_or_default(),
        Err(cause) => {
            let end = AttemptEnd::Unreadable(cause.to_string());
            return reporter.report(request, end).await;
        }
    };
    // If this worker has had the task before, it has only been cut off.
    earlier.holders.remove(&machine.id);
    let _renewal = lease.renew_from(earlier);

    let attempt = Attempt {
        machine,
        context,
        request,
        lease,
    };
    let end = attempt.run().await;
    reporter.report(request, end).await;
}

struct Attempt<'a> {
    machine: &'a Machine,
    context: &'a ActivityContext,
    request: &'a Request,
    lease: &'a Lease,
}

impl Attempt<'_> {
    async fn run(&self) -> AttemptEnd {
        let earlier = self.lease.details();
        if let Some(cause) = earlier.too_many_lost_workers() {
            return AttemptEnd::WorkersLost(cause);
        }
        if let Some(cause) = self.machine.unfit.get() {
            return AttemptEnd::Unfit(cause.clone());
        }
        if let Some(cause) = self.machine.known_refusal(self.request) {
            return AttemptEnd::Refused(cause);
        }
        let last_chance = earlier
            .is_last_chance()
            .then(|| self.machine.last_chance.try_lock());
        if matches!(last_chance, Some(Err(_))) {
            return AttemptEnd::Postponed;
        }
        let lock = self.machine.lock_task_folder(self.request);
        let Some(folder) = self.unless_given_up(lock).await else {
            return AttemptEnd::Stopped;
        };
        let end = match self.run_in(&folder).await {
            Ok(end) => end,
            Err(Setback::Refusal(cause)) => AttemptEnd::Refused(cause),
            Err(Setback::Fault(cause)) => {
                self.unfitness().await.unwrap_or(AttemptEnd::Fault(cause))
            }
        };
        if !matches!(end, AttemptEnd::Stranded(_))
            && let Err(cause) = folder.remove().await
        {
            tracing::warn!("{cause:#}");
        }
        end
    }

    /// It is asked after a failure, while the task's files are still there.
    async fn unfitness(&self) -> Option<AttemptEnd> {
        self.machine.trouble_of_disks().await.map(AttemptEnd::Unfit)
    }

    /// `None` if the worker is stopping or has lost its lease before the step has ended.
    async fn unless_given_up<T>(&self, step: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.lease.lost.cancelled() => None,
            () = self.machine.leaving.cancelled() => None,
            value = step => Some(value),
        }
    }

    async fn run_in(&self, folder: &TaskFolder) -> Result<AttemptEnd, Setback> {
        folder.remove().await?;
        let Some(restored) = self.unless_given_up(self.prepare(folder)).await else {
            return Ok(AttemptEnd::Stopped);
        };
        let restored = restored?;
        let journal = restored.job.run.store.journal.clone();
        let end = self.work(restored).await;
        if let Some(journal) = journal {
            journal.close_folder().await;
        }
        end
    }

    async fn prepare(&self, folder: &TaskFolder) -> Result<Restored, Setback> {
        // Even to restore a task can be the end of a worker.
        let Machine { id, name, .. } = self.machine;
        self.lease
            .note(|details| drop(details.holders.insert(id.clone(), name.clone())));
        self.lease.confirm().await;
        let restored = restore(self.machine, self.request, &self.lease.details(), folder).await?;
        self.updates(&restored.job).catch_up().await;
        for &id in &restored.steered_prompts {
            restored.job.commands.lock().end_steering(id, true);
        }
        // A worker that was frozen may find an old request waiting, so no agent starts before the
        // server has confirmed that the task is this worker's.
        self.lease.note(|details| {
            details.has_begun = true;
            details.refusals.remove(&self.machine.name);
        });
        self.lease.confirm().await;
        Ok(restored)
    }

    fn updates<'a>(&'a self, job: &'a Job) -> Updates<'a> {
        let id = self.request.id.workflow_id();
        Updates {
            workflow: self.context.client().get_workflow_handle(id),
            job,
            lease: self.lease,
        }
    }

    async fn work(&self, restored: Restored) -> Result<AttemptEnd, Setback> {
        let job = &restored.job;
        tracing::info!("{}: taken", job.task.name);
        let mut saver = Saver {
            machine: self.machine,
            request: self.request,
            lease: self.lease,
            job,
            attempt: self.context.info().attempt,
            redaction: Redaction::new(&job.run.options).map_err(refusal)?,
            brief_json: restored.brief_json,
            repository: restored.repository,
            draft: restored.draft,
            push_rejection: None,
        };

        let done = CancellationToken::new();
        let run = async {
            let _done = done.drop_guard_ref();
            // A task that is to stop already must not get as far as a turn.
            tokio::select! {
                biased;
                never = self.supervise(job) => never,
                end = run_here(job, Permission::Run) => end,
            }
        };
        let updates = self.updates(job);
        let tell_tokens = async {
            if let Some(meter) = &restored.meter {
                done.run_until_cancelled(meter.keep_telling(self.lease))
                    .await;
            }
        };
        let (end, (), (), ()) = tokio::join!(
            run,
            tell_tokens,
            saver.serve(restored.turns, &done),
            updates.follow(&done)
        );
        match end {
            Ok(end) => self.deliver(job, &mut saver, &end).await,
            // To try again here would pay for the same turn again.
            Err(cause) => Ok(self
                .unfitness()
                .await
                .unwrap_or(AttemptEnd::Refused(cause.to_string()))),
        }
    }

    /// Stops the task when it is time, and until then tells the run what it is doing. Never returns.
    async fn supervise<T>(&self, job: &Job) -> T {
        let events = job.run.store.events.subscribe(HashSet::new());
        let show_phase = async {
            while let Some(event) = events.next().await {
                if let RunEvent::PhaseChanged {
                    phase: Some(phase), ..
                } = event
                {
                    self.lease.note(|details| details.phase = Some(phase));
                    self.lease.confirm().await;
                }
            }
            pending::<()>().await
        };
        self.unless_given_up(self.lease.recalled.run_until_cancelled(show_phase))
            .await;
        job.stop.trigger();
        pending().await
    }

    async fn deliver(
        &self,
        job: &Job,
        saver: &mut Saver<'_>,
        end: &TaskEnd,
    ) -> Result<AttemptEnd, Setback> {
        let (name, status) = (&job.task.name, end.result.status);
        if self.lease.lost.is_cancelled() {
            tracing::warn!("{name}: stopped, as this worker has lost its lease");
            return Ok(AttemptEnd::Stopped);
        }
        if let Some(cause) = &saver.push_rejection {
            return self.keep_work(job, &saver.repository, cause).await;
        }
        if status == TaskStatus::Interrupted && !self.lease.recalled.is_cancelled() {
            tracing::info!("{name}: handed back");
            return Ok(AttemptEnd::Stopped);
        }
        if status == TaskStatus::Failed
            && let Some(unfit) = self.unfitness().await
        {
            return Ok(unfit);
        }
        if may_work_elsewhere(end) {
            self.lease
                .note(|details| details.reason_of_refusal = end.result.error_reason);
            return Ok(AttemptEnd::Refused(
                end.result.error.clone().unwrap_or_default(),
            ));
        }
        // A parcel would have a finished turn, and not its work.
        for thread in ThreadFiles::of(&job.task) {
            let store = job.run.store.open(&thread.name).await?;
            let progress = &store.record().progress;
            if progress.has_edits
                && let Some(failure) = &progress.failure
            {
                return Ok(AttemptEnd::Stranded(failure.message.clone()));
            }
        }
        tracing::info!("{name}: {status}");
        match (saver.finish(end).await, &saver.push_rejection) {
            (Some(saved), _) => Ok(AttemptEnd::Delivered(saved)),
            (None, Some(cause)) => self.keep_work(job, &saver.repository, cause).await,
            (None, None) => Ok(AttemptEnd::Stopped),
        }
    }

    /// For a task whose parcel cannot be pushed for that cause.
    async fn keep_work(
        &self,
        job: &Job,
        repository: &Repository,
        cause: &str,
    ) -> Result<AttemptEnd, Setback> {
        if let Some(unfit) = self.unfitness().await {
            return Ok(unfit);
        }
        let mut places = Vec::new();
        for thread in ThreadFiles::of(&job.task) {
            let store = job.run.store.open(&thread.name).await?;
            let mut commits = commits_of(&store.record().progress);
            commits.retain(|commit| *commit != repository.base);
            for commit in commits {
                match self.machine.keep(self.request, repository, &commit).await {
                    Ok(place) => places.push(place),
                    Err(error) => {
                        let causes = format!(
                            "the remote refuses its parcel, and its clone cannot keep the work: {error:#}\n{cause}"
                        );
                        return Ok(AttemptEnd::Stranded(causes));
                    }
                }
            }
        }
        let cause = cause.to_owned();
        Ok(AttemptEnd::Rejected { cause, places })
    }
}
