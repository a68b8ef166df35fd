//! Flow control: what a subscriber is sent, what it misses, and when a turn waits for it.
//!
//! actix mailboxes are unbounded in practice, so what is on its way to each subscriber is counted
//! here.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fmt, mem};

use tokio::sync::Notify;
use tracing::Span;

use super::message::{Delivery, Load, Payload};
use crate::outcome::TurnId;

/// How many bytes of events may be on their way to one subscriber.
pub(super) const WINDOW_BYTES: usize = 1 << 20;
/// While less than this much of outcomes is on its way to a `Skip` subscriber, it gets them whole.
const MAX_WHOLE_OUTCOME_BYTES: usize = 16 << 20;
/// While less than this is, it gets them abridged.
const MAX_OUTCOME_BYTES: usize = 64 << 20;

/// A subscriber that holds a turn back for this long is named in a warning, once.
const PATIENCE: Duration = Duration::from_secs(5);

/// What happens once a subscriber is about 1 MiB of events, or 256 deliveries, behind.
///
/// A turn that is being stopped waits for nobody, and counts what it skips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenSlow {
    /// Hold the turn back: its output is not read, so the CLI blocks. Nothing is lost.
    ///
    /// Such a subscriber must read on while it waits for a turn. [`TurnStatus::held_back_by`](crate::TurnStatus::held_back_by)
    /// names one that does not, and after five seconds so does a warning.
    Wait,
    /// Skip events, and count them in [`Delivery::missed`]. Turns are not slowed.
    ///
    /// Outcomes arrive whole until 16 MiB of them are unread, and then
    /// [abridged](Delivery::is_abridged). Once 64 MiB are unread, which takes tens of thousands of
    /// turns, they are only [counted](Delivery::missed_outcomes).
    Skip,
}

/// Who a subscriber is, for those who wonder why a turn waits.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Identity {
    Actor(&'static Location<'static>),
    Stream(&'static Location<'static>),
    Callbacks,
    #[cfg(feature = "journal")]
    Journal,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Actor(place) => write!(f, "the actor that was subscribed at {place}"),
            Self::Stream(place) => write!(f, "the stream that was opened at {place}"),
            Self::Callbacks => f.write_str("its on_event callback"),
            #[cfg(feature = "journal")]
            Self::Journal => f.write_str("the journal"),
        }
    }
}

/// Decides what one subscriber gets.
pub(super) struct FlowControl {
    when_slow: WhenSlow,
    pub(super) window: Arc<Window>,
    /// The events skipped since each turn's last delivery.
    missed_events: BTreeMap<TurnId, u64>,
    missed_outcomes: u64,
}

impl FlowControl {
    pub(super) fn new(when_slow: WhenSlow, subscriber: Identity) -> Self {
        let window = Window {
            subscriber,
            bytes: AtomicUsize::new(0),
            outcome_bytes: AtomicUsize::new(0),
            is_closed: AtomicBool::new(false),
            has_been_blamed: AtomicBool::new(false),
            changed: Notify::new(),
        };
        Self {
            when_slow,
            window: Arc::new(window),
            missed_events: BTreeMap::new(),
            missed_outcomes: 0,
        }
    }

    /// The delivery to send, unless it is skipped. If the turn has to wait for this subscriber
    /// afterwards, that is added to the backlog.
    pub(super) fn delivery_for(
        &mut self,
        payload: &Arc<Payload>,
        backlog: &mut Backlog,
    ) -> Option<Delivery> {
        if payload.outcome.is_none() && self.must_skip_events(payload) {
            let missed = payload.skipped + payload.events.len() as u64;
            *self.missed_events.entry(payload.turn_id).or_default() += missed;
            return None;
        }
        let missed_before = self.missed_events.remove(&payload.turn_id);
        let missed_events = missed_before.unwrap_or_default() + payload.skipped;
        let Some(payload) = self.fit_outcome(payload) else {
            self.missed_outcomes += 1;
            return None;
        };

        self.window.fill(payload.load());
        if self.when_slow == WhenSlow::Wait && !payload.is_stopping && self.window.is_full() {
            backlog.0.push(self.window.clone());
        }
        Some(Delivery::new(
            payload,
            missed_events,
            mem::take(&mut self.missed_outcomes),
        ))
    }

