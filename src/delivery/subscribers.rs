//! Everyone who listens to one thread, or to a whole client.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use actix::Recipient;
use parking_lot::RwLock;

use super::message::{Delivery, Payload};
use super::subscriber::{FlowControl, Sink, Subscriber, WhenSlow};
use super::window::Backlog;
use crate::runtime::Runtime;

#[derive(Default)]
pub(crate) struct Subscribers(RwLock<List>);

#[derive(Default)]
struct List {
    added: u64,
    members: BTreeMap<u64, Subscriber>,
}

impl Subscribers {
    pub(crate) fn subscribe(
        self: &Arc<Self>,
        actor: Recipient<Delivery>,
        when_slow: WhenSlow,
    ) -> Subscription {
        self.add(Subscriber::new(
            FlowControl::new(when_slow, Arc::default()),
            Sink::actor(actor),
        ))
    }

    pub(super) fn add(self: &Arc<Self>, subscriber: Subscriber) -> Subscription {
        let mut list = self.0.write();
        list.added += 1;
        let key = list.added;
        list.members.insert(key, subscriber);
        Subscription {
            subscribers: Arc::downgrade(self),
            key,
        }
    }

    fn remove(&self, key: u64) {
        // Dropped outside the lock: it may hold the last of a mailbox, with the user's own messages
        // in it.
        let _removed = { self.0.write().members.remove(&key) };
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
            if !subscriber.deliver(payload, backlog, runtime) {
                gone.push(key);
            }
        }
        gone.into_iter().for_each(|key| self.remove(key));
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
