//! A turn's deadlines.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::protocol::{Event, Item};

/// Commands that never complete must not make a turn's memory grow.
const MAX_OPEN_CALLS: usize = 1024;
/// Calls that start this close together were asked for together. The CLI waits at least 250 ms for
/// a command before it lets the model move on.
const PARALLEL_CALLS_WITHIN: Duration = Duration::from_millis(200);
/// The least and the most time that a turn gets to catch up after a deadline.
const MIN_CATCH_UP: Duration = Duration::from_millis(10);
const MAX_CATCH_UP: Duration = Duration::from_secs(1);

/// The CLI reconnects to an absent server for ever, so a turn is given up after this long.
pub(super) const RECONNECT_LIMIT: Duration = Duration::from_secs(20 * 60);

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
    /// The whole turn's timeout, which began with its first attempt.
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

/// Measures how long the CLI has done nothing but reconnect.
///
/// It needs no timer, as the CLI keeps saying so. Silence after a notice may be the model at work.
#[derive(Default)]
pub(super) struct ReconnectClock {
    first_notice: Option<Instant>,
    last_notice: Option<Instant>,
}

impl ReconnectClock {
    pub(super) fn observe(&mut self, event: &Event, now: Instant) {
        match event.notice() {
            Some(notice) if notice.starts_with("Reconnecting") => {
                self.first_notice.get_or_insert(now);
                self.last_notice = Some(now);
            }
            Some(_) => {}
            None => self.first_notice = None,
        }
    }

    pub(super) fn is_over(&self) -> bool {
        let notices = self.first_notice.zip(self.last_notice);
        notices.is_some_and(|(first, last)| last - first >= RECONNECT_LIMIT)
    }
}

/// Measures silence. It stands still while the agent waits for a command, a tool call or an answer
/// from the user's code.
pub(super) struct StallClock {
    silence: Timeout,
    /// The agent can leave a command running, as it would a server, and move on.
    open_commands: HashSet<String>,
    last_call_started: Instant,
    open_tool_calls: HashSet<String>,
    waits_for_handler: bool,
}

impl StallClock {
    pub(super) fn new(length: Duration, now: Instant) -> Self {
        Self {
            silence: Timeout::new(now, length),
            open_commands: HashSet::new(),
            last_call_started: now,
            open_tool_calls: HashSet::new(),
            waits_for_handler: false,
        }
    }

    pub(super) fn observe(&mut self, event: &Event, now: Instant) {
        if event.notice().is_some() {
            return;
        }
        self.silence.since = now;
        match event {
            Event::ItemStarted { item } if is_call(item) => self.call_started(item, now),
            Event::ItemCompleted { item } if is_call(item) => {
                self.open_commands.remove(item.id());
                self.open_tool_calls.remove(item.id());
            }
            // The model is talking again, so it no longer waits for any command.
            Event::ItemCompleted {
                item: Item::AgentMessage(_) | Item::Reasoning(_),
            } => self.open_commands.clear(),
            _ => {}
        }
    }

    fn call_started(&mut self, call: &Item, now: Instant) {
        if now - self.last_call_started > PARALLEL_CALLS_WITHIN {
            self.open_commands.clear();
        }
        self.last_call_started = now;
        let open_calls = match call {
            Item::CommandExecution(_) => &mut self.open_commands,
            _ => &mut self.open_tool_calls,
        };
        if open_calls.len() < MAX_OPEN_CALLS {
            open_calls.insert(call.id().to_owned());
        }
    }

    pub(super) fn set_waits_for_handler(&mut self, waits: bool, now: Instant) {
        if self.waits_for_handler && !waits {
            self.silence.since = now;
        }
        self.waits_for_handler = waits;
    }

    pub(super) fn postpone(&mut self, by: Duration) {
        self.silence.postpone(by);
        self.last_call_started += by;
    }

    /// `None` while the clock stands still.
    pub(super) fn timeout(&self) -> Option<Timeout> {
        let is_waiting = self.waits_for_handler
            || !self.open_commands.is_empty()
            || !self.open_tool_calls.is_empty();
        if is_waiting { None } else { Some(self.silence) }
    }
}

fn is_call(item: &Item) -> bool {
    let is_text = matches!(
        item,
        Item::AgentMessage(_) | Item::Reasoning(_) | Item::TodoList(_)
    );
    item.is_the_models() && !is_text
}
