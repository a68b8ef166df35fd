//! Flow control. actix mailboxes are unbounded in practice, so what is in flight is counted here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

/// How many bytes of events may be on their way to one subscriber.
pub(super) const WINDOW: usize = 1 << 20;

/// What a delivery counts as in the window at least, which bounds the number of deliveries too.
const MIN_WEIGHT: usize = 4 << 10;
/// About what an outcome takes besides its text and items, with its envelope and receipt.
const OUTCOME_OVERHEAD: usize = 1 << 10;

/// What deliveries count as while they are on their way.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) weight: usize,
    /// Outcomes are counted apart, so that a large one does not hold back or skip any events.
    outcome_bytes: usize,
}

impl Load {
    pub(super) fn of_events(bytes: usize) -> Self {
        Self {
            weight: bytes.max(MIN_WEIGHT),
            outcome_bytes: 0,
        }
    }

    pub(super) fn of_outcome(bytes: usize) -> Self {
        Self {
            weight: MIN_WEIGHT,
            outcome_bytes: bytes + OUTCOME_OVERHEAD,
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.weight += other.weight;
        self.outcome_bytes += other.outcome_bytes;
    }
}

#[derive(Debug, Default)]
pub(super) struct Window {
    in_flight: AtomicUsize,
    outcome_bytes: AtomicUsize,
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

    pub(super) fn outcome_bytes(&self) -> usize {
        self.outcome_bytes.load(SeqCst)
    }

    pub(super) fn fill(&self, load: Load) {
        self.in_flight.fetch_add(load.weight, SeqCst);
        if load.outcome_bytes > 0 {
            self.outcome_bytes.fetch_add(load.outcome_bytes, SeqCst);
        }
    }

    pub(super) fn release(&self, load: Load) {
        if load.outcome_bytes > 0 {
            self.outcome_bytes.fetch_sub(load.outcome_bytes, SeqCst);
        }
        let before = self.in_flight.fetch_sub(load.weight, SeqCst);
        if before >= WINDOW || before == load.weight {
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
