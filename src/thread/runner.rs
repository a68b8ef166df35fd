//! The life of a turn once its thread is free: wait for a slot, make an attempt, and try again if
//! the retry policy says so.

use std::future::pending;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::Recipient;

use super::accepted_turn::AcceptedTurn;
use super::failures::Failures;
use super::new_turn::CALLBACK_GRACE;
use super::shared::ThreadShared;
use crate::error::{Error, FailureReason, Result};
use crate::input::Input;
use crate::options::RetryPolicy;
use crate::outcome::{Spend, Transcript, Turn};
use crate::protocol::Usage;
use crate::resume;
use crate::runtime::QueueEntry;
use crate::shortage::Shortage;
use crate::transport::{AttemptRequest, Cost, ThreadTarget};
use crate::turn::{
    AttemptReport, AttemptState, BackgroundProcesses, Broadcast, Limits, Observers, Stage,
    StopReason, Timeout, TurnActor, decide_outcome, sleep_past,
};

/// A shortage that is only inferred from how the CLI failed may be some other fault, so a turn
/// waits out no more than this many.
const MAX_INFERRED_SHORTAGES: u8 = 5;
/// Turns that have lent their slots may be all that holds what is short, and the queue would then let this
/// turn try again at once.
const PAUSE_FOR_LENDERS: Duration = Duration::from_millis(100);

pub(super) struct TurnRunner {
    thread: Arc<ThreadShared>,
    thread_actor: Recipient<Broadcast>,
    turn: Arc<AcceptedTurn>,
    attempts: u32,
    attempt_began: Instant,
    failures: Failures,
    inferred_shortages: u8,
    /// The thread is new with this turn, and is no fork.
    created_thread: bool,
    /// It starts with the first attempt.
    timeout: Option<Timeout>,
    prompt_arrived: bool,
    spend: Spend,
    /// The tokens of an earlier turn are unreported, and would pass for this one's.
    usage_is_mixed: bool,
    last_failure: Option<Error>,
    transcript: Transcript,
    background_processes: Option<Box<BackgroundProcesses>>,
}

impl TurnRunner {
    pub(super) fn new(
        thread: Arc<ThreadShared>,
        thread_actor: Recipient<Broadcast>,
        turn: Arc<AcceptedTurn>,
    ) -> Self {
        Self {
            created_thread: thread.target() == ThreadTarget::New,
            thread,
            thread_actor,
            turn,
            attempts: 0,
            attempt_began: Instant::now(),
            failures: Failures::default(),
            inferred_shortages: 0,
            timeout: None,
            prompt_arrived: false,
            spend: Spend::default(),
            usage_is_mixed: false,
            last_failure: None,
            transcript: Transcript::default(),
            background_processes: None,
        }
    }

    pub(super) async fn run(mut self: Box<Self>, queue_entry: QueueEntry) -> Result<Turn> {
        let mut report = match self.make_attempts(Arc::new(queue_entry)).await {
            Ok(report) => report,
            Err(reason) => Box::new(AttemptReport::stopped_waiting(
                reason,
                self.last_failure.as_ref(),
            )),
        };
        // A callback may be waiting for a correction to arrive.
        #[cfg(feature = "app-server")]
        self.turn.shared.end_steering();
        if let Some(reason) = self.wait_for_callbacks(&report).await {
            report.overrule(reason);
        }

        let outcome = decide_outcome(&report);
        match self.background_processes.take() {
            Some(processes) if outcome.is_ok() => processes.spare().await,
            Some(processes) => processes.kill().await,
            None => {}
        }
        #[cfg(feature = "journal")]
        let turn = self.turn.clone();
        let outcome = match outcome {
            Ok(thread_usage) => Ok(self.into_turn(report.end.cost, thread_usage)),
            Err(error) => Err(self.into_error(error)),
        };
        #[cfg(feature = "journal")]
        let outcome = turn.store(outcome).await;
        outcome
    }

    /// Returns the report of the last attempt, or why the turn was stopped while it waited.
    async fn make_attempts(
        &mut self,
        queue_entry: Arc<QueueEntry>,
    ) -> Result<Box<AttemptReport>, StopReason> {
        loop {
            let brake = &self.turn.group.brake;
            let probe = self
                .unless_stopped(queue_entry.wait_to_start(brake))
                .await?;
            self.begin_attempt()?;
            *self.turn.probe.lock() = probe;
            let report = self.make_attempt(&queue_entry).await;
            let probe = self.turn.probe.lock().take();
            let Err(error) = decide_outcome(&report) else {
                if let Some(probe) = probe {
                    probe.succeeded();
                }
                return Ok(report);
            };

            if let Some(shortage) = self.shortage_to_wait_out(&error, &queue_entry) {
                self.take_back_attempt();
                if queue_entry.can_wait_for_lenders() {
                    self.unless_stopped(tokio::time::sleep(PAUSE_FOR_LENDERS))
                        .await?;
                }
                queue_entry.requeue_after_shortage(shortage);
                continue;
            }

            let Some(backoff) = self.backoff_after(&error, &report, probe.is_some()) else {
                return Ok(report);
            };
            tracing::info!(
                parent: &self.turn.span,
                attempt = self.attempts,
                kind = ?error.kind(),
                ?backoff,
                "retrying"
            );
            self.last_failure = Some(error);
            self.set_stage(Stage::Backoff);
            queue_entry.free_slot();
            drop(probe);
            self.unless_stopped(tokio::time::sleep(backoff)).await?;
        }
    }

