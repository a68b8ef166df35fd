//! Lets each named thread run one turn at a time, in the order in which they were asked for.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{self, OwnedMutexGuard};

use super::store;
use super::writer::{Durability, Writer};

/// The turns that hold or wait for the lock of one name.
#[derive(Default)]
struct Queue {
    /// How many there are. The queue is removed when none is left.
    turns: usize,
    /// Tokio's mutex is fair, so the turns get it in the order in which they began to wait.
    mutex: Arc<sync::Mutex<()>>,
}

/// The names that are in use.
#[derive(Clone, Default)]
pub(super) struct NameLocks(Arc<Mutex<HashMap<String, Queue>>>);

/// One turn's lock on a name. Dropping it withdraws the turn, unless its outcome is already stored,
/// and lets the next turn take the lock.
pub(super) struct NameLock {
    name_locks: NameLocks,
    writer: Writer,
    name: String,
    key: String,
    /// `None` while the turn is still waiting for the lock.
    guard: Option<OwnedMutexGuard<()>>,
}

impl NameLocks {
    pub(super) async fn take(&self, name: &str, key: &str, writer: &Writer) -> NameLock {
        let mutex = {
            let mut queues = self.0.lock();
            let queue = queues.entry(name.to_owned()).or_default();
            queue.turns += 1;
            queue.mutex.clone()
        };
        // This is built before the wait, so that its `Drop` leaves the queue even if the future is
        // dropped while waiting.
        let mut name_lock = NameLock {
            name_locks: self.clone(),
            writer: writer.clone(),
            name: name.into(),
            key: key.into(),
            guard: None,
        };
        name_lock.guard = Some(mutex.lock_owned().await);
        name_lock
    }
}

impl NameLock {
    pub(super) fn withdraw(&self) {
        let name = self.name.clone();
        let key = self.key.clone();
        self.writer.submit(Durability::Written, move |db| {
            store::withdraw(db, &name, &key)
        });
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        if self.guard.is_some() {
            self.withdraw();
        }
        let mut queues = self.name_locks.0.lock();
        if let Some(queue) = queues.get_mut(&self.name) {
            queue.turns -= 1;
            if queue.turns == 0 {
                queues.remove(&self.name);
            }
        }
    }
}
