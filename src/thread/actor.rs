//! The actor that runs a thread's turns, one at a time, and broadcasts what they produce.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, MessageResult, Recipient, WrapFuture,
};

use super::accepted_turn::AcceptedTurn;
use super::new_turn::wait_for_last_callback;
use super::runner::TurnRunner;
use super::shared::{Submit, ThreadShared};
use crate::delivery::{Backlog, Payload, Subscribers};
use crate::error::Result;
use crate::outcome::{Turn, TurnId};
use crate::protocol::Event;
use crate::resume::Milestone;
use crate::runtime::Runtime;
use crate::turn::{AttemptReport, Broadcast, Cancel, decide_outcome};

/// A batch of at least this many events is freed by the thread's actor.
const LARGE_BATCH_EVENTS: usize = 32;
/// This many full reads fill a subscriber's window.
const MAX_LARGE_BATCHES: usize = 4;

/// It stops when its `ThreadShared` is dropped, which an open turn prevents.
#[derive(Default)]
pub(super) struct ThreadActor {
    /// The box keeps an idle thread small.
    current: Option<Box<Publisher>>,
    queue: BTreeMap<TurnId, Submit>,
}

impl Actor for ThreadActor {
    type Context = Context<Self>;
}

impl Handler<Submit> for ThreadActor {
    type Result = ();

    fn handle(&mut self, submit: Submit, ctx: &mut Context<Self>) {
        if self.current.is_none() {
            self.begin_turn(submit, ctx);
        } else {
            submit
                .turn
                .shared
                .set_cancel_recipient(Some(ctx.address().recipient()));
            self.queue.insert(submit.turn.shared.id, submit);
        }
    }
}

/// A cancel reaches this actor only for a turn in its queue.
impl Handler<Cancel> for ThreadActor {
    type Result = ();

    fn handle(&mut self, cancel: Cancel, _: &mut Context<Self>) {
        if let Some(submit) = self.queue.remove(&cancel.turn) {
            let publisher = Publisher::new(submit.thread, submit.turn);
            let report = AttemptReport::stopped_waiting(cancel.reason, None);
            if let Err(error) = decide_outcome(&report) {
                publisher.publish_outcome(Err(error));
            }
        }
    }
}

impl Handler<Broadcast> for ThreadActor {
    type Result = MessageResult<Broadcast>;

    fn handle(&mut self, batch: Broadcast, _: &mut Context<Self>) -> Self::Result {
        match &mut self.current {
            Some(publisher) => MessageResult(publisher.publish_events(batch)),
            None => MessageResult(Backlog::default()),
        }
    }
}

impl ThreadActor {
    pub(super) fn start_on(runtime: &Runtime) -> Recipient<Submit> {
        Self::start_in_arbiter(runtime.next_arbiter(), |_| Self::default()).recipient()
    }

    fn begin_turn(&mut self, submit: Submit, ctx: &mut Context<Self>) {
        let Submit {
            thread,
            turn,
            queue_entry,
        } = submit;
        turn.shared.set_cancel_recipient(None);
        let enter = || turn.client.admission.enter(&turn.group, turn.urgency);
        let queue_entry = queue_entry.unwrap_or_else(enter);
        let runner = TurnRunner::new(thread.clone(), ctx.address().recipient(), turn.clone());
        self.current = Some(Box::new(Publisher::new(thread, turn)));
        let run = Box::new(runner).run(queue_entry).into_actor(self);
        ctx.spawn(run.map(|outcome, actor, ctx| actor.end_turn(outcome, ctx)));
    }

    fn end_turn(&mut self, outcome: Result<Turn>, ctx: &mut Context<Self>) {
        if let Some(publisher) = self.current.take() {
            publisher.publish_outcome(outcome);
        }
        if let Some((_, next)) = self.queue.pop_first() {
            self.begin_turn(next, ctx);
        }
    }
}

/// Sends one turn's events and outcome to its callbacks and subscribers.
struct Publisher {
    thread: Arc<ThreadShared>,
    turn: Arc<AcceptedTurn>,
    /// How much the turn has printed, if it keeps its items. This is an estimate of their size.
    item_bytes: usize,
    large_batches: VecDeque<Arc<Payload>>,
}

impl Publisher {
    fn new(thread: Arc<ThreadShared>, turn: Arc<AcceptedTurn>) -> Self {
        Self {
            thread,
            turn,
            item_bytes: 0,
            large_batches: VecDeque::new(),
        }
    }

