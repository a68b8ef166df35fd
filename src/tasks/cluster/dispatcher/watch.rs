//! Keeps a run and the worker of one of its tasks up to date with each other.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::exchange::Exchange;
use super::execution::{Execution, Sighting};
use super::state::{Dispatcher, Trouble, in_one_line};
use crate::FailureReason;
use crate::tasks::cluster::messages::{AssignmentId, Heartbeat, Outcome, Saved, Update};
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::store::Phase;
use crate::tasks::work::{Job, STEP_TARGET};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// The pause grows with the number of open tasks, so that up to 250 of them make 50 calls a second.
const PAUSE_FOR_EACH_TASK: Duration = Duration::from_millis(20);
const USUAL_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const NO_WORKER_AFTER: Duration = Duration::from_secs(3);
/// A longer one waits until the worker has ended the task, and then goes through Git.
const MAX_SIGNALLED_PROMPT_BYTES: usize = 32 << 10;

/// A free worker that is willing would have had its turn before another has refused the task this often.
const MAX_REFUSALS: u32 = 6;

pub(super) struct Watch<'a> {
    dispatcher: &'a Dispatcher,
    job: &'a Job,
    exchange: &'a Exchange<'a>,
    execution: &'a Execution,
    id: AssignmentId,
    pause: Duration,
    /// The worker that has the task now.
    worker: Option<String>,
    /// When it last went to a worker, or to the queue.
    since: Instant,
    /// As it was at the latest look.
    heartbeat: Heartbeat,
    /// The refusals that it had when a worker that has not refused it was last seen at work on another task.
    excused_refusals: Option<BTreeMap<String, u32>>,
    unpacked: Option<Saved>,
    last_warning: Option<String>,
    /// Prompts that follow a later redo are not for this worker.
    redos: u32,
    sent_prompts: usize,
    has_sent_overrun: bool,
    has_recalled: bool,
    has_told_refusal: bool,
}

impl<'a> Watch<'a> {
    pub(super) fn new(
        dispatcher: &'a Dispatcher,
        job: &'a Job,
        exchange: &'a Exchange<'a>,
        execution: &'a Execution,
        id: AssignmentId,
    ) -> Self {
        Self {
            dispatcher,
            job,
            exchange,
            execution,
            id,
            pause: FIRST_PAUSE,
            worker: None,
            since: Instant::now(),
            heartbeat: Heartbeat::default(),
            excused_refusals: None,
            unpacked: None,
            last_warning: None,
            redos: job.commands.lock().redos,
            sent_prompts: 0,
            has_sent_overrun: false,
            has_recalled: false,
            has_told_refusal: false,
        }
    }

    /// Waits until the next look is due.
    pub(super) async fn pause(&mut self) {
        tokio::time::sleep(self.pause).await;
        let open = u32::try_from(self.dispatcher.open.lock().len()).unwrap_or(u32::MAX);
        let longest = (PAUSE_FOR_EACH_TASK * open).clamp(USUAL_PAUSE, LONGEST_PAUSE);
        self.pause = (self.pause * 2).min(longest);
    }

    /// Takes in what has been saved since the last look. Returns the worker that has the task.
    pub(super) async fn look(&mut self) -> StepResult<Option<String>> {
        let sighting = self
            .dispatcher
            .note(Trouble::Server, self.execution.look().await);
        if sighting.is_none() && self.worker.is_none() {
            // No worker can take the task while the server is away.
            self.since = Instant::now();
        }
        let Some(Some(Sighting {
            worker,
            heartbeat,
            setback,
        })) = sighting
        else {
            return Ok(None);
        };
        self.heartbeat = heartbeat.clone();
        self.excuse_refusals();
        if worker != self.worker {
            self.write_off_unsaved_tokens();
        }
        let is_old_refusal = |setback: &String| {
            heartbeat.last_refusal.as_ref() == Some(setback) && self.has_told_refusal
        };
        if let Some(warning) = heartbeat
            .trouble
            .or(setback.filter(|it| !is_old_refusal(it)))
        {
            self.warn(warning);
        }
        self.has_told_refusal = heartbeat.last_refusal.is_some();
        // A worker that has refused it has it only for the moment that it takes to refuse again.
        self.set_worker(worker.filter(|name| !heartbeat.refusals.contains_key(name)));
        self.show(heartbeat.phase);
        if let Some(saved) = heartbeat.saved
            && self.unpacked.as_ref() != Some(&saved)
        {
            self.unpack(saved).await?;
        }
        // Once a worker has been told of an overrun, it counts the tokens of the others too.
        if heartbeat.tokens > 0 && self.worker.is_some() && !self.has_sent_overrun {
            let unsaved = heartbeat
                .tokens
                .saturating_sub(self.exchange.tokens_in_journal().await?);
            self.dispatcher
                .unsaved_tokens
                .lock()
                .insert(self.job.task.name.clone(), unsaved);
        }
        Ok(self.worker.clone())
    }

    /// The outcome of a task that no worker will bring to an end, if this is one.
    pub(super) fn reason_to_give_up(&self) -> Option<Outcome> {
        let excused = self
            .excused_refusals
            .as_ref()
            .filter(|_| self.worker.is_none())?;
        // Within a lease, a worker that was only cut off would have come back for it.
        if let Some(cause) = self.heartbeat.too_many_lost_workers()
            && self.since.elapsed() > self.dispatcher.cluster.lease
        {
            return Some(Outcome::WorkersLost(cause));
        }
        let counted = |(worker, count): (&String, &u32)| {
            count.saturating_sub(excused.get(worker).copied().unwrap_or(0))
        };
        let is_unwanted = self
            .heartbeat
            .refusals
            .iter()
            .map(counted)
            .any(|count| count >= MAX_REFUSALS);
        self.heartbeat
            .last_refusal
            .clone()
            .filter(|_| is_unwanted)
            .map(Outcome::Failed)
    }