    fn begin_attempt(&mut self) -> Result<(), StopReason> {
        if self.attempts == 0 {
            let account = &self.turn.group.account;
            account.check().map_err(StopReason::OverBudget)?;
            let length = self.turn.options.timeout;
            self.timeout = length.map(|length| Timeout::new(Instant::now(), length));
            self.failures.begin(self.turn.group.brake.answers());
        }
        #[cfg(feature = "metrics")]
        self.turn.shared.record_start();
        self.attempts += 1;
        self.attempt_began = Instant::now();
        self.set_stage(Stage::Running);
        Ok(())
    }

    fn shortage_to_wait_out(
        &mut self,
        error: &Error,
        queue_entry: &QueueEntry,
    ) -> Option<Shortage> {
        let shortage = error.shortage()?;
        if queue_entry.has_run_alone() {
            return None;
        }
        let is_inferred = error.exit_status().is_some();
        if is_inferred {
            if self.inferred_shortages == MAX_INFERRED_SHORTAGES {
                return None;
            }
            self.inferred_shortages += 1;
        }
        Some(shortage)
    }

    /// An attempt that could not start for a shortage does not count, and starts no timeout.
    fn take_back_attempt(&mut self) {
        self.attempts -= 1;
        if self.attempts == 0 {
            self.timeout = None;
        }
        self.set_stage(Stage::Waiting);
    }

    fn set_stage(&self, stage: Stage) {
        let mut status = self.turn.shared.status();
        status.stage = stage;
        status.attempt = self.attempts;
    }

    /// If the thread turns out never to have been saved, the same attempt starts it afresh.
    async fn make_attempt(&mut self, queue_entry: &Arc<QueueEntry>) -> Box<AttemptReport> {
        if self.thread.is_ephemeral(&self.turn) {
            self.start_afresh();
        }
        loop {
            let had_id = self.thread.id().is_some();
            let mut report = self.run_turn_actor(queue_entry).await;
            if let Err(error) = decide_outcome(&report)
                && had_id
                && resume::must_start_afresh(&error, self.thread.is_saved())
            {
                self.start_afresh();
                continue;
            }

            // Without an id there is no thread to continue, whatever the CLI has seen.
            if report.end.prompt_arrived && self.thread.id().is_some() {
                self.prompt_arrived = true;
            }
            self.transcript
                .add_attempt(mem::take(&mut report.transcript));
            return report;
        }
    }

    /// Makes the next attempt open a new thread, with the original prompt.
    fn start_afresh(&mut self) {
        self.thread.forget_id();
        self.prompt_arrived = false;
    }

    async fn run_turn_actor(&mut self, queue_entry: &Arc<QueueEntry>) -> Box<AttemptReport> {
        let turn = self.turn.clone();
        let target = self.thread.target();
        let begins_this_turns_usage =
            self.attempts == 1 || !matches!(target, ThreadTarget::Resume(_));
        let request = AttemptRequest {
            target,
            input: self.next_input(),
            meter: self.thread.meter.clone(),
            source_meter: self.thread.source_meter(),
            keep_background_processes: turn.keep_background_processes,
            is_alone: queue_entry.has_run_alone(),
            #[cfg(feature = "app-server")]
            links: turn.links(queue_entry),
        };
        let limits = Limits {
            timeout: self.timeout,
            stall_timeout: turn.options.stall_timeout,
            exit_grace: turn.client.options.exit_grace,
            cancel_grace: turn.client.options.cancel_grace,
        };
        let state = Box::new(AttemptState::new(
            limits,
            turn.options.keep_items,
            Instant::now(),
        ));
        let observers = Observers {
            turn: turn.shared.clone(),
            thread_actor: self.thread_actor.clone(),
            span: turn.span.clone(),
        };

        let (report, background_processes) = TurnActor::run(
            &turn.client.connector,
            &turn.prepared,
            request,
            state,
            observers,
        )
        .await;

        self.background_processes = background_processes.map(Box::new);
        if begins_this_turns_usage {
            self.usage_is_mixed = report.end.cost.follows_unknown;
        }
        self.thread.attempt_ended(&report.end);
        self.spend.add(report.end.cost.spend());
        self.transcript.history_id = report.end.history_id.clone();
        if !turn.names_model
            && let Some(model) = &report.end.model
        {
            turn.span.record("model", model.as_str());
        }
        self.transcript.has_untold_usage |= report.end.cost.has_untold_usage;
        self.transcript.edits.add(report.end.edits);
        turn.group.account.add(report.end.cost.uncharged());
        #[cfg(feature = "metrics")]
        crate::metrics::attempt_ended(report.end.cost.spend());
        report
    }

