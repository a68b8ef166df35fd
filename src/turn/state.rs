//! When to stop an attempt. Events, the time and a cancel go in, and signals come out.
//!
//! It does no I/O and reads no clock, so tests step it without sleeping.

use std::mem;
use std::time::Instant;

use super::clock::{Limits, RECONNECT_LIMIT, ReconnectClock, StallClock, Timeout};
use super::decide::{AttemptReport, StopReason};
use crate::outcome::Transcript;
use crate::protocol::Event;
use crate::transport::{AttemptEnd, Batch};

/// What to do to the attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub(super) enum Action {
    Nothing,
    Interrupt {
        kill_at: Option<Instant>,
    },
    /// As `Interrupt`, for a CLI that has reported the turn's end and does not exit.
    InterruptLingering {
        kill_at: Option<Instant>,
    },
    Kill,
}

#[derive(Clone, Copy)]
enum Phase {
    Working,
    /// The CLI has reported the turn's end, and should exit.
    Exiting {
        exit_grace: Timeout,
    },
    Interrupted {
        cancel_grace: Timeout,
    },
    /// No more signals will be sent.
    NoMoreSignals,
}

pub(crate) struct AttemptState {
    limits: Limits,
    keep_items: bool,
    phase: Phase,
    stall_clock: Option<StallClock>,
    reconnect_clock: ReconnectClock,
    paused_since: Option<Instant>,
    stop: Option<StopReason>,
    stopped_lingering: bool,
    has_exited: bool,
    transcript: Transcript,
}

impl AttemptState {
    pub(crate) fn new(limits: Limits, keep_items: bool, now: Instant) -> Self {
        Self {
            limits,
            keep_items,
            phase: Phase::Working,
            stall_clock: limits
                .stall_timeout
                .map(|length| StallClock::new(length, now)),
            reconnect_clock: ReconnectClock::default(),
            paused_since: None,
            stop: None,
            stopped_lingering: false,
            has_exited: false,
            transcript: Transcript::default(),
        }
    }

    /// An attempt that is stopping waits for no subscriber.
    pub(super) fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Interrupted { .. } | Phase::NoMoreSignals)
    }

    pub(super) fn observe(&mut self, batch: &Batch, now: Instant) -> Action {
        for event in &batch.events {
            self.transcript.record(event, self.keep_items);
            if let Some(clock) = &mut self.stall_clock {
                clock.observe(event, now);
            }
            self.reconnect_clock.observe(event, now);
            let ends_the_turn = matches!(
                event,
                Event::TurnCompleted { .. } | Event::TurnFailed { .. }
            );
            if ends_the_turn && matches!(self.phase, Phase::Working) {
                let exit_grace = Timeout::new(now, self.limits.exit_grace);
                self.phase = Phase::Exiting { exit_grace };
            }
        }
        if let Some(clock) = &mut self.stall_clock {
            clock.set_waits_for_handler(batch.waits_for_handler, now);
        }
        self.transcript.add_warnings(&batch.warnings);
        match &batch.fault {
            Some(error) => self.stop(StopReason::TransportFault(error.clone()), now),
            None if self.reconnect_clock.is_over() => {
                self.stop(StopReason::OnlyReconnected(RECONNECT_LIMIT), now)
            }
            None => Action::Nothing,
        }
    }

    /// The CLI has exited by itself, so its exit status counts even if a clock runs out later.
    pub(super) fn observe_exit(&mut self) {
        self.has_exited = true;
    }

    pub(super) fn stop(&mut self, reason: StopReason, now: Instant) -> Action {
        if self
            .stop
            .as_ref()
            .is_none_or(|earlier| reason.outranks(earlier))
        {
            self.stop = Some(reason);
        }
        if self.is_stopping() {
            return Action::Nothing;
        }
        let kill_at = self.begin_cancel_grace(now);
        Action::Interrupt { kill_at }
    }

    /// Returns when the grace ends.
    fn begin_cancel_grace(&mut self, now: Instant) -> Option<Instant> {
        let cancel_grace = Timeout::new(now, self.limits.cancel_grace);
        self.phase = Phase::Interrupted { cancel_grace };
        cancel_grace.end()
    }

    /// While subscribers hold the attempt back, the time counts neither as silence nor as
    /// lingering. The turn's own timeout goes on.
    pub(super) fn pause_clocks(&mut self, now: Instant) {
        self.paused_since = Some(now);
    }

    pub(super) fn resume_clocks(&mut self, now: Instant) {
        let Some(paused_since) = self.paused_since.take() else {
            return;
        };
        let pause = now - paused_since;
        if let Some(clock) = &mut self.stall_clock {
            clock.postpone(pause);
        }
        if let Phase::Exiting { exit_grace } = &mut self.phase {
            exit_grace.postpone(pause);
        }
    }

    /// The clock that limits the present phase, if one is running.
    fn phase_clock(&self) -> Option<Timeout> {
        match self.phase {
            Phase::Working | Phase::Exiting { .. } if self.paused_since.is_some() => None,
            Phase::Working => self.stall_clock.as_ref()?.timeout(),
            Phase::Exiting { exit_grace } => Some(exit_grace),
            Phase::Interrupted { cancel_grace } => Some(cancel_grace),
            Phase::NoMoreSignals => None,
        }
    }

    /// The clock that limits the whole turn, if it still matters.
    fn turn_clock(&self) -> Option<Timeout> {
        if self.is_stopping() {
            None
        } else {
            self.limits.timeout
        }
    }

    /// When [`tick`](Self::tick) has something to do, unless an event comes first.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let clocks = [self.phase_clock(), self.turn_clock()];
        clocks.iter().flatten().filter_map(Timeout::end).min()
    }

    pub(super) fn tick(&mut self, now: Instant) -> Action {
        let expired_turn_clock = self.turn_clock().filter(|clock| clock.is_over(now));
        let expired_phase_clock = self.phase_clock().filter(|clock| clock.is_over(now));
        let Some(expired) = expired_turn_clock.or(expired_phase_clock) else {
            return Action::Nothing;
        };
        match self.phase {
            Phase::Working if expired_turn_clock.is_some() => {
                self.stop(StopReason::TimedOut(expired.length()), now)
            }
            Phase::Working => self.stop(StopReason::Stalled(expired.length()), now),
            // A turn that has reported its end keeps its result, whichever clock has run out.
            Phase::Exiting { .. } if self.has_exited => {
                self.phase = Phase::NoMoreSignals;
                Action::Nothing
            }
            Phase::Exiting { .. } => {
                self.stopped_lingering = true;
                let kill_at = self.begin_cancel_grace(now);
                Action::InterruptLingering { kill_at }
            }
            Phase::Interrupted { .. } => {
                self.phase = Phase::NoMoreSignals;
                Action::Kill
            }
            Phase::NoMoreSignals => Action::Nothing,
        }
    }

    /// Nothing that comes after this leads to a signal.
    pub(super) fn finish(&mut self, end: AttemptEnd) -> AttemptReport {
        self.phase = Phase::NoMoreSignals;
        AttemptReport {
            start_or_panic_error: None,
            stop: self.stop.take(),
            stopped_lingering: self.stopped_lingering,
            transcript: mem::take(&mut self.transcript),
            end,
        }
    }
}

#[cfg(test)]
mod tests;
