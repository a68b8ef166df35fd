//! The decisions of one attempt: events, the exit, the time and a cancel go in; signals and a
//! report come out.
//!
//! It does no I/O and reads no clock, so tests step it without sleeping.

use std::time::Instant;

use super::clock::{Limits, StallClock, Timeout};
use super::report::{Report, Seen};
use super::stop::StopReason;
use crate::process::{Batch, Exit};
use crate::protocol::{Event, ThreadId};

/// What to do to the child.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub(super) enum Action {
    Nothing,
    Interrupt {
        kill_at: Option<Instant>,
    },
    /// As `Interrupt`, for a child that reported its turn's end and did not leave.
    Dismiss {
        kill_at: Option<Instant>,
    },
    Kill,
}

#[derive(Clone, Copy)]
enum Phase {
    Working,
    Leaving { exit_grace: Timeout },
    Interrupted { cancel_grace: Timeout },
    Killed,
}

pub(crate) struct AttemptState {
    limits: Limits,
    keep_items: bool,
    resuming: Option<ThreadId>,
    on_wrong_thread: bool,
    phase: Phase,
    stall: Option<StallClock>,
    held_since: Option<Instant>,
    stop: Option<StopReason>,
    dismissed: bool,
    seen: Seen,
}

impl AttemptState {
    pub(crate) fn new(
        limits: Limits,
        keep_items: bool,
        resuming: Option<ThreadId>,
        now: Instant,
    ) -> Self {
        Self {
            limits,
            keep_items,
            resuming,
            on_wrong_thread: false,
            phase: Phase::Working,
            stall: limits
                .stall_timeout
                .map(|length| StallClock::new(length, now)),
            held_since: None,
            stop: None,
            dismissed: false,
            seen: Seen::default(),
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_some() || self.dismissed
    }

    /// Takes in a batch, and cuts off events of another thread than the one asked for.
    pub(super) fn observe(&mut self, batch: &mut Batch, now: Instant) -> Action {
        if self.on_wrong_thread {
            batch.events.clear();
            return Action::Nothing;
        }
        for (index, event) in batch.events.iter().enumerate() {
            if let Event::ThreadStarted { thread_id } = event
                && let Some(wanted) = self.resuming.clone().filter(|wanted| wanted != thread_id)
            {
                batch.events.truncate(index);
                self.on_wrong_thread = true;
                return self.stop(StopReason::WrongThread(wanted), now);
            }
            self.seen.record(event, self.keep_items);
            if let Some(stall) = &mut self.stall {
                stall.observe(event, now);
            }
        }
        if matches!(self.phase, Phase::Working) && self.seen.turn_ended() {
            self.phase = Phase::Leaving {
                exit_grace: Timeout {
                    since: now,
                    length: self.limits.exit_grace,
                },
            };
        }
        batch.bad_line.take().map_or(Action::Nothing, |line| {
            self.stop(StopReason::BadLine(line), now)
        })
    }

    pub(super) fn stop(&mut self, stop: StopReason, now: Instant) -> Action {
        if self
            .stop
            .as_ref()
            .is_none_or(|earlier| stop.is_callers() && !earlier.is_callers())
        {
            self.stop = Some(stop);
        }
        match self.phase {
            Phase::Working | Phase::Leaving { .. } => Action::Interrupt {
                kill_at: self.interrupt(now),
            },
            Phase::Interrupted { .. } | Phase::Killed => Action::Nothing,
        }
    }

    fn interrupt(&mut self, now: Instant) -> Option<Instant> {
        let cancel_grace = Timeout {
            since: now,
            length: self.limits.cancel_grace,
        };
        self.phase = Phase::Interrupted { cancel_grace };
        cancel_grace.end()
    }

    /// Subscribers are holding the turn back, so neither its silence nor its lingering is its own.
    pub(super) fn pause_timers(&mut self, now: Instant) {
        self.held_since = Some(now);
    }

    pub(super) fn resume_timers(&mut self, now: Instant) {
        let held_for = self
            .held_since
            .take()
            .map(|since| now - since)
            .unwrap_or_default();
        match (&mut self.phase, &mut self.stall) {
            (Phase::Working, Some(stall)) => stall.postpone(held_for),
            (Phase::Leaving { exit_grace }, _) => exit_grace.since += held_for,
            _ => {}
        }
    }

    /// The clock of the phase, and the whole turn's.
    fn clocks(&self) -> [Option<Timeout>; 2] {
        match self.phase {
            Phase::Working | Phase::Leaving { .. } if self.held_since.is_some() => {
                [None, self.limits.timeout]
            }
            Phase::Working => [
                self.stall.as_ref().and_then(StallClock::timeout),
                self.limits.timeout,
            ],
            Phase::Leaving { exit_grace } => [Some(exit_grace), self.limits.timeout],
            Phase::Interrupted { cancel_grace } => [Some(cancel_grace), None],
            Phase::Killed => [None, None],
        }
    }

    /// When [`tick`](Self::tick) has something to do, unless an event comes first.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.clocks()
            .iter()
            .flatten()
            .filter_map(Timeout::end)
            .min()
    }

    pub(super) fn tick(&mut self, now: Instant) -> Action {
        match (
            self.clocks()
                .map(|clock| clock.filter(|clock| clock.is_over(now))),
            self.phase,
        ) {
            // A turn that has reported its end keeps its result, whichever clock has run out.
            ([Some(_), _] | [_, Some(_)], Phase::Leaving { .. }) => {
                self.dismissed = true;
                Action::Dismiss {
                    kill_at: self.interrupt(now),
                }
            }
            ([_, Some(timeout)], _) => self.stop(StopReason::TimedOut(timeout.length), now),
            ([Some(stall), _], Phase::Working) => self.stop(StopReason::Stalled(stall.length), now),
            ([Some(_), _], Phase::Interrupted { .. }) => {
                self.phase = Phase::Killed;
                Action::Kill
            }
            _ => Action::Nothing,
        }
    }

    /// Leaves the state spent: nothing that comes later leads to a signal.
    pub(super) fn conclude(&mut self, exit: Exit) -> Report {
        self.phase = Phase::Killed;
        Report::judge(
            std::mem::take(&mut self.seen),
            self.stop.take(),
            self.dismissed,
            exit,
        )
    }
}

#[cfg(test)]
mod tests;
