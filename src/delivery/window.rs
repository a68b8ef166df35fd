//! Flow control. actix mailboxes are unbounded in practice, so what is in flight is counted here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

/// How many bytes of events may be on their way to one subscriber.
pub(super) const WINDOW: usize = 1 << 20;

/// What a delivery counts as: at least 4 KiB, which bounds their number too.
pub(super) fn weight(bytes: usize) -> usize {
    bytes.max(4 << 10)
}

#[derive(Debug, Default)]
pub(super) struct Window {
    in_flight: AtomicUsize,
    closed: AtomicBool,
    changed: Notify,
}

impl Window {
    pub(super) fn is_full(&self) -> bool {
        self.in_flight.load(SeqCst) >= WINDOW && !self.is_closed()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(super) fn fill(&self, weight: usize) {
        self.in_flight.fetch_add(weight, SeqCst);
    }

    pub(super) fn release(&self, weight: usize) {
        let before = self.in_flight.fetch_sub(weight, SeqCst);
        if before >= WINDOW || before == weight {
            self.changed.notify_waiters();
        }
    }

    /// The subscriber is gone, and holds nobody back any more.
    pub(super) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    pub(super) async fn emptied(&self) {
        self.until(|| self.in_flight.load(SeqCst) == 0).await;
    }

    async fn until(&self, ready: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if ready() {
                return;
            }
            changed.await;
        }
    }
}

/// The subscribers that a turn has to wait for before it reads on.
#[derive(Default)]
pub(crate) struct Backlog(Vec<Arc<Window>>);

impl Backlog {
    pub(super) fn note(&mut self, window: &Arc<Window>) {
        if window.is_full() {
            self.0.push(window.clone());
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn cleared(self) {
        for window in self.0 {
            window.until(|| !window.is_full()).await;
        }
    }
}
