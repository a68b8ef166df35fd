//! The actor that runs a conversation's turns, one at a time, and broadcasts what they produce.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, MessageResult, Recipient, WrapFuture,
};

use super::attempts::{Attempts, CALLBACK_GRACE};
use super::conversation::{Conversation, Submit};
use super::job::Job;
use crate::delivery::{Backlog, Parcel, Recycler};
use crate::error::Result;
use crate::outcome::{Turn, TurnId};
use crate::protocol::Event;
use crate::runtime::Runtime;
use crate::turn::{Cancel, Progress};

/// It stops when its conversation is dropped, which an open turn prevents.
#[derive(Default)]
pub(super) struct ThreadActor {
    current: Option<(Arc<Conversation>, Arc<Job>)>,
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
        turn.job.ticket.hand_to(Some(ctx.address().recipient()));
        self.queue.insert(turn.job.ticket.id, turn);
    }
}

/// Reaches this actor only for a turn in its queue.
impl Handler<Cancel> for ThreadActor {
    type Result = ();

    fn handle(&mut self, cancel: Cancel, _: &mut Context<Self>) {
        if let Some(Submit {
            conversation, job, ..
        }) = self.queue.remove(&cancel.turn)
        {
            publish(&conversation, job, Err(cancel.why.into_error(None)), 0);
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
            hurried,
        }: Progress,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let Some((conversation, job)) = &self.current else {
            return MessageResult(Backlog::default());
        };
        for event in &events {
            if let Event::ThreadStarted { thread_id } = event {
                conversation.announce(thread_id);
                job.span.record("thread", thread_id.as_str());
                job.ticket
                    .status(|status| status.thread_id = Some(thread_id.clone()));
            }
        }
        job.ticket
            .status(|status| status.last_event = Some(Instant::now()));
        if job.options.keep_items {
            self.item_bytes += bytes;
        }
        let parcel = Arc::new(Parcel {
            events,
            bytes,
            hurried,
            ..parcel(conversation, job)
        });
        let backlog = broadcast(conversation, job, &parcel);
        self.recycler.keep(parcel);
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
            job,
            place,
        }: Submit,
        ctx: &mut Context<Self>,
    ) {
        job.ticket.hand_to(None);
        let place = place.unwrap_or_else(|| job.fleet.admission.enter());
        let attempts = Attempts::new(conversation.clone(), job.clone(), ctx.address().recipient());
        self.current = Some((conversation, job));
        ctx.spawn(
            attempts
                .run(place)
                .into_actor(self)
                .map(|outcome, actor, ctx| actor.end(outcome, ctx)),
        );
    }

    fn end(&mut self, outcome: Result<Turn>, ctx: &mut Context<Self>) {
        self.recycler = Recycler::default();
        if let Some((conversation, job)) = self.current.take() {
            publish(&conversation, job, outcome, mem::take(&mut self.item_bytes));
        }
        if let Some((_, next)) = self.queue.pop_first() {
            self.begin(next, ctx);
        }
    }
}

/// Frees the thread first, so that whoever hears of the ending may start the next turn.
fn publish(conversation: &Conversation, job: Arc<Job>, outcome: Result<Turn>, item_bytes: usize) {
    conversation.turn_ended();
    job.fleet.roster.count(&job.ticket, &outcome);
    tracing::debug!(parent: &job.span, error = ?outcome.as_ref().err().map(|error| error.kind()), "turn ended");
    broadcast(
        conversation,
        &job,
        &Arc::new(Parcel {
            outcome: Some(outcome.clone()),
            bytes: item_bytes,
            ..parcel(conversation, &job)
        }),
    );

    let Some(callbacks) = job.callbacks.clone() else {
        return job.resolve(outcome);
    };
    actix::spawn(async move {
        let out_of_patience = async {
            job.ticket.cancelled().await;
            tokio::time::sleep(CALLBACK_GRACE).await;
        };
        tokio::select! { () = callbacks.caught_up() => {}, () = out_of_patience => {} }
        job.resolve(outcome);
    });
}

fn parcel(conversation: &Conversation, job: &Job) -> Parcel {
    Parcel {
        turn_id: job.ticket.id,
        thread_id: conversation.id(),
        label: job.ticket.label.clone(),
        attempt: job.ticket.status(|status| status.attempt),
        events: Vec::new(),
        bytes: 0,
        outcome: None,
        is_abridged: false,
        hurried: false,
    }
}

fn broadcast(conversation: &Conversation, job: &Job, parcel: &Arc<Parcel>) -> Backlog {
    let mut backlog = Backlog::default();
    if let Some(callbacks) = &job.callbacks {
        callbacks.deliver(parcel, &mut backlog);
    }
    for subscribers in [&conversation.subscribers, &job.fleet.subscribers] {
        subscribers.broadcast(parcel, &mut backlog, &job.fleet.runtime);
    }
    backlog
}
