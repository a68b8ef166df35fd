//! What all handles on one name share, and the lock by which they take turns at it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::TurnId;
use crate::thread::Session;

/// The names that are in use.
#[derive(Clone, Default)]
pub(super) struct Names(Arc<Mutex<HashMap<String, Weak<Name>>>>);

/// It lives while there is a handle on the name, or a turn.
pub(super) struct Name {
    names: Names,
    pub(super) text: String,
    pub(super) session: Arc<Session>,
    /// The first one holds the lock, and the others wait for it in order.
    queue: Mutex<BTreeMap<Position, Waiter>>,
}

type Position = u64;

struct Waiter {
    /// `None` if it is there to change the thread, and not to run a turn.
    turn: Option<TurnId>,
    is_first: Arc<Notify>,
}

/// A place in a name's queue. Dropping it frees the lock, or gives up the wait for it.
pub(super) struct NameLock {
    name: Arc<Name>,
    position: Position,
    is_first: Arc<Notify>,
}

impl Names {
    pub(super) fn get(&self, text: String) -> Arc<Name> {
        let mut names = self.0.lock();
        if let Some(name) = names.get(&text).and_then(Weak::upgrade) {
            return name;
        }
        let name = Arc::new(Name {
            names: self.clone(),
            text: text.clone(),
            session: Arc::default(),
            queue: Mutex::default(),
        });
        names.insert(text, Arc::downgrade(&name));
        name
    }
}

impl Name {
    /// Takes the last place in the queue at once, so that calls run in the order in which they were made.
    pub(super) fn join_queue(self: &Arc<Self>, turn: Option<TurnId>) -> NameLock {
        let mut queue = self.queue.lock();
        let position = queue.last_key_value().map_or(0, |(last, _)| last + 1);
        let is_first = Arc::new(Notify::new());
        if queue.is_empty() {
            is_first.notify_one();
        }
        let waiter = Waiter {
            turn,
            is_first: is_first.clone(),
        };
        queue.insert(position, waiter);
        NameLock {
            name: self.clone(),
            position,
            is_first,
        }
    }

    /// Waits until earlier calls are done. Later ones wait until the lock is dropped.
    pub(super) async fn lock(self: &Arc<Self>) -> NameLock {
        let lock = self.join_queue(None);
        lock.acquired().await;
        lock
    }

    /// What `find` gives for the first turn in the queue for which it gives anything.
    pub(super) fn find_turn<T>(&self, find: impl FnMut(TurnId) -> Option<T>) -> Option<T> {
        let queue = self.queue.lock();
        queue
            .values()
            .filter_map(|waiter| waiter.turn)
            .find_map(find)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let mut names = self.names.0.lock();
        // A new handle may have taken the name already.
        if names
            .get(&self.text)
            .is_some_and(|it| it.strong_count() == 0)
        {
            names.remove(&self.text);
        }
    }
}

impl NameLock {
    /// Waits until it is the first. Call it only once.
    pub(super) async fn acquired(&self) {
        self.is_first.notified().await;
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        let mut queue = self.name.queue.lock();
        queue.remove(&self.position);
        if let Some((position, next)) = queue.first_key_value()
            && *position > self.position
        {
            next.is_first.notify_one();
        }
    }
}
