//! Makes sense of the messages of one turn: its events, its cost, and whether it has to be stopped.

use std::sync::Arc;

use serde_json::{Value, json};

use super::extra_usage::{Extra, ExtraMeter};
use super::handlers::Handlers;
use super::inbox::{Incoming, Message, OVERFLOW_BYTES};
use super::items::{ServerItem, correction_id};
use super::links::Links;
use super::notifications::{Notification, ServerTurn, TURN_COMPLETED, TurnError, TurnStatus};
use super::output::Outbox;
use super::plan::Plan;
use super::reasons::reason_for_code;
use super::requests::Request;
use super::server::{Server, ServerEnd};
use super::thread::LoadedThread;
use super::translate::{Translator, config_warning, error_message};
use super::usage::Meter;
use super::wire::{Address, InputParams};
use crate::budget::Overrun;
use crate::error::{Error, ErrorKind};
use crate::protocol::item::Phase;
use crate::protocol::{ContextUsage, Event, HistoryId, ThreadId, Usage};
use crate::transport::attempt::{AttemptEnd, Cost};
use crate::transport::facts::Facts;
use crate::transport::rollout::SavedTurn;
use crate::warning::Warning;

/// What the model did last. After an answer and its usage, a turn is about to complete.
#[derive(Clone, Copy, PartialEq)]
enum Latest {
    Answer,
    PaidAnswer,
    Other,
}

pub(super) struct LiveTurn {
    plan: Arc<Plan>,
    server: Arc<Server>,
    links: Arc<Links>,
    /// The turn only compacts the thread.
    is_compaction: bool,
    outbox: Outbox,
    handlers: Handlers,
    translator: Translator,
    facts: Facts,
    /// Empty until the server has named the turn.
    id: String,
    model: Option<String>,
    has_prompt: bool,
    has_ended: bool,
    /// The model may be at a response. If that is cut off, it can be billed and is never reported.
    may_be_responding: bool,
    /// A notification could not be read, and may have told of tokens.
    has_lost_notification: bool,
    /// What the thread's own total has grown by.
    usage: Usage,
    context: Option<ContextUsage>,
    responses: u32,
    extra_usage: ExtraMeter,
    overrun: Option<Overrun>,
    latest: Latest,
    /// The latest word of the reviewer that the config has decide on approvals.
    reviewer_warning: Option<String>,
    /// We have asked the server to stop the turn.
    is_being_stopped: bool,
    /// Why events have been lost. No more are sent on.
    fault: Option<Error>,
    /// Refusals that the server has logged while it had other threads too.
    possible_refusals: Vec<Warning>,
    /// What this turn's model has been told. An ephemeral thread's comes as raw events.
    saved: SavedTurn,
}

impl LiveTurn {
    pub(super) fn new(
        plan: &Arc<Plan>,
        server: &Arc<Server>,
        links: &Arc<Links>,
        outbox: Outbox,
        is_compaction: bool,
    ) -> Self {
        Self {
            plan: plan.clone(),
            server: server.clone(),
            links: links.clone(),
            is_compaction,
            outbox,
            handlers: Handlers::new(plan.clone(), server.clone(), links.clone()),
            translator: Translator::default(),
            facts: Facts::default(),
            id: String::new(),
            model: None,
            has_prompt: false,
            has_ended: false,
            may_be_responding: false,
            has_lost_notification: false,
            usage: Usage::default(),
            context: None,
            responses: 0,
            extra_usage: ExtraMeter::default(),
            overrun: None,
            latest: Latest::Other,
            reviewer_warning: None,
            is_being_stopped: false,
            fault: None,
            possible_refusals: Vec::new(),
            saved: SavedTurn::default(),
        }
    }

    pub(super) fn thread_opened(&mut self, thread: &LoadedThread) {
        self.model.clone_from(&thread.model);
        self.emit(Event::ThreadStarted {
            thread_id: thread.id.clone(),
        });
        let warnings = self.server.router().take_config_warnings();
        for params in warnings {
            let event = match serde_json::from_str(params.get()) {
                Ok(warning) => config_warning(&warning),
                // The warning may be about another thread, so it must not fail this one's turn.
                Err(cause) => Some(Event::Error {
                    message: self.cannot_read("configWarning", &cause.to_string()),
                }),
            };
            if let Some(event) = event {
                self.emit(event);
            }
        }
        self.flush();
    }

    pub(super) fn set_id(&mut self, id: &str) {
        id.clone_into(&mut self.id);
    }

