//! One task on its way to a worker and back.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use super::exchange::Exchange;
use super::state::{Dispatcher, Trouble};
use super::watch::Watch;
use crate::journal::{self, Failure};
use crate::tasks::cluster::brief::Terms;
use crate::tasks::cluster::messages::{
    AssignmentId, LeaseTimes, MAX_REFUSED_PUSHES, Outcome, Request, Saved, VERSION,
};
use crate::tasks::cluster::parcel::{END, damaged};
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::{Branch, git_error};
use crate::tasks::host::{Client, stopped};
use crate::tasks::store::{Assignment, Ending, Fact, TaskRecord, TaskStatus};
use crate::tasks::work::{Job, Permission, SharedFault, TaskEnd, run_here, signature_of};
use crate::{Error, ErrorKind, FailureReason, tasks};

/// How long an interrupted run waits for a worker to hand in its work.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(15);
/// It keeps a workflow that something else ends each time from being started again and again at once.
const PAUSE_BEFORE_REPEAT: Duration = Duration::from_secs(1);

/// As on one machine, but whatever is more than a look-up is done by a worker.
pub(crate) async fn dispatch(
    dispatcher: &Arc<Dispatcher>,
    job: Arc<Job>,
    permission: Permission,
) -> tasks::Result<TaskEnd> {
    let shared = dispatcher.clone();
    let work = async move { RemoteTask::new(&shared, &job).await?.run(permission).await };
    let temporal = &dispatcher.temporal;
    tokio::select! {
        end = temporal.spawn(work) => Ok(end.map_err(tasks::Error::refused)??),
        Err(error) = temporal.polling_ended() => Err(tasks::Error::refused(error)),
    }
}

struct RemoteTask<'a> {
    dispatcher: &'a Dispatcher,
    job: &'a Job,
    assignment: Assignment,
    /// The error of its latest result.
    earlier_error: Option<String>,
    /// It is there if all workers have refused the task for a failure of theirs, such as of their login.
    reason_of_refusal: Option<FailureReason>,
}

impl<'a> RemoteTask<'a> {
    async fn new(dispatcher: &'a Dispatcher, job: &'a Job) -> journal::Result<Self> {
        let store = job.run.store.open(&job.task.name).await?;
        Ok(Self {
            dispatcher,
            job,
            reason_of_refusal: None,
            earlier_error: store.record().last_end.result.error.clone(),
            assignment: store.record().assignment.clone(),
        })
    }

    async fn run(mut self, permission: Permission) -> journal::Result<TaskEnd> {
        let interrupt = &self.job.run.interrupt;
        let give_up = async {
            interrupt.cancelled().await;
            sleep(INTERRUPT_PATIENCE).await;
        };
        let end = tokio::select! {
            end = self.see_through(permission) => end,
            () = give_up => Err(stopped().into()),
        };
        match end {
            Ok(end) => Ok(end),
            Err(StepError::Task(error)) => self.fail(&error, false).await,
            Err(StepError::Journal(error)) => Err(error),
        }
    }

    async fn see_through(&mut self, permission: Permission) -> StepResult<TaskEnd> {
        if self.assignment.is_open
            && let Some(end) = self.attach().await?
        {
            return Ok(end);
        }
        loop {
            let end = self.look_up().await?;
            if end.result.status != TaskStatus::Pending || !self.may_assign(permission) {
                return Ok(end);
            }
            // The worker would refuse the turn too.
            Client(&self.job.run.store.codex).check_takes_turns(&self.job.run.options.thread)?;
            let exchange = Exchange::new(self.dispatcher, self.job)?;
            let stop = &self.job.stop.scripts;
            if let Some(assigned) = stop.run_until_cancelled(self.assign(&exchange)).await {
                assigned?;
            }
            if let Some(end) = self.collect(&exchange, false).await? {
                if self.has_branch_moved(&end).await? {
                    continue;
                }
                return Ok(end);
            }
            if self.may_assign(permission) {
                tracing::warn!(
                    "{}: Temporal or the remote has lost it, so it is sent again",
                    self.job.task.name
                );
                sleep(PAUSE_BEFORE_REPEAT).await;
            }
        }
    }

