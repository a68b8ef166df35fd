//! The life of a turn once its thread is free: wait for a slot, run, and try again if the policy
//! says so.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::Recipient;

use super::accepted::AcceptedTurn;
use super::history::Cost;
use super::shared::ThreadShared;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::invocation::ThreadTarget;
use crate::options::ThreadOptions;
use crate::outcome::{Finished, Turn};
use crate::process::Launch;
use crate::protocol::{Item, Usage};
use crate::reason::FailureReason;
use crate::runtime::QueueEntry;
use crate::turn::{
    Attempt, AttemptState, BackgroundProcesses, Limits, Progress, Report, Stage, StopReason,
    Timeout, TurnActor, sleep_past,
};

/// How long callbacks that block are waited for, after a cancel or a timeout.
pub(super) const CALLBACK_GRACE: Duration = Duration::from_secs(1);

pub(super) struct TurnRunner {
    conversation: Arc<ThreadShared>,
    accepted: Arc<AcceptedTurn>,
    thread: Recipient<Progress>,
    count: u32,
    timeout: Option<Timeout>,
    /// No earlier turn has left tokens unreported, which would pass for this one's.
    clean_start: bool,
    usage: Option<Usage>,
    prompt_arrived: bool,
    last_failure: Option<String>,
    items: Vec<Item>,
    final_response: String,
    background_processes: Option<BackgroundProcesses>,
}

impl TurnRunner {
    pub(super) fn new(
        conversation: Arc<ThreadShared>,
        accepted: Arc<AcceptedTurn>,
        thread: Recipient<Progress>,
    ) -> Self {
        Self {
            conversation,
            accepted,
            thread,
            count: 0,
            timeout: None,
            clean_start: false,
            usage: None,
            prompt_arrived: false,
            last_failure: None,
            items: Vec::new(),
            final_response: String::new(),
            background_processes: None,
        }
    }

    pub(super) async fn run(mut self, place: QueueEntry) -> Result<Turn> {
        let mut result = self.until_settled(place).await;
        if let Some(callbacks) = &self.accepted.callbacks {
            // A callback may yet panic or cancel over the last events, and it must not matter how
            // late it runs.
            tokio::select! { biased; () = callbacks.caught_up() => {}, why = self.gave_up_on_callbacks(&result) => self.accepted.shared.cancel(why) }
            if let Some(why) = self.accepted.shared.cancel_reason() {
                result = Err(overrule(result.err(), why));
            }
        }
        match self.background_processes.take() {
            Some(processes) if result.is_ok() => processes.spare().await,
            Some(processes) => processes.kill().await,
            None => {}
        }
        match result {
            Ok(thread_usage) => Ok(Turn::new(Finished {
                thread_id: self.conversation.id(),
                items: self.items,
                final_response: self.final_response,
                usage: self.usage.filter(|_| self.clean_start),
                thread_usage,
                attempts: self.count,
            })),
            Err(error) => Err(error
                .with(|error| (error.partial_items, error.attempts) = (self.items, self.count))),
        }
    }

    /// On success, returns the thread's total.
    async fn until_settled(&mut self, place: QueueEntry) -> Result<Usage> {
        loop {
            self.unless_stopped(place.wait_for_slot()).await?;
            if self.count == 0 {
                self.accepted.client.open_turns.check_budget()?;
                self.timeout = self.accepted.options.timeout.map(|length| Timeout {
                    since: Instant::now(),
                    length,
                });
            }
            self.count += 1;
            self.set_stage(Stage::Running);

            // Boxed, so that a turn that only waits stays small.
            let report = Box::pin(self.attempt(place.has_run_alone())).await;
            if let Some(shortage) = report.result.as_ref().err().and_then(Error::shortage)
                && !place.has_run_alone()
            {
                self.take_back_attempt();
                place.step_back(shortage);
                continue;
            }

            let Some(backoff) = self.backoff_after(&report) else {
                return report.result;
            };
            self.set_stage(Stage::Backoff);
            place.free_slot();
            self.unless_stopped(tokio::time::sleep(backoff)).await?;
        }
    }

    fn set_stage(&self, stage: Stage) {
        self.accepted.shared.status(|status| {
            status.stage = stage;
            status.attempt = self.count;
        });
    }

    /// An attempt that could not start for a shortage does not count, and does not start the
    /// timeout.
    fn take_back_attempt(&mut self) {
        self.count -= 1;
        if self.count == 0 {
            self.timeout = None;
        }
        self.set_stage(Stage::Waiting);
    }

