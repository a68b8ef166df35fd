//! One worker's try at one task, from the request to the outcome.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use temporalio_sdk::activities::ActivityContext;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::lease::Lease;
use super::machine::Machine;
use super::restore::{Refusal, Restored, restore};
use super::saver::{Saver, secrets_of};
use super::updates::Updates;
use crate::secrets::shorten;
use crate::tasks::cluster::messages::{LeaseTimes, Outcome, Request, VERSION};
use crate::tasks::cluster::snapshot::thread_files;
use crate::tasks::git::remove_all;
use crate::tasks::race::run_here;
use crate::tasks::result::TaskStatus;
use crate::tasks::scheduler::{Permission, TaskEnd};
use crate::tasks::shared::Job;

/// After a fault of this machine's, or of the remote's.
const DELAY_AFTER_FAULT: Duration = Duration::from_secs(5);
const PHASE_INTERVAL: Duration = Duration::from_millis(250);
const MESSAGE_CHARS: usize = 2000;

pub(super) async fn run(machine: &Machine, context: &ActivityContext, request: Value) {
    let request = read_request(&request);
    let times = match &request {
        Ok(request) => request.lease,
        Err(_) => LeaseTimes(Duration::from_secs(60)),
    };
    let (lease, _renewal) = Lease::take(context, times);
    let outcome = match &request {
        Ok(request) => {
            let attempt = Attempt {
                machine,
                context,
                request,
                lease: &lease,
            };
            attempt.run().await
        }
        Err(refusal) => Err(Refusal(refusal.clone()).into()),
    };
    report(machine, &lease, outcome).await;
}

fn read_request(request: &Value) -> Result<Request, String> {
    let version = &request["version"];
    if *version != VERSION {
        return Err(format!(
            "the run speaks version {version} to its workers, and this worker version {VERSION}: \
             install the same release on both"
        ));
    }
    Request::deserialize(request).map_err(|cause| format!("the request cannot be read: {cause}"))
}