    pub(super) fn reason_of_refusal(&self) -> Option<FailureReason> {
        self.heartbeat.reason_of_refusal
    }

    /// Those from before the first look are excused too, since an earlier run may have had a reason to wait.
    fn excuse_refusals(&mut self) {
        let refusals = &self.heartbeat.refusals;
        let is_willing_worker_busy = self
            .dispatcher
            .held
            .lock()
            .keys()
            .any(|worker| !refusals.contains_key(worker));
        if is_willing_worker_busy || self.excused_refusals.is_none() {
            self.excused_refusals = Some(refusals.clone());
        }
    }

    /// No parcel will bring the tokens that the task's worker has told of, and they still count against the budget.
    pub(super) fn write_off_unsaved_tokens(&self) {
        let unsaved = self
            .dispatcher
            .unsaved_tokens
            .lock()
            .remove(&self.job.task.name);
        self.dispatcher
            .lost_tokens
            .fetch_add(unsaved.unwrap_or(0), Ordering::Relaxed);
    }

    fn warn(&mut self, warning: String) {
        if self.last_warning.as_ref() != Some(&warning) {
            tracing::warn!("{}: {}", self.job.task.name, in_one_line(&warning));
            self.last_warning = Some(warning);
        }
    }

    fn set_worker(&mut self, worker: Option<String>) {
        if worker == self.worker {
            return;
        }
        let dispatcher = self.dispatcher;
        let mut held = dispatcher.held.lock();
        if let Some(count) = self.worker.as_ref().and_then(|worker| held.get_mut(worker)) {
            *count -= 1;
        }
        held.retain(|_, count| *count > 0);
        if let Some(worker) = &worker {
            tracing::info!(target: STEP_TARGET, "{}: on the worker {worker}", self.job.task.name);
            *held.entry(worker.clone()).or_default() += 1;
            dispatcher.held_has_grown.notify_one();
            dispatcher.trouble_has_passed(Trouble::NoWorker);
        }
        self.worker = worker;
        self.since = Instant::now();
    }

    fn show(&self, phase: Option<Phase>) {
        let dispatcher = self.dispatcher;
        let phase = self
            .worker
            .as_ref()
            .map(|_| phase.unwrap_or(Phase::Preparing));
        self.job
            .run
            .store
            .events
            .set_phase(&self.job.task.name, phase);
        if self.worker.is_some() {
            return;
        }
        if self.since.elapsed() > NO_WORKER_AFTER
            && self.heartbeat.refusals.is_empty()
            && dispatcher.held.lock().is_empty()
        {
            let warning = format!(
                "no worker takes tasks from the queue {:?}: start a Worker, \
                 unless all are busy with other runs",
                dispatcher.cluster.queue
            );
            dispatcher.warn_once(Trouble::NoWorker, &warning);
        }
    }

    /// A parcel that cannot be taken in is passed over, since each later one includes its work.
    async fn unpack(&mut self, saved: Saved) -> StepResult {
        let fetch = self.exchange.fetch(&self.id, &saved);
        if self.dispatcher.note(Trouble::Remote, fetch.await) != Some(true) {
            return Ok(());
        }
        // No token may count both as unsaved and in the journal.
        self.dispatcher
            .unsaved_tokens
            .lock()
            .remove(&self.job.task.name);
        match self.exchange.unpack(&saved).await {
            Ok(_) => {}
            Err(StepError::Task(error)) => self.warn(error.to_string()),
            Err(error @ StepError::Journal(_)) => return Err(error),
        }
        self.unpacked = Some(saved);
        Ok(())
    }

    /// Asks the worker to stop and hand in its work. A task that none has just leaves the queue.
    pub(super) async fn recall(&mut self) {
        if !self.has_recalled {
            let cancelled = self.execution.cancel().await;
            self.has_recalled = self.dispatcher.note(Trouble::Server, cancelled).is_some();
        }
    }

    /// The worker passes over the prompts that it knows already.
    pub(super) async fn send_updates(&mut self) {
        while let Some(prompt) = self.next_prompt()
            && self.send(prompt).await
        {
            self.sent_prompts += 1;
        }
        let used = self.dispatcher.tokens_used(&self.job.run.store.codex);
        let budget = self.job.run.options.codex.token_budget;
        if !self.has_sent_overrun && budget.is_some_and(|budget| used >= budget) {
            self.has_sent_overrun = self.send(Update::OverBudget { used }).await;
        }
    }

    /// They have to arrive in order, since a turn's key is its prompt's position.
    fn next_prompt(&self) -> Option<Update> {
        let commands = self.job.commands.lock();
        let (id, prompt, _) = commands.messages().nth(self.sent_prompts)?;
        if commands.redos != self.redos || prompt.len() > MAX_SIGNALLED_PROMPT_BYTES {
            return None;
        }
        let prompt = prompt.to_owned();
        Some(Update::Prompt { id, prompt })
    }

    async fn send(&self, update: Update) -> bool {
        let sent = self.execution.send(update).await;
        self.dispatcher.note(Trouble::Server, sent).is_some()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.set_worker(None);
        self.dispatcher
            .unsaved_tokens
            .lock()
            .remove(&self.job.task.name);
        self.job
            .run
            .store
            .events
            .set_phase(&self.job.task.name, None);
    }
}
