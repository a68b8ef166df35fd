//! One worker's try at one task, from the request to the outcome.

use std::collections::HashSet;
use std::future::pending;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use serde_json::Value;
use temporalio_sdk::activities::ActivityContext;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use super::machine::{Machine, owner_prefix};
use super::restore::{Restored, Setback, refusal, restore};
use super::saver::Saver;
use super::updates::Updates;
use crate::secrets::shorten;
use crate::tasks::cluster::messages::{LeaseTimes, Outcome, Request, Saved};
use crate::tasks::cluster::parcel::thread_files;
use crate::tasks::cluster::redaction::Redaction;
use crate::tasks::store::{RunEvent, TaskStatus};
use crate::tasks::work::{Job, Permission, TaskEnd, run_here};
use crate::tasks::workspace::remove_all;

/// For a request that is refused before its own lease is known.
const LEASE_FOR_REFUSAL: LeaseTimes = LeaseTimes(Duration::from_secs(60));
const DELAY_AFTER_FAULT: Duration = Duration::from_secs(5);
/// Temporal takes zero to mean the default.
const NO_DELAY: Duration = Duration::from_millis(1);
/// How long a worker that is stopping tries to report a result to a server that is away.
const PATIENCE_ON_LEAVING: Duration = Duration::from_secs(5);
const MESSAGE_CHARS: usize = 2000;

/// Each text is a clause that gives the cause.
enum AttemptEnd {
    Delivered(Saved),
    Refused(String),
    /// Git could not commit the agent's work, which is kept in the task's folder.
    Uncommitted(String),
    /// The worker is stopping, or has lost its lease.
    Stopped,
    /// Something is wrong with this machine or the remote, so another try may succeed.
    Fault(String),
}

pub(super) async fn run(machine: &Machine, context: &ActivityContext, request: Value) {
    let request = Request::read(&request);
    let times = request
        .as_ref()
        .map_or(LEASE_FOR_REFUSAL, |request| request.lease);
    let (lease, _renewal) = Lease::take(context, times);
    let end = match request {
        Ok(request) => {
            let attempt = Attempt {
                machine,
                context,
                request: &request,
                lease: &lease,
            };
            attempt.run().await
        }
        Err(cause) => AttemptEnd::Refused(cause),
    };
    report(machine, &lease, end).await;
}

async fn report(machine: &Machine, lease: &Lease, end: AttemptEnd) {
    let tell = |what: &str, cause: String| {
        let message = shorten(
            &format!("the worker {} {what}: {cause}", machine.name),
            MESSAGE_CHARS,
        );
        tracing::warn!("{message}");
        message
    };
    let outcome = match end {
        AttemptEnd::Delivered(saved) => Outcome::Ended(saved),
        AttemptEnd::Refused(cause) => Outcome::Failed(tell("refuses the task", cause)),
        AttemptEnd::Uncommitted(cause) => Outcome::Failed(tell(
            "has the edits until it restarts, or gets the task again",
            cause,
        )),
        AttemptEnd::Stopped => {
            let reason = format!("the worker {} has handed it back", machine.name);
            return lease.hand_back(reason, NO_DELAY).await;
        }
        AttemptEnd::Fault(cause) => {
            return lease
                .hand_back(tell("cannot run the task", cause), DELAY_AFTER_FAULT)
                .await;
        }
    };
    let give_up = async {
        machine.leaving.cancelled().await;
        sleep(PATIENCE_ON_LEAVING).await;
    };
    tokio::select! {
        () = lease.complete(&outcome) => {}
        () = give_up => {}
    }
}

struct Attempt<'a> {
    machine: &'a Machine,
    context: &'a ActivityContext,
    request: &'a Request,
    lease: &'a Lease,
}

impl Attempt<'_> {
    async fn run(&self) -> AttemptEnd {
        let lock = self.machine.lock_task_folder(self.request);
        let Some((folder, _lock)) = self.unless_given_up(lock).await else {
            return AttemptEnd::Stopped;
        };
        let end = match self.run_in(&folder).await {
            Ok(end) => end,
            Err(Setback::Refusal(cause)) => AttemptEnd::Refused(cause),
            Err(Setback::Fault(cause)) => AttemptEnd::Fault(cause),
        };
        if !matches!(end, AttemptEnd::Uncommitted(_))
            && let Err(cause) = remove(self.machine, &folder).await
        {
            tracing::warn!("{cause:#}");
        }
        end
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

    async fn run_in(&self, folder: &Path) -> Result<AttemptEnd, Setback> {
        remove(self.machine, folder).await?;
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

    async fn prepare(&self, folder: &Path) -> Result<Restored, Setback> {
        let restored = restore(self.machine, self.request, &self.lease.details(), folder).await?;
        self.updates(&restored.job).catch_up().await;
        for id in restored.parcel.steered_prompts().await? {
            restored.job.commands.lock().end_steering(id, true);
        }
        // A worker that was frozen may find an old request waiting, so no agent starts before the
        // server has confirmed that the task is this worker's.
        self.lease.note(|details| details.has_begun = true);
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
            parcel: restored.parcel,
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
        let (end, (), ()) = tokio::join!(
            run,
            saver.serve(restored.turns, &done),
            updates.follow(&done)
        );
        self.deliver(job, &mut saver, &end?).await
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
        if status == TaskStatus::Interrupted && !self.lease.recalled.is_cancelled() {
            tracing::info!("{name}: handed back");
            return Ok(AttemptEnd::Stopped);
        }
        // A parcel would have a finished turn, and not its work.
        for (thread, _) in thread_files(&job.task) {
            let store = job.run.store.open(&thread).await?;
            let progress = &store.record().progress;
            if progress.has_edits
                && let Some(failure) = &progress.failure
            {
                return Ok(AttemptEnd::Uncommitted(failure.message.clone()));
            }
        }
        tracing::info!("{name}: {status}");
        Ok(saver
            .finish(end)
            .await
            .map_or(AttemptEnd::Stopped, AttemptEnd::Delivered))
    }
}

/// Removes a task's folder, and any worktree that the task has not given back.
async fn remove(machine: &Machine, folder: &Path) -> anyhow::Result<()> {
    let (pool, folder) = (machine.pool.clone(), folder.to_owned());
    let remove = move || {
        pool.discard(&owner_prefix(&folder));
        remove_all(&folder).with_context(|| format!("cannot remove {folder:?}"))
    };
    tokio::task::spawn_blocking(remove).await?
}