async fn report(machine: &Machine, lease: &Lease, outcome: Result<Option<Outcome>>) {
    let worker = &machine.name;
    let outcome = match outcome.map_err(anyhow::Error::downcast) {
        Ok(Some(outcome)) => outcome,
        Err(Ok(Refusal(cause))) => {
            let message = shorten(
                &format!("the worker {worker} refuses the task: {cause}"),
                MESSAGE_CHARS,
            );
            tracing::warn!("{message}");
            Outcome::Failed(message)
        }
        Ok(None) => {
            let reason = format!("the worker {worker} has handed it back");
            return lease.hand_back(reason, Duration::from_millis(1)).await;
        }
        Err(Err(cause)) => {
            let reason = shorten(
                &format!("the worker {worker} cannot run the task: {cause:#}"),
                MESSAGE_CHARS,
            );
            tracing::warn!("{reason}");
            return lease.hand_back(reason, DELAY_AFTER_FAULT).await;
        }
    };
    // A worker that is stopping does not wait long for a server that is away.
    let give_up = async {
        machine.leaving.cancelled().await;
        sleep(DELAY_AFTER_FAULT).await;
    };
    tokio::select! {
        _ = lease.complete(&outcome) => {}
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
    /// `None` if the task is to be handed back.
    async fn run(&self) -> Result<Option<Outcome>> {
        let (folder, _lock) = self.machine.lock_task_folder(self.request).await;
        self.remove(&folder).await?;
        let restored = tokio::select! {
            biased;
            () = self.is_to_stop() => Ok(None),
            restored = self.restore_and_begin(&folder) => restored,
        };
        let outcome = match restored {
            Ok(Some(restored)) => self.work(restored).await,
            other => other.map(|_| None),
        };
        // The message of this failure says that the work is kept.
        if !matches!(outcome, Ok(Some(Outcome::Failed(_))))
            && let Err(cause) = self.remove(&folder).await
        {
            tracing::warn!("{cause}");
        }
        outcome
    }

    async fn is_to_stop(&self) {
        tokio::select! {
            () = self.lease.lost.cancelled() => {}
            () = self.lease.recalled.cancelled() => {}
            () = self.machine.leaving.cancelled() => {}
        }
    }

    async fn remove(&self, folder: &Path) -> Result<()> {
        let folder = folder.to_owned();
        let remove = move || {
            remove_all(&folder)
                .map_err(|cause| anyhow::anyhow!("cannot remove {folder:?}: {cause}"))
        };
        tokio::task::spawn_blocking(remove).await?
    }

    /// A worker that was frozen may find an old request waiting, so no agent starts before the server
    /// has confirmed that the task is this worker's.
    async fn restore_and_begin(&self, folder: &Path) -> Result<Option<Restored>> {
        let restored = restore(self.machine, self.request, &self.lease.details(), folder).await?;
        if self.lease.details().has_begun {
            let job = &restored.job;
            self.updates(job).catch_up().await;
            for id in self
                .lease
                .details()
                .saved
                .into_iter()
                .flat_map(|saved| saved.steered)
            {
                job.orders.lock().end_steering(id, true);
            }
        }
        self.lease.note(|details| details.has_begun = true);
        Ok(self.lease.confirm().await.then_some(restored))
    }

    fn updates<'a>(&'a self, job: &'a Job) -> Updates<'a> {
        Updates {
            workflow: self
                .context
                .client()
                .get_workflow_handle(self.request.place.workflow_id()),
            job,
            lease: self.lease,
        }
    }

    async fn work(&self, restored: Restored) -> Result<Option<Outcome>> {
        let job = &restored.job;
        let name = &job.task.name;
        tracing::info!("{name}: taken");
        let mut saver = Saver {
            machine: self.machine,
            request: self.request,
            lease: self.lease,
            job,
            attempt: self.context.info().attempt,
            secrets: secrets_of(job, &restored.brief_text)?,
            repository: restored.repository,
            snapshot: restored.snapshot,
        };

        let done = CancellationToken::new();
        let run = async {
            let _done = done.drop_guard_ref();
            tokio::select! {
                end = run_here(job, Permission::Run) => end,
                never = self.supervise(job) => never,
            }
        };
        let updates = self.updates(job);
        let (end, (), ()) = tokio::join!(
            run,
            saver.serve(restored.turns, &done),
            updates.follow(&done)
        );
        let outcome = match end {
            Ok(end) => self.deliver(job, &mut saver, &end).await,
            Err(error) => Err(error),
        };
        if let Some(journal) = &job.run.journal {
            journal.close_folder().await;
        }
        outcome
    }

    /// Stops the task when it is time, and until then tells the run what it is doing.
    async fn supervise<T>(&self, job: &Job) -> T {
        let show_phase = async {
            loop {
                sleep(PHASE_INTERVAL).await;
                let phase = job
                    .run
                    .activities
                    .lock()
                    .values()
                    .next()
                    .map(|(phase, _)| *phase);
                if phase != self.lease.details().phase {
                    self.lease.note(|details| details.phase = phase);
                    self.lease.confirm().await;
                }
            }
        };
        tokio::select! {
            () = self.is_to_stop() => job.stop.trigger(),
            () = show_phase => {}
        }
        std::future::pending().await
    }

    async fn deliver(
        &self,
        job: &Job,
        saver: &mut Saver<'_>,
        end: &TaskEnd,
    ) -> Result<Option<Outcome>> {
        let (name, status) = (&job.task.name, end.result.status);
        if self.lease.lost.is_cancelled() {
            tracing::warn!("{name}: stopped, as this worker has lost its lease");
            return Ok(None);
        }
        if status == TaskStatus::Interrupted && !self.lease.recalled.is_cancelled() {
            tracing::info!("{name}: handed back");
            return Ok(None);
        }
        // A snapshot would have a finished turn, and not its work.
        for (thread, _) in thread_files(&job.task) {
            let checkpoint = job.run.record_of(&thread).checkpoint().await?;
            if let (true, Some(failure)) = (checkpoint.has_edits, checkpoint.failure) {
                let message = format!("on the worker {}, {}", self.machine.name, failure.message);
                return Ok(Some(Outcome::Failed(shorten(&message, MESSAGE_CHARS))));
            }
        }
        tracing::info!("{name}: {status}");
        Ok(saver.finish(end).await)
    }
}