    /// The task's steps know nothing of work that never arrived, so they take a task that has failed for that as pending.
    async fn look_up(&self) -> journal::Result<TaskEnd> {
        let job = self.job;
        let mut end = run_here(job, Permission::LookUp).await?;
        if end.result.status != TaskStatus::Pending || job.is_repair {
            return Ok(end);
        }
        let store = job.run.store.open(&job.task.name).await?;
        let TaskRecord {
            progress, last_end, ..
        } = store.record();
        let is_taken_up = job.run.options.retry_failed
            || job.commands.lock().are_ahead_of(progress.taken_commands);
        if progress.has_lost_work && last_end.result.status == TaskStatus::Failed && !is_taken_up {
            end.result = last_end.result.clone();
            end.result.is_from_this_run = false;
        }
        Ok(end)
    }

    /// Collects the assignment that an earlier run has left open. `None` unless the task's end in it is
    /// all that this run asks for.
    async fn attach(&mut self) -> StepResult<Option<TaskEnd>> {
        let is_outdated = self.assignment.digest != self.digest()?;
        let exchange = Exchange::new(self.dispatcher, self.job)?;
        let Some(end) = self.collect(&exchange, is_outdated).await? else {
            return Ok(None);
        };
        let has_new_commands = self.job.commands.lock().are_ahead_of(end.taken_commands);
        let is_retried =
            self.job.run.options.retry_failed && end.result.status == TaskStatus::Failed;
        if is_outdated || has_new_commands || is_retried || self.has_branch_moved(&end).await? {
            return Ok(None);
        }
        Ok(Some(end))
    }

    /// Whether a task has completed on another commit than the tip, which a worker cannot see.
    async fn has_branch_moved(&self, end: &TaskEnd) -> crate::Result<bool> {
        let (TaskStatus::Completed, Some(source)) = (end.result.status, &end.source) else {
            return Ok(false);
        };
        let tip = Branch::new(&self.dispatcher.repository, &source.branch)
            .tip()
            .await?;
        Ok(tip.is_some_and(|tip| tip != source.commit))
    }

    fn may_assign(&self, permission: Permission) -> bool {
        permission == Permission::Run
            && !self.job.stop.scripts.is_cancelled()
            && !self.dispatcher.withdraw.is_cancelled()
    }

    /// An open assignment is taken back if this has changed.
    fn digest(&self) -> StepResult<String> {
        let terms = Terms::of(&self.job.task, &self.job.run.options)?;
        let commands = self.job.commands.lock();
        let mut all = json!([
            terms,
            self.dispatcher.cluster.queue,
            commands.redos,
            commands.is_cancelled
        ]);
        if self.job.is_repair {
            all = json!({"repair": all});
        }
        Ok(format!("{:.32x}", Sha256::digest(all.to_string())))
    }

    fn id(&self) -> AssignmentId {
        self.dispatcher
            .id(&self.job.task.name, self.assignment.number)
    }

    async fn store_assignment(&self) -> journal::Result<()> {
        let (run, name) = (&self.job.run, &self.job.task.name);
        self.dispatcher
            .store_assignment(run, name, &self.assignment)
            .await
    }

    /// The assignment is stored before anything is sent, so that a later run knows what to look for.
    async fn assign(&mut self, exchange: &Exchange<'_>) -> StepResult {
        let dispatcher = self.dispatcher;
        let digest = self.digest()?;
        let input = exchange
            .pack(Terms::of(&self.job.task, &self.job.run.options)?)
            .await?;
        self.assignment = Assignment {
            number: self.assignment.number + 1,
            is_open: true,
            digest,
            worker: None,
        };
        self.store_assignment().await?;

        let request = Request {
            version: VERSION,
            queue: dispatcher.cluster.queue.clone(),
            lease: LeaseTimes(dispatcher.cluster.lease),
            id: self.id(),
            base: dispatcher.repository.base.clone(),
            input,
        };
        if let Err(error) = self.push_input(exchange, &request).await {
            self.close_assignment().await?;
            return Err(error.into());
        }
        let execution = dispatcher.execution(&request.id);
        let start = || execution.start(&request, &self.job.task.name);
        dispatcher.persist(Trouble::Server, start).await;
        Ok(())
    }

