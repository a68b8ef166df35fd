//! A turn's deadlines.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::protocol::{Event, Item};

/// Commands that never complete must not make a turn's memory grow.
const MAX_OPEN_CALLS: usize = 1024;
/// The least and the most time that a turn gets to catch up after a deadline.
const MIN_CATCH_UP: Duration = Duration::from_millis(10);
const MAX_CATCH_UP: Duration = Duration::from_secs(1);

/// Sleeps until the deadline, and then for as long again as it overslept.
///
/// A host that was suspended wakes to timers that are long overdue, and to output that has waited
/// for it. The second sleep lets that output be read before a clock is blamed.
pub(crate) async fn sleep_past(deadline: Instant) {
    tokio::time::sleep(deadline.saturating_duration_since(Instant::now())).await;
    tokio::time::sleep(deadline.elapsed().clamp(MIN_CATCH_UP, MAX_CATCH_UP)).await;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// That of the whole turn, which began with its first attempt.
    pub(crate) timeout: Option<Timeout>,
    pub(crate) stall_timeout: Option<Duration>,
    pub(crate) exit_grace: Duration,
    pub(crate) cancel_grace: Duration,
}

/// A length of time that began at some instant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeout {
    since: Instant,
    length: Duration,
}

impl Timeout {
    pub(crate) fn new(since: Instant, length: Duration) -> Self {
        Self { since, length }
    }

    pub(crate) fn length(&self) -> Duration {
        self.length
    }

    /// `None` if it is too far off for an `Instant`.
    pub(crate) fn end(&self) -> Option<Instant> {
        self.since.checked_add(self.length)
    }

    pub(super) fn is_over(&self, now: Instant) -> bool {
        self.end().is_some_and(|end| end <= now)
    }

    pub(super) fn postpone(&mut self, by: Duration) {
        self.since += by;
    }
}

/// Measures silence. It stands still while a command or tool call is open.
pub(super) struct StallClock {
    silence: Timeout,
    open_calls: HashSet<String>,
}

impl StallClock {
    pub(super) fn new(length: Duration, now: Instant) -> Self {
        Self {
            silence: Timeout::new(now, length),
            open_calls: HashSet::new(),
        }
    }

    pub(super) fn observe(&mut self, event: &Event, now: Instant) {
        if event.notice().is_some() {
            return;
        }
        self.silence.since = now;
        match event {
            Event::ItemStarted { item }
                if is_call(item) && self.open_calls.len() < MAX_OPEN_CALLS =>
            {
                self.open_calls.insert(item.id().to_owned());
            }
            Event::ItemCompleted { item } => {
                self.open_calls.remove(item.id());
            }
            _ => {}
        }
    }

    pub(super) fn postpone(&mut self, by: Duration) {
        self.silence.postpone(by);
    }

    /// `None` while the clock stands still.
    pub(super) fn timeout(&self) -> Option<Timeout> {
        self.open_calls.is_empty().then_some(self.silence)
    }
}

fn is_call(item: &Item) -> bool {
    !matches!(
        item,
        Item::AgentMessage(_) | Item::Reasoning(_) | Item::TodoList(_) | Item::Error(_)
    )
}