    async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            why = self.stopped() => Err(why.into_error(self.last_failure.as_deref())),
            value = wait => Ok(value),
        }
    }

    async fn stopped(&self) -> StopReason {
        let timed_out = async {
            let Some(timeout) = self.timeout else {
                return pending().await;
            };
            tokio::time::sleep(timeout.length.saturating_sub(timeout.since.elapsed())).await;
            StopReason::TimedOut(timeout.length)
        };
        tokio::select! { biased; why = self.accepted.shared.cancelled() => why, why = timed_out => why }
    }

    /// The timeout may have run out while the host was suspended, so it leaves callbacks some time
    /// for the events that were read on waking.
    async fn gave_up_on_callbacks(&self, result: &Result<Usage>) -> StopReason {
        let has_timed_out = result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::TimedOut);
        let grace = if has_timed_out {
            Duration::ZERO
        } else {
            CALLBACK_GRACE
        };
        let grace_ends = Instant::now() + grace;
        let timed_out = async {
            let Some((timeout, end)) = self
                .timeout
                .and_then(|timeout| Some((timeout, timeout.end()?)))
            else {
                return pending().await;
            };
            sleep_past(end.max(grace_ends)).await;
            StopReason::TimedOut(timeout.length)
        };
        tokio::select! { biased; why = self.accepted.shared.cancelled() => why, why = timed_out => why }
    }

    async fn attempt(&mut self, is_alone: bool) -> Report {
        let mut report = self.run_process(is_alone).await;
        let not_found = report
            .result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::ThreadNotFound);
        if not_found && self.conversation.forget_unsaved() {
            self.prompt_arrived = false;
            report = self.run_process(is_alone).await;
        }
        self.prompt_arrived |= report.prompt_arrived() && self.conversation.id().is_some();
        self.items.append(&mut report.seen.items);
        self.final_response = std::mem::take(&mut report.seen.final_response);
        report
    }

    async fn run_process(&mut self, is_alone: bool) -> Report {
        let (target, was_exact) = self
            .conversation
            .begin_attempt(self.accepted.thread_options.prior_usage);
        if self.count == 1 || !matches!(target, ThreadTarget::Resume(_)) {
            self.clean_start = was_exact;
        }
        let (mut report, background_processes) = self.start_process(target, is_alone).await;
        self.background_processes = background_processes;
        report.result = report
            .result
            .map_err(|error| name_missing_directory(error, &self.accepted.thread_options));

        let cost = match report.seen.thread_usage {
            Some(total) => Cost::Total(total),
            None if report.may_have_spent() => Cost::Unreported,
            None if report.reason() == Some(FailureReason::ThreadLocked) => Cost::SomebodyElses,
            None => Cost::Nothing,
        };
        let spend = self
            .conversation
            .end_attempt(was_exact, cost, report.seen.model_reached);
        self.accepted.client.open_turns.charge(spend);
        self.usage = (spend.unmetered == 0).then_some(spend.usage);
        report
    }

    fn start_process(
        &self,
        target: ThreadTarget,
        is_alone: bool,
    ) -> impl Future<Output = (Report, Option<BackgroundProcesses>)> + use<> {
        let AcceptedTurn {
            client,
            options,
            thread_options,
            ..
        } = &*self.accepted;
        let limits = Limits {
            timeout: self.timeout,
            stall_timeout: options.stall_timeout,
            exit_grace: client.options.exit_grace,
            cancel_grace: client.options.cancel_grace,
        };
        let resuming = if let ThreadTarget::Resume(id) = &target {
            Some(id.clone())
        } else {
            None
        };
        let attempt = Attempt {
            state: AttemptState::new(limits, options.keep_items, resuming, Instant::now()),
            shared: self.accepted.shared.clone(),
            thread: self.thread.clone(),
            max_line_bytes: client.options.max_line_bytes,
            span: self.accepted.span.clone(),
        };
        let launch = Launch {
            invocation: self.accepted.invocation.clone(),
            target,
            input: self.input(),
            schema: options.output_schema.clone(),
            may_spare_descendants: thread_options.keep_background_processes,
            may_use_last_descriptors: is_alone,
        };
        TurnActor::run(
            attempt,
            client.launcher.clone(),
            launch,
            client.runtime.spawn_pool(),
        )
    }

    fn input(&self) -> Arc<Input> {
        if self.prompt_arrived {
            Arc::new(self.accepted.options.get_continuation_prompt().into())
        } else {
            self.accepted.input.clone()
        }
    }

    fn backoff_after(&mut self, report: &Report) -> Option<Duration> {
        let (policy, error) = self
            .accepted
            .options
            .retry
            .as_ref()
            .zip(report.result.as_ref().err())?;
        let backoff = policy.backoff(self.count, fastrand::u8(..));
        if error.reason() == Some(FailureReason::RateLimited) {
            self.accepted.client.admission.hold_for(backoff);
        }
        // A turn that completed has done its work, whatever went wrong afterwards.
        if report.seen.thread_usage.is_some() || !policy.allows(error, self.count) {
            return None;
        }
        tracing::info!(parent: &self.accepted.span, attempt = self.count, kind = ?error.kind(), ?backoff, "retrying");
        self.last_failure = Some(error.to_string());
        Some(backoff)
    }
}

/// For this the CLI says only "No such file or directory". The folder may be made while a turn
/// waits, so it is not checked beforehand.
fn name_missing_directory(error: Error, options: &ThreadOptions) -> Error {
    match &options.working_directory {
        Some(directory) if error.kind() == ErrorKind::Exit && !directory.is_dir() => {
            error.with(|error| {
                error.message += &format!("; the working directory {directory:?} is not a folder")
            })
        }
        _ => error,
    }
}

/// The error for a stop that came after the child had ended, with what is known of the child.
fn overrule(earlier: Option<Error>, why: StopReason) -> Error {
    match (earlier, why.into_error(None)) {
        (Some(earlier), error) if earlier.kind() == error.kind() => earlier,
        (Some(earlier), error) => error.with(|error| {
            (error.stderr, error.exit_status) =
                (earlier.stderr().map(Into::into), earlier.exit_status())
        }),
        (None, error) => error,
    }
}
