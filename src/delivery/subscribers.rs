//! The actors and streams that listen to one thread, or to a whole client.

use std::collections::BTreeMap;
use std::panic::Location;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, mem};

use actix::Recipient;
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc;

use super::flow::{Backlog, FlowControl, Identity, WINDOW_BYTES, WhenSlow, Window};
use super::message::{Delivery, Load, Payload};
use crate::runtime::Runtime;

/// Asking an actor for a receipt costs a task, so one receipt stands for this much.
const BYTES_PER_RECEIPT: usize = WINDOW_BYTES / 2;
/// How often an actor that owes a receipt is checked for having stopped.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Subscribers(RwLock<List>);

#[derive(Default)]
struct List {
    next_key: u64,
    /// Each one's lock keeps its window and its mailbox in step when several arbiters deliver.
    members: BTreeMap<u64, Mutex<Subscriber>>,
}

impl Subscribers {
    #[track_caller]
    pub(crate) fn add_actor(
        self: &Arc<Self>,
        actor: Recipient<Delivery>,
        when_slow: WhenSlow,
    ) -> Subscription {
        let sink = ActorSink {
            actor,
            since_last_receipt: Load::default(),
            // This is random at first, so that a crowd of actors is not asked for receipts all at
            // once.
            next_receipt_after: fastrand::usize(..BYTES_PER_RECEIPT),
        };
        let flow = FlowControl::new(when_slow, Identity::Actor(Location::caller()));
        self.add(flow, Sink::Actor(sink))
    }

    pub(super) fn add_stream(
        self: &Arc<Self>,
        flow: FlowControl,
        stream: mpsc::UnboundedSender<Delivery>,
    ) -> Subscription {
        self.add(flow, Sink::Stream(stream))
    }

    fn add(self: &Arc<Self>, flow: FlowControl, sink: Sink) -> Subscription {
        let mut list = self.0.write();
        let key = list.next_key;
        list.next_key += 1;
        list.members
            .insert(key, Mutex::new(Subscriber { flow, sink }));
        Subscription {
            subscribers: Arc::downgrade(self),
            key,
        }
    }

    fn remove(&self, key: u64) {
        let removed = self.0.write().members.remove(&key);
        // It is dropped outside the lock, because it may hold the last of a mailbox with the user's
        // own messages in it.
        drop(removed);
    }

    /// Must run on an arbiter.
    pub(crate) fn broadcast(
        &self,
        payload: &Arc<Payload>,
        backlog: &mut Backlog,
        runtime: &Arc<Runtime>,
    ) {
        let mut gone = Vec::new();
        for (&key, subscriber) in &self.0.read().members {
            let mut subscriber = subscriber.lock();
            subscriber.deliver(payload, backlog, runtime);
            if subscriber.flow.window.is_closed() {
                gone.push(key);
            }
        }
        for key in gone {
            self.remove(key);
        }
    }
}

struct Subscriber {
    flow: FlowControl,
    sink: Sink,
}

enum Sink {
    Actor(ActorSink),
    Stream(mpsc::UnboundedSender<Delivery>),
}

impl Subscriber {
    fn deliver(&mut self, payload: &Arc<Payload>, backlog: &mut Backlog, runtime: &Arc<Runtime>) {
        let Some(delivery) = self.flow.delivery_for(payload, backlog) else {
            return;
        };
        match &mut self.sink {
            Sink::Actor(sink) => sink.send(delivery, &self.flow.window, runtime),
            Sink::Stream(stream) => {
                let _ = stream.send(delivery);
            }
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.flow.window.close();
    }
}

/// An actor's window is released by receipts, which are actix's answers to handled messages.
struct ActorSink {
    actor: Recipient<Delivery>,
    since_last_receipt: Load,
    next_receipt_after: usize,
}

impl ActorSink {
    fn send(&mut self, delivery: Delivery, window: &Arc<Window>, runtime: &Arc<Runtime>) {
        self.since_last_receipt.add(delivery.load());
        let is_receipt_due = self.since_last_receipt.window_bytes >= self.next_receipt_after;
        if !is_receipt_due && delivery.outcome().is_none() {
            self.actor.do_send(delivery);
            return;
        }
        self.next_receipt_after = BYTES_PER_RECEIPT;
        let load = mem::take(&mut self.since_last_receipt);

        // A fresh clone never has to wait for room, so the delivery keeps its place in the order.
        let actor = self.actor.clone();
        let receipt = actor.send(delivery);
        let window = window.clone();
        let runtime = runtime.clone();
        // actix drops mail whose receipt nobody awaits, or whose actor has no address left. So the
        // task keeps the address, and the runtime that it runs on.
        actix::spawn(async move {
            let _runtime = runtime;
            let mut receipt = pin!(receipt);
            let was_handled = loop {
                match tokio::time::timeout(LIVENESS_INTERVAL, &mut receipt).await {
                    Ok(answer) => break answer.is_ok(),
                    // Mail that arrives just as an actor stops is never answered.
                    Err(_) if !actor.connected() => break false,
                    Err(_) => {}
                }
            };
            if was_handled {
                window.release(load);
            } else {
                window.close();
            }
        });
    }
}

/// Keeps an actor subscribed. Dropping it unsubscribes; what is already in the mailbox still
/// arrives.
#[must_use = "dropping a Subscription unsubscribes"]
pub struct Subscription {
    subscribers: Weak<Subscribers>,
    key: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(subscribers) = self.subscribers.upgrade() {
            subscribers.remove(self.key);
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
