//! Finds what is alive under a thread id, without keeping it alive.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::protocol::ThreadId;

pub(crate) struct Registry<T>(Mutex<HashMap<ThreadId, Weak<T>>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Registry<T> {
    pub(crate) fn get(&self, id: &ThreadId) -> Option<Arc<T>> {
        self.0.lock().get(id).and_then(Weak::upgrade)
    }

    pub(crate) fn get_or_insert(&self, id: &ThreadId, create: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut entries = self.0.lock();
        let entry = entries.entry(id.clone()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let created = create();
            *entry = Arc::downgrade(&created);
            created
        })
    }

    /// Removes the entry unless it is somebody else's by now.
    pub(crate) fn remove(&self, id: &ThreadId, owner: &T) {
        let mut entries = self.0.lock();
        if entries
            .get(id)
            .is_some_and(|entry| std::ptr::eq(entry.as_ptr(), owner))
        {
            entries.remove(id);
        }
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.0.lock().len()
    }
}