    /// It waits for a remote that is away, and fails only if that refuses this very parcel.
    async fn push_input(
        &self,
        exchange: &Exchange<'_>,
        Request {
            id, input, base, ..
        }: &Request,
    ) -> crate::Result<()> {
        let (remote, transit) = (&self.dispatcher.remote, &exchange.transit);
        let mut refused_pushes = 0;
        while let Err(cause) = remote.push(transit, input, &id.input_ref()).await {
            let probed = remote.push(transit, base, &id.probe_ref()).await;
            refused_pushes = self
                .dispatcher
                .note(Trouble::Remote, probed)
                .map_or(0, |()| refused_pushes + 1);
            if refused_pushes == MAX_REFUSED_PUSHES {
                return Err(git_error(format!(
                    "the remote refuses the task's parcel: {cause}"
                )));
            }
            sleep(PAUSE_BEFORE_REPEAT).await;
        }
        self.dispatcher.trouble_has_passed(Trouble::Remote);
        Ok(())
    }

    async fn close_assignment(&mut self) -> journal::Result<()> {
        self.assignment.is_open = false;
        self.store_assignment().await?;
        // What this leaves is removed when the run ends.
        let Dispatcher {
            remote, repository, ..
        } = self.dispatcher;
        let _ = remote.remove_refs(repository, &self.id().task_refs()).await;
        Ok(())
    }

    /// Waits for the workflow's end, takes in its work, and closes the assignment. `None` if the task
    /// is unfinished.
    async fn collect(
        &mut self,
        exchange: &Exchange<'_>,
        recalls: bool,
    ) -> StepResult<Option<TaskEnd>> {
        if !self.assignment.is_open {
            return Ok(None);
        }
        let outcome = self.follow(exchange, recalls).await?;
        let taken = match &outcome {
            Some(Outcome::Ended(saved)) => self.take_end(exchange, saved).await,
            Some(failure) => self
                .take_latest_parcel(exchange, failure.has_lost_work())
                .await
                .map(|()| None),
            None => self
                .take_latest_parcel(exchange, self.assignment.worker.is_some())
                .await
                .map(|()| None),
        };
        let end = match taken {
            // Work that cannot be taken in is kept for the next run, unless a redo drops it anyway.
            Err(StepError::Task(_)) if self.is_to_be_redone().await? => None,
            taken => taken?,
        };
        exchange.interrupt_running_turns().await?;
        self.close_assignment().await?;

        let has_lost_work = outcome.as_ref().is_some_and(Outcome::has_lost_work);
        match outcome.and_then(Outcome::into_error) {
            Some(error) => Ok(Some(self.fail_on_worker(error, has_lost_work).await?)),
            None => Ok(end),
        }
    }

    async fn follow(
        &mut self,
        exchange: &Exchange<'_>,
        mut recalls: bool,
    ) -> StepResult<Option<Outcome>> {
        let dispatcher = self.dispatcher;
        let execution = dispatcher.execution(&self.id());
        let mut outcome = pin!(dispatcher.persist(Trouble::Server, || execution.outcome()));
        let mut watch = Watch::new(dispatcher, self.job, exchange, &execution, self.id());
        let mut given_up = None;
        let outcome = loop {
            tokio::select! {
                outcome = &mut outcome => break outcome.or(given_up),
                () = self.job.stop.scripts.cancelled(), if !recalls => recalls = true,
                () = watch.pause() => {}
            }
            let worker = watch.look().await?;
            if worker.is_some() && worker != self.assignment.worker {
                self.assignment.worker = worker;
                self.store_assignment().await?;
            }
            given_up = given_up.or_else(|| watch.reason_to_give_up());
            recalls |= given_up.is_some();
            recalls |= dispatcher.withdraw.is_cancelled() && self.assignment.worker.is_none();
            if recalls {
                watch.recall().await;
            } else {
                watch.send_updates().await;
            }
        };
        if outcome.as_ref().is_some_and(Outcome::has_lost_work) {
            watch.write_off_unsaved_tokens();
        }
        self.reason_of_refusal = watch
            .reason_of_refusal()
            .filter(|_| matches!(outcome, Some(Outcome::Failed(_))));
        Ok(outcome)
    }