    /// The turn's own input, or for a retry the continuation prompt if the model has had that
    /// input.
    fn next_input(&self) -> Arc<Input> {
        match resume::continuation(self.prompt_arrived, &self.turn.options) {
            Some(continuation) => Arc::new(continuation),
            None => self.turn.input.clone(),
        }
    }

    /// How long to wait before the next attempt, if there is to be one.
    fn backoff_after(
        &mut self,
        error: &Error,
        report: &AttemptReport,
        was_probe: bool,
    ) -> Option<Duration> {
        let turn = self.turn.clone();
        let brake = &turn.group.brake;
        let time_at_work = report
            .end
            .prompt_arrived
            .then(|| self.attempt_began.elapsed());
        self.failures
            .add(time_at_work, brake.answers(), Instant::now());

        let policy = turn.options.retry.as_ref()?;
        let backoff = policy.wait_after(error, self.attempts);
        // A turn that completed has done its work, whatever went wrong afterwards.
        let may_retry = report.end.completed.is_none();

        let outage_age = brake.outage_age(policy.outage_limit.unwrap_or_default());
        let time_lost = self
            .failures
            .time_in_outage(error, outage_age, Instant::now());
        if may_retry && time_lost.is_some_and(|time| policy.waits_out(error, time)) {
            self.wait_out_outage(error, policy, was_probe);
            return Some(backoff);
        }

        // The group's other turns are held back even if this one gives up.
        if error.reason() == Some(FailureReason::RateLimited) {
            brake.hold_for(backoff);
        }
        if may_retry && policy.allows(error, self.attempts - self.failures.waited_out) {
            return Some(backoff);
        }
        None
    }

    fn wait_out_outage(&mut self, error: &Error, policy: &RetryPolicy, was_probe: bool) {
        self.failures.waited_out += 1;
        let brake = &self.turn.group.brake;
        let is_rate_limit = error.reason() == Some(FailureReason::RateLimited);
        let pause_after = |failures| policy.wait_after(error, failures);
        let is_new = brake.report_failure(was_probe, is_rate_limit, pause_after);
        if is_new {
            let turns = match &self.turn.group.name {
                Some(name) => format!("the turns of the group {name:?}"),
                None => "all turns".to_owned(),
            };
            tracing::warn!("{turns} wait until the service answers again: {error}");
        }
        // Each try would add the prompt to the history once more. A thread that holds nothing else
        // is better left behind.
        if self.created_thread && !self.prompt_arrived {
            self.start_afresh();
        }
    }

    async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T, StopReason> {
        let timed_out = async {
            let (end, reason) = self.timeout_or_never().await;
            tokio::time::sleep(end.saturating_duration_since(Instant::now())).await;
            reason
        };
        tokio::select! {
            biased;
            reason = self.turn.shared.cancelled() => Err(reason),
            reason = timed_out => Err(reason),
            value = wait => Ok(value),
        }
    }

    /// When the timeout ends, and the reason to give then. Without one, it never returns.
    async fn timeout_or_never(&self) -> (Instant, StopReason) {
        if let Some(timeout) = self.timeout
            && let Some(end) = timeout.end()
        {
            return (end, StopReason::TimedOut(timeout.length()));
        }
        pending().await
    }

    /// Waits for `on_event` to finish, since it can still cancel the turn or panic. Returns the
    /// reason if the turn was stopped meanwhile.
    async fn wait_for_callbacks(&self, report: &AttemptReport) -> Option<StopReason> {
        let callbacks = self.turn.callbacks.as_ref()?;
        // The timeout may have run out while the host was suspended, so callbacks get some time for
        // the events that were read on waking.
        let mut grace_ends = Instant::now();
        if !matches!(report.stop, Some(StopReason::TimedOut(_))) {
            grace_ends += CALLBACK_GRACE;
        }
        let timed_out = async {
            let (end, reason) = self.timeout_or_never().await;
            sleep_past(end.max(grace_ends)).await;
            reason
        };
        tokio::select! {
            biased;
            () = callbacks.caught_up() => {}
            _ = self.turn.shared.cancelled() => {}
            reason = timed_out => self.turn.shared.cancel(reason),
        }
        self.turn.shared.cancel_reason()
    }

    /// If the last attempt's cost is known, it includes that of earlier ones whose cost was not.
    fn into_turn(mut self, last_cost: Cost, thread_usage: Usage) -> Turn {
        if self.turn.input.is_compaction {
            self.transcript.excuse_from_answer();
        }
        let is_known = last_cost.usage.is_some() && !self.usage_is_mixed;
        let usage = is_known.then_some(self.spend.usage);
        self.transcript
            .into_turn(self.thread.id(), usage, thread_usage, self.attempts)
    }

    fn into_error(self, mut error: Error) -> Error {
        let details = error.details_mut();
        details.partial_items = self.transcript.items;
        details.attempts = self.attempts;
        details.thread_id = self.thread.id();
        details.usage = self.spend.usage;
        details.has_unknown_cost = self.spend.unmetered > 0;
        details.others_were_answered = self.failures.others_were_answered;
        error
    }
}
