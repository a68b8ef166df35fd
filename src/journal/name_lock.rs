//! Keeps a name to one turn at a time, in the order of asking.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{self, OwnedMutexGuard};

use super::store;
use super::writer::{Durability, Writer};

#[derive(Default)]
struct Line {
    length: usize,
    head: Arc<sync::Mutex<()>>,
}

/// The names that are in use.
#[derive(Clone, Default)]
pub(super) struct NameLocks(Arc<Mutex<HashMap<String, Line>>>);

/// Dropping it withdraws the turn, unless its ending is stored, and lets the next one in.
pub(super) struct NameLock {
    name_locks: NameLocks,
    writer: Writer,
    name: String,
    key: String,
    held: Option<OwnedMutexGuard<()>>,
}

impl NameLocks {
    pub(super) async fn take(&self, name: &str, key: &str, writer: &Writer) -> NameLock {
        let head = {
            let mut lines = self.0.lock();
            let line = lines.entry(name.to_owned()).or_default();
            line.length += 1;
            line.head.clone()
        };
        let mut name_lock = NameLock {
            name_locks: self.clone(),
            writer: writer.clone(),
            name: name.into(),
            key: key.into(),
            held: None,
        };
        name_lock.held = Some(head.lock_owned().await);
        name_lock
    }
}

impl NameLock {
    pub(super) fn withdraw(&self) {
        let (name, key) = (self.name.clone(), self.key.clone());
        self.writer.submit(Durability::Written, move |db| {
            store::withdraw(db, &name, &key)
        });
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        if self.held.is_some() {
            self.withdraw();
        }
        let mut lines = self.name_locks.0.lock();
        if let Some(line) = lines.get_mut(&self.name) {
            line.length -= 1;
            if line.length == 0 {
                lines.remove(&self.name);
            }
        }
    }
}