    async fn is_to_be_redone(&self) -> StepResult<bool> {
        let store = self.job.run.store.open(&self.job.task.name).await?;
        Ok(self.job.commands.lock().redos > store.record().progress.taken_commands.redos)
    }

    /// For a workflow that has ended with no parcel as its result. Temporal then no longer tells the
    /// last heartbeat, but the last worker that has pushed went on from there, and no other can follow it.
    async fn take_latest_parcel(
        &self,
        exchange: &Exchange<'_>,
        mut has_lost_work: bool,
    ) -> StepResult {
        let (dispatcher, pattern) = (self.dispatcher, self.id().own_ref('*'));
        let list = || dispatcher.remote.list(&exchange.transit, &pattern);
        let refs = dispatcher.persist(Trouble::Remote, list).await;
        let saved_in = |(name, commit): (String, _)| {
            let attempt = name.rsplit('/').next()?.parse().ok()?;
            Some(Saved { attempt, commit })
        };
        if let Some(saved) = refs
            .into_iter()
            .filter_map(saved_in)
            .max_by_key(|saved| saved.attempt)
            && self.fetch(exchange, &saved).await
        {
            has_lost_work = !exchange.unpack(&saved).await?;
        }
        if has_lost_work {
            exchange.note_lost_work().await?;
        }
        Ok(())
    }

    /// Returns false if someone has removed the parcel from the remote.
    async fn fetch(&self, exchange: &Exchange<'_>, saved: &Saved) -> bool {
        let id = self.id();
        let fetch = || exchange.fetch(&id, saved);
        self.dispatcher.persist(Trouble::Remote, fetch).await
    }

    async fn take_end(
        &self,
        exchange: &Exchange<'_>,
        saved: &Saved,
    ) -> StepResult<Option<TaskEnd>> {
        // The watch may have taken the last parcel in already, since a heartbeat names it too.
        let mut end = exchange.take_end(saved);
        if end.is_none() {
            if !self.fetch(exchange, saved).await {
                return Ok(None);
            }
            exchange.unpack(saved).await?;
            end = exchange.take_end(saved);
        }
        let mut end = end.ok_or_else(|| damaged(END, "it is missing"))?;
        end.result.is_from_this_run = true;
        // Unless this run has stopped it, it goes on.
        let is_unfinished = end.result.status == TaskStatus::Interrupted;
        if is_unfinished && !self.job.stop.scripts.is_cancelled() {
            return Ok(None);
        }
        Ok(Some(end))
    }

    /// Other tasks will probably meet the same, so several in a row halt the run.
    async fn fail_on_worker(
        &mut self,
        error: Error,
        has_lost_work: bool,
    ) -> journal::Result<TaskEnd> {
        // The workers' names make no difference. Those that were lost end the message, and any other begins it.
        let is_of_lost_workers = error.kind() == ErrorKind::WorkersLost;
        let signature_of = |message: &str| {
            let (start, rest) = message.split_once(": ").unwrap_or((message, message));
            signature_of(if is_of_lost_workers { start } else { rest })
        };
        let signature = signature_of(&error.to_string());
        let earlier = self.earlier_error.as_deref().map(signature_of);
        let error = error.with_reason(self.reason_of_refusal);
        let mut end = self.fail(&error, has_lost_work).await?;
        end.fault = Some(SharedFault::Repeating {
            is_as_before: earlier.as_ref() == Some(&signature),
            signature,
        });
        Ok(end)
    }

    /// The failure is none of the task's steps', so the next run tries again without being asked to,
    /// unless work was lost.
    async fn fail(&mut self, error: &Error, has_lost_work: bool) -> journal::Result<TaskEnd> {
        let worker = self.assignment.worker.clone();
        if self.assignment.is_open && self.assignment.worker.take().is_some() {
            self.store_assignment().await?;
        }
        let mut end = run_here(self.job, Permission::LookUp).await?;
        Ending::Failed(Failure::from(error)).write_to(&mut end.result);
        end.result.is_from_this_run = true;
        end.result.worker = worker.or(end.result.worker);
        if !self.job.is_repair {
            let mut store = self.job.run.store.open(&self.job.task.name).await?;
            store.apply(Fact::GaveUp { has_lost_work }).await?;
            store.store_end(&end.result, false).await?;
        }
        Ok(end)
    }
}