    fn publish_events(&mut self, batch: Broadcast) -> Backlog {
        for event in &batch.events {
            if let Event::ThreadStarted { thread_id } = event {
                self.thread.set_id(thread_id);
                self.turn.span.record("thread", thread_id.as_str());
                self.turn.shared.status().thread_id = Some(thread_id.clone());
            }
        }
        self.turn.shared.status().last_event = Some(Instant::now());
        let is_the_models = |event| Milestone::shown_by(event) == Milestone::ModelAnswered;
        if batch.events.iter().any(is_the_models)
            && let Some(probe) = self.turn.probe.lock().take()
        {
            probe.succeeded();
        }
        if batch.events.iter().any(Event::comes_from_model) {
            self.turn.group.brake.report_answer();
        }
        if self.turn.options.keep_items {
            self.item_bytes += batch.bytes;
        }

        let payload = Arc::new(Payload {
            events: batch.events,
            bytes: batch.bytes,
            skipped: batch.skipped,
            warnings: batch.warnings,
            is_stopping: batch.is_stopping,
            ..self.empty_payload()
        });
        let mut backlog = Backlog::default();
        #[cfg(feature = "journal")]
        if let Some(recording) = &*self.turn.recording.lock() {
            recording.deliver(&payload, &mut backlog);
        }
        self.deliver(&payload, &mut backlog);
        self.keep_until_read(payload);
        backlog
    }

    /// Holds on to large batches, so that they are freed on the thread that decoded them. Left to
    /// the last subscriber, the frees contend with the decoder for the allocator, which costs a
    /// flooding turn a sixth of its speed.
    fn keep_until_read(&mut self, payload: Arc<Payload>) {
        if payload.events.len() >= LARGE_BATCH_EVENTS {
            self.large_batches.push_back(payload);
        }
        while let Some(oldest) = self.large_batches.front() {
            let is_read_by_all = Arc::strong_count(oldest) == 1;
            if !is_read_by_all && self.large_batches.len() <= MAX_LARGE_BATCHES {
                break;
            }
            self.large_batches.pop_front();
        }
    }

    fn publish_outcome(self, outcome: Result<Turn>) {
        // The thread is freed first, so that whoever hears of the outcome may start the next turn.
        self.thread.turn_ended(self.turn.shared.id);
        self.turn.named_group.lock().take();
        self.turn
            .client
            .open_turns
            .count_outcome(&self.turn.shared, &outcome);
        #[cfg(feature = "metrics")]
        self.turn.shared.record_end(&outcome);
        self.turn.record_in_span(&outcome);
        let error = outcome.as_ref().err().map(|error| error.kind());
        tracing::debug!(parent: &self.turn.span, ?error, "turn ended");
        let payload = Arc::new(Payload {
            outcome: Some(outcome.clone()),
            bytes: self.item_bytes,
            ..self.empty_payload()
        });
        self.deliver(&payload, &mut Backlog::default());
        // The next turn of a journal's name may run on another arbiter, and must not be heard of first.
        #[cfg(feature = "journal")]
        self.turn.recording.lock().take();

        let turn = self.turn;
        let Some(callbacks) = turn.callbacks.clone() else {
            return turn.client.open_turns.resolve(&turn.shared, outcome);
        };
        actix::spawn(async move {
            wait_for_last_callback(&turn.shared, &callbacks).await;
            turn.client.open_turns.resolve(&turn.shared, outcome);
        });
    }

    fn empty_payload(&self) -> Payload {
        let turn = &self.turn.shared;
        let attempt = turn.status().attempt;
        Payload {
            thread_id: self.thread.id(),
            label: turn.label.clone(),
            group: turn.group_name.clone(),
            key: turn.key.clone(),
            attempt,
            ..Payload::empty(turn.id)
        }
    }

    fn deliver(&self, payload: &Arc<Payload>, backlog: &mut Backlog) {
        // Subscribers get warnings only in the outcome, so one that comes alone is not for them.
        if payload.events.is_empty() && payload.outcome.is_none() {
            return;
        }
        if let Some(callbacks) = &self.turn.callbacks {
            callbacks.deliver(payload, backlog);
        }
        let client = &self.turn.client;
        let mut broadcast = |to: &Subscribers| to.broadcast(payload, backlog, &client.runtime);
        broadcast(&self.turn.session.subscribers);
        if !Arc::ptr_eq(&self.turn.session, &self.thread.session) {
            broadcast(&self.thread.session.subscribers);
        }
        broadcast(&client.subscribers);
    }
}
