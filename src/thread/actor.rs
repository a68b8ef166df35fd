//! The actor that runs a conversation's turns, one at a time, and broadcasts what they produce.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, MessageResult, Recipient, WrapFuture,
};

use super::accepted::AcceptedTurn;
use super::runner::{CALLBACK_GRACE, TurnRunner};
use super::shared::{Submit, ThreadShared};
use crate::delivery::{Backlog, Payload, Recycler};
use crate::error::Result;
use crate::outcome::{Turn, TurnId};
use crate::protocol::Event;
use crate::runtime::Runtime;
use crate::turn::{Cancel, Progress};

/// It stops when its conversation is dropped, which an open turn prevents.
#[derive(Default)]
pub(super) struct ThreadActor {
    current: Option<(Arc<ThreadShared>, Arc<AcceptedTurn>)>,
    queue: BTreeMap<TurnId, Submit>,
    recycler: Recycler,
    /// What the current turn has printed, if it keeps its items. It stands for their size.
    item_bytes: usize,
}

impl Actor for ThreadActor {
    type Context = Context<Self>;
}

impl Handler<Submit> for ThreadActor {
    type Result = ();

    fn handle(&mut self, turn: Submit, ctx: &mut Context<Self>) {
        if self.current.is_none() {
            return self.begin(turn, ctx);
        }
        turn.accepted
            .shared
            .send_cancel_to(Some(ctx.address().recipient()));
        self.queue.insert(turn.accepted.shared.id, turn);
    }
}

/// Reaches this actor only for a turn in its queue.
impl Handler<Cancel> for ThreadActor {
    type Result = ();

    fn handle(&mut self, cancel: Cancel, _: &mut Context<Self>) {
        if let Some(Submit {
            conversation,
            accepted,
            ..
        }) = self.queue.remove(&cancel.turn)
        {
            publish(&conversation, accepted, Err(cancel.why.into_error(None)), 0);
        }
    }
}

impl Handler<Progress> for ThreadActor {
    type Result = MessageResult<Progress>;

    fn handle(
        &mut self,
        Progress {
            events,
            bytes,
            is_stopping,
        }: Progress,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let Some((conversation, accepted)) = &self.current else {
            return MessageResult(Backlog::default());
        };
        for event in &events {
            if let Event::ThreadStarted { thread_id } = event {
                conversation.announce(thread_id);
                accepted.span.record("thread", thread_id.as_str());
                accepted
                    .shared
                    .status(|status| status.thread_id = Some(thread_id.clone()));
            }
        }
        accepted
            .shared
            .status(|status| status.last_event = Some(Instant::now()));
        if accepted.options.keep_items {
            self.item_bytes += bytes;
        }
        let payload = Arc::new(Payload {
            events,
            bytes,
            is_stopping,
            ..payload(conversation, accepted)
        });
        let backlog = broadcast(conversation, accepted, &payload);
        self.recycler.keep(payload);
        MessageResult(backlog)
    }
}

impl ThreadActor {
    pub(super) fn start_on(runtime: &Runtime) -> Recipient<Submit> {
        Self::start_in_arbiter(runtime.arbiter(), |_| Self::default()).recipient()
    }

    fn begin(
        &mut self,
        Submit {
            conversation,
            accepted,
            place,
        }: Submit,
        ctx: &mut Context<Self>,
    ) {
        accepted.shared.send_cancel_to(None);
        let place = place.unwrap_or_else(|| accepted.client.admission.enter());
        let attempts = TurnRunner::new(
            conversation.clone(),
            accepted.clone(),
            ctx.address().recipient(),
        );
        self.current = Some((conversation, accepted));
        ctx.spawn(
            attempts
                .run(place)
                .into_actor(self)
                .map(|outcome, actor, ctx| actor.end(outcome, ctx)),
        );
    }

    fn end(&mut self, outcome: Result<Turn>, ctx: &mut Context<Self>) {
        self.recycler = Recycler::default();
        if let Some((conversation, accepted)) = self.current.take() {
            publish(
                &conversation,
                accepted,
                outcome,
                mem::take(&mut self.item_bytes),
            );
        }
        if let Some((_, next)) = self.queue.pop_first() {
            self.begin(next, ctx);
        }
    }
}

/// Frees the thread first, so that whoever hears of the ending may start the next turn.
fn publish(
    conversation: &ThreadShared,
    accepted: Arc<AcceptedTurn>,
    outcome: Result<Turn>,
    item_bytes: usize,
) {
    conversation.turn_ended();
    accepted.client.open_turns.count(&accepted.shared, &outcome);
    tracing::debug!(parent: &accepted.span, error = ?outcome.as_ref().err().map(|error| error.kind()), "turn ended");
    broadcast(
        conversation,
        &accepted,
        &Arc::new(Payload {
            outcome: Some(outcome.clone()),
            bytes: item_bytes,
            ..payload(conversation, &accepted)
        }),
    );

    let Some(callbacks) = accepted.callbacks.clone() else {
        return accepted.resolve(outcome);
    };
    actix::spawn(async move {
        let out_of_patience = async {
            accepted.shared.cancelled().await;
            tokio::time::sleep(CALLBACK_GRACE).await;
        };
        tokio::select! { () = callbacks.caught_up() => {}, () = out_of_patience => {} }
        accepted.resolve(outcome);
    });
}

fn payload(conversation: &ThreadShared, accepted: &AcceptedTurn) -> Payload {
    Payload {
        turn_id: accepted.shared.id,
        thread_id: conversation.id(),
        label: accepted.shared.label.clone(),
        attempt: accepted.shared.status(|status| status.attempt),
        events: Vec::new(),
        bytes: 0,
        outcome: None,
        is_abridged: false,
        is_stopping: false,
    }
}

fn broadcast(
    conversation: &ThreadShared,
    accepted: &AcceptedTurn,
    payload: &Arc<Payload>,
) -> Backlog {
    let mut backlog = Backlog::default();
    if let Some(callbacks) = &accepted.callbacks {
        callbacks.deliver(payload, &mut backlog);
    }
    for subscribers in [&conversation.subscribers, &accepted.client.subscribers] {
        subscribers.broadcast(payload, &mut backlog, &accepted.client.runtime);
    }
    backlog
}