    fn must_skip_events(&self, payload: &Payload) -> bool {
        match self.when_slow {
            WhenSlow::Skip => self.window.is_full(),
            // An attempt that is stopping cannot wait. A subscriber that asked to lose nothing then
            // gets the start of it, and never a later part after a gap.
            WhenSlow::Wait if payload.is_stopping => {
                self.window.is_full() || self.missed_events.contains_key(&payload.turn_id)
            }
            WhenSlow::Wait => false,
        }
    }

    /// The payload as it is, unless it is an outcome that a `Skip` subscriber has no room for.
    fn fit_outcome(&self, payload: &Arc<Payload>) -> Option<Arc<Payload>> {
        if payload.outcome.is_none() || self.when_slow == WhenSlow::Wait {
            return Some(payload.clone());
        }
        match self.window.outcome_bytes.load(SeqCst) {
            ..MAX_WHOLE_OUTCOME_BYTES => Some(payload.clone()),
            MAX_WHOLE_OUTCOME_BYTES..MAX_OUTCOME_BYTES => Some(Arc::new(payload.abridged())),
            _ => None,
        }
    }
}

/// How much has been sent to one subscriber that it has yet to handle.
#[derive(Debug)]
pub(super) struct Window {
    subscriber: Identity,
    bytes: AtomicUsize,
    outcome_bytes: AtomicUsize,
    is_closed: AtomicBool,
    /// A warning has named the subscriber.
    has_been_blamed: AtomicBool,
    changed: Notify,
}

impl Window {
    fn is_full(&self) -> bool {
        self.bytes.load(SeqCst) >= WINDOW_BYTES && !self.is_closed()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    fn fill(&self, load: Load) {
        self.bytes.fetch_add(load.window_bytes, SeqCst);
        if load.outcome_bytes > 0 {
            self.outcome_bytes.fetch_add(load.outcome_bytes, SeqCst);
        }
    }

    /// The subscriber has handled that much.
    pub(super) fn release(&self, load: Load) {
        if load.outcome_bytes > 0 {
            self.outcome_bytes.fetch_sub(load.outcome_bytes, SeqCst);
        }
        let before = self.bytes.fetch_sub(load.window_bytes, SeqCst);
        let was_full = before >= WINDOW_BYTES;
        let is_empty = before == load.window_bytes;
        if was_full || is_empty {
            self.changed.notify_waiters();
        }
    }

    /// The subscriber is gone, and holds nobody back any more.
    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    pub(super) async fn emptied(&self) {
        self.wait_until(|| self.bytes.load(SeqCst) == 0).await;
    }

    async fn wait_until(&self, condition: impl Fn() -> bool) {
        loop {
            // This comes before the check, so that no change in between is missed.
            let changed = self.changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }
}

/// The full windows that a turn has to wait for before it reads on.
#[derive(Default)]
pub(crate) struct Backlog(Vec<Arc<Window>>);

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `waits_for` is told of each subscriber as the wait for it begins.
    pub(crate) async fn cleared(self, span: &Span, waits_for: impl Fn(Identity)) {
        for window in self.0 {
            waits_for(window.subscriber);
            let has_room = || window.wait_until(|| !window.is_full());
            if tokio::time::timeout(PATIENCE, has_room()).await.is_ok() {
                continue;
            }
            if !window.has_been_blamed.swap(true, SeqCst) {
                tracing::warn!(
                    parent: span,
                    "a turn is held back by {}, which has not read on for {PATIENCE:?}. If that waits \
                     for the turn, as in an AtomicResponse, it waits for ever: use WhenSlow::Skip, or \
                     wait elsewhere",
                    window.subscriber
                );
            }
            has_room().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Error, ErrorKind};

    fn outcome() -> Arc<Payload> {
        Arc::new(Payload {
            outcome: Some(Err(Error::new(ErrorKind::Exit, "no"))),
            ..Payload::empty(TurnId::next())
        })
    }

    #[test]
    fn outcomes_past_the_bound_are_counted_in_the_next_delivery() {
        let mut flow = FlowControl::new(WhenSlow::Skip, Identity::Callbacks);
        let sent: Vec<_> = (0..70_000)
            .filter_map(|_| flow.delivery_for(&outcome(), &mut Backlog::default()))
            .collect();
        assert!((60_000..70_000).contains(&sent.len()));
        sent.iter()
            .for_each(|delivery| flow.window.release(delivery.load()));

        let next = flow
            .delivery_for(&outcome(), &mut Backlog::default())
            .unwrap();
        assert_eq!(
            (
                sent.len() as u64 + next.missed_outcomes(),
                next.is_abridged()
            ),
            (70_000, false)
        );
    }
}