    pub(super) fn is_compaction(&self) -> bool {
        self.is_compaction
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(super) fn has_completed(&self) -> bool {
        self.facts.completed.is_some()
    }

    /// An answer that has been paid for is not thrown away for its cost.
    pub(super) fn must_stop(&self) -> bool {
        self.fault.is_some() || (self.overrun.is_some() && self.latest == Latest::Other)
    }

    /// A correction that came before the prompt would take its place.
    pub(super) fn can_steer(&self) -> bool {
        self.has_prompt
    }

    pub(super) fn steer(&mut self, thread: &ThreadId, number: u64, input: Arc<InputParams>) {
        self.extra_usage.observe_correction();
        let mut params = json!(input);
        params["threadId"] = thread.as_str().into();
        params["expectedTurnId"] = self.id.as_str().into();
        params["clientUserMessageId"] = correction_id(number).into();
        let server = self.server.clone();
        let controls = self.links.controls.clone();
        actix::spawn(async move {
            // If the attempt is over, the correction waits for a retry or the turn's end.
            if let Err(error) = server.call("turn/steer", &params).await
                && !error.to_string().contains("active turn")
                && server.end().is_none()
            {
                controls.steering.settle(number, Err(error));
            }
        });
    }

    /// Waits until the budget is used up elsewhere, or handlers have answered. It is cancel safe.
    pub(super) async fn wait_for_budget_or_handlers(&mut self) {
        tokio::select! {
            () = self.links.account.exhausted(), if self.overrun.is_none() => self.check_budget(),
            events = self.handlers.send_next_answers() => {
                self.emit_all(events);
                self.flush();
            }
        }
    }

    pub(super) fn begin_stopping(&mut self) {
        self.is_being_stopped = true;
        self.handlers.cancel();
    }

    pub(super) fn take(&mut self, incoming: Incoming, thread: &mut LoadedThread) {
        match incoming {
            Incoming::Message(message) => self.take_message(message, thread),
            Incoming::RefusalLogged {
                warning,
                is_only_thread,
            } => {
                if is_only_thread {
                    self.facts.findings.warn(warning);
                } else if !self.possible_refusals.contains(&warning) {
                    self.possible_refusals.push(warning);
                }
            }
            Incoming::Overflow => {
                let message = format!(
                    "the turn ran more than {} MiB ahead of a subscriber, and a shared server \
                     cannot wait: read faster, or use WhenSlow::Skip or Transport::AppServer",
                    OVERFLOW_BYTES >> 20
                );
                self.fault
                    .get_or_insert(Error::new(ErrorKind::Overloaded, message));
            }
        }
    }

    fn take_message(&mut self, message: Message, thread: &mut LoadedThread) {
        self.outbox.batch().skipped += message.skipped;
        let method = message.method.as_str();
        let max_bytes = self.server.cli.max_line_bytes;
        if message.unread.bytes > max_bytes {
            self.reject(method, &format!("it is longer than {max_bytes} bytes"));
        }
        let events_before = self.outbox.batch().events.len();
        match message.id.clone() {
            Some(id) => self.take_request(id, &message, &thread.id),
            None => self.take_any_notification(&message, thread),
        }
        if self.outbox.batch().events.len() > events_before {
            self.outbox.hold(message.unread);
        }
        if self.outbox.is_full() {
            self.flush();
        }
    }

    fn take_request(&mut self, id: Value, message: &Message, thread: &ThreadId) {
        match Request::read(&message.method, &message.params) {
            // The user's code must not begin to act for a turn that is being stopped.
            Ok(_) if self.is_being_stopped => self.handlers.refuse(&id),
            Ok(request) => {
                let events = self.handlers.take(id, request, thread);
                self.emit_all(events);
            }
            Err(cause) => {
                self.handlers.refuse(&id);
                self.reject(&message.method, &cause.to_string());
            }
        }
    }

    /// The notification may be about this turn, an older one or a sub-agent.
    fn take_any_notification(&mut self, message: &Message, thread: &mut LoadedThread) {
        let notification = match Notification::read(&message.method, &message.params) {
            Ok(notification) => notification,
            Err(cause) => return self.reject_notification(message, &cause, &thread.id),
        };
        self.handlers.observe(&notification);

        let (thread_id, turn_id) = notification.subject();
        if let Some(sub_agent) = thread_id.filter(|id| **id != thread.id) {
            // As with `exec`, a sub-agent's items are not the turn's.
            let extra = self.extra_usage.observe_sub_agent(sub_agent, &notification);
            return self.charge_extra(extra);
        }
        if self.id.is_empty() && matches!(notification, Notification::TurnStarted(_)) {
            self.set_id(turn_id.unwrap_or_default());
        }
        let is_older_turns = turn_id.is_some_and(|id| id != self.id);
        self.take_notification(notification, is_older_turns, &mut thread.meter);
    }

    fn reject_notification(
        &mut self,
        message: &Message,
        cause: &serde_json::Error,
        thread: &ThreadId,
    ) {
        self.reject(&message.method, &cause.to_string());
        self.has_lost_notification = true;
        // No second end will come. If the attempt waited for one, the server would be killed for
        // not stopping the turn, and a shared server's other turns would be lost.
        if message.method == TURN_COMPLETED {
            let about = Address::of(&message.params).thread_id;
            self.has_ended |= about.is_none_or(|id| id == *thread);
        }
    }

    fn reject(&mut self, method: &str, cause: &str) {
        let message = self.cannot_read(method, cause);
        self.fault
            .get_or_insert(Error::new(ErrorKind::Protocol, message));
    }

    fn cannot_read(&self, method: &str, cause: &str) -> String {
        let cause = self.plan.secrets.excerpt(cause);
        format!("cannot read a line from codex ({method:?}): {cause}")
    }

    fn take_notification(
        &mut self,
        notification: Notification,
        is_older_turns: bool,
        meter: &mut Meter,
    ) {
        match notification {
            Notification::UsageUpdated(update) => {
                let model_answered = self.facts.progress.prompt_arrived();
                let usage = meter.observe(update.token_usage.into(), model_answered);
                self.context = Some(update.token_usage.context());
                if !is_older_turns && usage != Usage::default() {
                    self.charge(usage);
                }
            }
            _ if is_older_turns => {}
            Notification::RawItemCompleted(raw) => self.saved.add_output(&raw.item),
            Notification::TurnCompleted(change) => self.complete(change.turn, meter.total()),
            _ => {
                self.observe(&notification);
                let events = self.translator.events(notification);
                self.emit_all(events);
            }
        }
    }

    fn observe(&mut self, notification: &Notification) {
        match notification {
            Notification::ItemStarted(change) => self.observe_item(&change.item, false),
            Notification::ItemCompleted(change) => self.observe_item(&change.item, true),
            Notification::ReviewerWarning(warning) => {
                self.reviewer_warning = Some(warning.message.clone());
            }
            _ => {}
        }
        let extra = self.extra_usage.observe(notification);
        self.charge_extra(extra);
    }

    fn observe_item(&mut self, item: &ServerItem, is_completed: bool) {
        let is_answer = matches!(
            item,
            ServerItem::AgentMessage(message) if message.phase != Some(Phase::Commentary)
        );
        self.latest = if is_answer && is_completed {
            Latest::Answer
        } else {
            Latest::Other
        };
        let is_text = matches!(
            item,
            ServerItem::UserMessage(_) | ServerItem::AgentMessage(_) | ServerItem::Reasoning(_)
        );
        let awaits_call = !is_completed && !is_text;
        self.may_be_responding = !awaits_call;
        let is_input = matches!(
            item,
            ServerItem::UserMessage(_) | ServerItem::FunctionCallOutput
        );
        self.has_prompt |= is_input && is_completed;
        if let ServerItem::UserMessage(message) = item
            && let Some(number) = message.correction_number()
        {
            self.links.controls.steering.settle(number, Ok(()));
        }
    }

    fn charge(&mut self, usage: Usage) {
        self.latest = match self.latest {
            Latest::Answer => Latest::PaidAnswer,
            Latest::PaidAnswer | Latest::Other => Latest::Other,
        };
        self.usage += usage;
        self.responses += 1;
        self.extra_usage.observe_response();
        self.charge_budgets(usage);
    }

    fn charge_extra(&mut self, extras: impl IntoIterator<Item = Extra>) {
        for extra in extras {
            match extra {
                Extra::Told(usage) => {
                    self.emit(Event::ExtraUsage { usage: Some(usage) });
                    self.charge_budgets(usage);
                }
                Extra::Untold => self.emit(Event::ExtraUsage { usage: None }),
            }
        }
    }

    fn charge_budgets(&mut self, usage: Usage) {
        let so_far = self.plan.budget.charge(&self.links.account, usage);
        self.emit(Event::UsageUpdated {
            usage: so_far,
            context: self.context,
        });
        self.check_budget();
    }

    fn check_budget(&mut self) {
        self.overrun = self.plan.budget.check(&self.links.account).err();
    }

    fn complete(&mut self, turn: ServerTurn, total: Usage) {
        self.has_ended = true;
        self.may_be_responding &= turn.status == TurnStatus::Interrupted;
        let last_events = self.translator.finish();
        self.emit_all(last_events);
        if turn.status == TurnStatus::Completed {
            // As with `exec`, a total of zero says that the model was not asked.
            let was_asked = self.usage != Usage::default()
                || self.facts.progress.prompt_arrived()
                || self.is_compaction;
            let usage = if was_asked { total } else { Usage::default() };
            self.emit(Event::TurnCompleted { usage });
        } else if turn.status == TurnStatus::Failed || !self.is_being_stopped {
            self.fail(turn.error);
        } else if let Some(error) = &turn.error {
            // The turn's error quotes this notice if a clock has stopped it.
            let message = error_message(error);
            self.emit(Event::Error { message });
        }
    }

    /// A server that has interrupted a turn by itself gives no error, but its reviewer says why.
    fn fail(&mut self, error: Option<TurnError>) {
        let message = match (&error, self.reviewer_warning.take()) {
            (Some(error), _) => error_message(error),
            (None, Some(warning)) => warning,
            (None, None) => "codex interrupted the turn, and gave no reason".to_owned(),
        };
        let code = error.map(|error| error.code).unwrap_or_default();
        let reason = reason_for_code(&code, &message);
        self.emit(Event::TurnFailed { message });
        let failure = self.facts.failure.take();
        self.facts.failure = failure.map(|error| error.with_reason(reason));
    }

    fn emit(&mut self, mut event: Event) {
        if self.fault.is_none() {
            self.plan.secrets.redact_event(&mut event);
            self.facts.record(&event);
            self.outbox.push(event);
        }
    }

    fn emit_all(&mut self, events: Vec<Event>) {
        for event in events {
            self.emit(event);
        }
    }

    pub(super) fn flush(&mut self) {
        let warnings = self.facts.findings.take_new_warnings();
        self.outbox.batch().warnings.extend(warnings);
        self.outbox.flush(self.handlers.are_awaited());
    }

    /// Charges a compaction whose cost only the rollout tells, in time to stop the turn for it.
    pub(super) async fn charge_compactions(&mut self, thread: &LoadedThread) {
        if self.extra_usage.needs_rollout() {
            self.read_rollout(thread).await;
        }
    }

    async fn read_rollout(&mut self, thread: &LoadedThread) {
        let Some(path) = thread.rollout.clone() else {
            return;
        };
        let read = move || Ok(SavedTurn::read(&path));
        if let Ok(saved) = self.server.cli.run_blocking(read).await
            && saved.id == self.id
        {
            let extras = self.extra_usage.price_compactions(&saved.compactions);
            self.charge_extra(extras);
            self.saved = saved;
        }
    }

    /// Ends the handlers, and finds out what the server has not said of the turn.
    pub(super) async fn finish(&mut self, thread: Option<&LoadedThread>) {
        self.handlers.finish().await;
        // A turn with a single response has made no call, and so had none refused.
        let may_have_refusals = self.responses > 1 || !self.possible_refusals.is_empty();
        if let Some(thread) = thread
            && (may_have_refusals || self.extra_usage.needs_rollout())
        {
            self.read_rollout(thread).await;
        }
        if self.extra_usage.is_incomplete() {
            self.charge_extra([Extra::Untold]);
        }
        if self.saved.has_refused_write {
            self.facts.findings.observe_refused_write();
        }
        for warning in self.saved.refusals.drain(..) {
            if self.possible_refusals.contains(&warning) {
                self.facts.findings.warn(warning);
            }
        }
        self.flush();
    }

    /// `error` says why the thread could not be opened, or the server did not end well.
    pub(super) fn report_end(mut self, error: Option<Error>, server_end: Option<&ServerEnd>) {
        let cost = Cost {
            usage: Some(self.usage),
            has_untold_usage: self.may_be_responding
                || self.has_lost_notification
                || (!self.id.is_empty() && !self.has_ended),
            is_charged: true,
            ..Cost::default()
        };
        // A shared server knows only the secrets of the turn that has started it.
        let secrets = &self.plan.secrets;
        let mut end = AttemptEnd {
            unclean_exit: error.map(|error| error.redacted(secrets)),
            stderr: server_end.and_then(|end| Some(secrets.redacted(end.stderr.as_ref()?))),
            exit_status: server_end.and_then(|end| end.exit_status),
            model: self.model.take(),
            history_id: Some(HistoryId::new(&self.id)),
            ..self.facts.end(cost)
        };
        if let Some(fault) = self.fault.take() {
            end.failure = Some(fault);
        } else if let Some(overrun) = self.overrun
            && end.completed.is_none()
            && end.failure.is_none()
        {
            end.failure = Some(overrun.to_error());
        }
        self.outbox.batch().end = Some(Box::new(end));
        self.flush();
    }
}
