//! The one place where a turn's outcome is decided.

use std::time::Duration;

use crate::budget::Overrun;
use crate::error::{CancelledBy, Error, ErrorKind, FailureReason, Result};
use crate::outcome::Transcript;
use crate::protocol::Usage;
use crate::transport::{AttemptEnd, Cost, Notice};

/// All that is known of an attempt that is over.
#[derive(Debug, Default)]
pub(crate) struct AttemptReport {
    /// Why the attempt could not start, or was cut short by a bug.
    pub(crate) start_or_panic_error: Option<Error>,
    pub(crate) stop: Option<StopReason>,
    /// We stopped a CLI that stayed on after the turn's end, so how it exited means nothing.
    pub(crate) stopped_lingering: bool,
    pub(crate) transcript: Transcript,
    pub(crate) end: AttemptEnd,
}

impl AttemptReport {
    /// For a turn that is stopped while it waits. `last_failure` is that of its last attempt.
    pub(crate) fn stopped_waiting(reason: StopReason, last_failure: Option<&Error>) -> Self {
        let last_notice = last_failure.map(|error| Notice {
            message: error.to_string(),
            reason: error.reason(),
        });
        Self {
            stop: Some(reason),
            end: AttemptEnd {
                last_notice,
                ..AttemptEnd::default()
            },
            ..Self::default()
        }
    }

    /// For a stop that comes once the attempt is over, while its callbacks still run.
    pub(crate) fn overrule(&mut self, reason: StopReason) {
        self.start_or_panic_error = None;
        self.stop = Some(reason);
    }

    pub(super) fn could_not_start(error: Error) -> Self {
        Self {
            start_or_panic_error: Some(error),
            ..Self::default()
        }
    }

    pub(super) fn actor_panicked() -> Self {
        let error = Error::new(ErrorKind::Internal, "the actor that ran the turn panicked");
        Self {
            start_or_panic_error: Some(error),
            end: AttemptEnd {
                cost: Cost::UNKNOWN,
                ..AttemptEnd::default()
            },
            ..Self::default()
        }
    }
}

/// On success, returns the thread's total usage. The first rule that applies wins.
pub(crate) fn decide_outcome(report: &AttemptReport) -> Result<Usage> {
    let end = &report.end;
    let mut error = if let Some(error) = &report.start_or_panic_error {
        error.clone()
    } else if let Some(reason) = &report.stop {
        reason.to_error(end.last_notice.as_ref())
    } else if let Some(error) = &end.failure {
        error.clone()
    } else if let Some(error) = &end.unclean_exit
        && !report.stopped_lingering
    {
        error.clone()
    } else if let Some(thread_usage) = end.completed {
        return Ok(thread_usage);
    } else {
        Error::new(
            ErrorKind::Incomplete,
            "codex exited without completing the turn",
        )
    };

    let details = error.details_mut();
    details.stderr = end.stderr.clone();
    details.exit_status = end.exit_status;
    details.is_at_start_up = !end.has_started;
    details.model_answered = end.prompt_arrived;
    Err(error)
}

/// Why we end a turn early.
#[derive(Clone, Debug)]
pub(crate) enum StopReason {
    Cancelled(CancelledBy),
    CallbackPanicked,
    TimedOut(Duration),
    Stalled(Duration),
    OnlyReconnected(Duration),
    OverBudget(Overrun),
    /// The transport cannot go on, as after a line that is not an event.
    TransportFault(Error),
}

impl StopReason {
    /// Whether this replaces an earlier reason. The first one stands, unless this one says that the
    /// caller no longer wants the turn, which outranks whatever the CLI did.
    pub(super) fn outranks(&self, earlier: &Self) -> bool {
        self.comes_from_caller() && !earlier.comes_from_caller()
    }

    fn comes_from_caller(&self) -> bool {
        matches!(
            self,
            Self::Cancelled(_) | Self::CallbackPanicked | Self::TimedOut(_)
        )
    }

    pub(crate) fn to_error(&self, last_notice: Option<&Notice>) -> Error {
        match self {
            Self::Cancelled(by) => Error::cancelled(*by),
            Self::CallbackPanicked => Error::new(
                ErrorKind::CallbackPanicked,
                "the on_event callback panicked",
            ),
            Self::TimedOut(limit) => {
                let message = format!("the turn ran longer than {limit:?}");
                clock_error(ErrorKind::TimedOut, message, last_notice)
            }
            Self::Stalled(limit) => {
                let message = format!("the turn made no progress for {limit:?}");
                clock_error(ErrorKind::Stalled, message, last_notice)
            }
            Self::OnlyReconnected(limit) => {
                let minutes = limit.as_secs() / 60;
                let message = format!("codex could not reach the service for {minutes} minutes");
                clock_error(ErrorKind::TurnFailed, message, last_notice)
                    .with_reason(Some(FailureReason::Unavailable))
            }
            Self::OverBudget(overrun) => overrun.to_error(),
            Self::TransportFault(error) => error.clone(),
        }
    }
}

/// The last notice is quoted, because it is often why the clock ran out.
fn clock_error(kind: ErrorKind, message: String, last_notice: Option<&Notice>) -> Error {
    match last_notice {
        Some(notice) => {
            let message = format!("{message}; the last notice was: {}", notice.message);
            Error::new(kind, message).with_reason(notice.reason)
        }
        None => Error::new(kind, message),
    }
}

#[cfg(test)]
mod tests {
    use super::ErrorKind::{Cancelled, Exit, Incomplete, Spawn, TurnFailed};
    use super::*;

    fn report_with(facts: &str) -> AttemptReport {
        let mut report = AttemptReport::default();
        for fact in facts.split_whitespace() {
            match fact {
                "no-start" => report.start_or_panic_error = Some(Error::new(Spawn, "")),
                "cancelled" => report.stop = Some(StopReason::Cancelled(CancelledBy::Caller)),
                "failed" => report.end.failure = Some(Error::new(TurnFailed, "")),
                "unclean-exit" => report.end.unclean_exit = Some(Error::new(Exit, "")),
                "lingered" => report.stopped_lingering = true,
                "completed" => report.end.completed = Some(Usage::new(1, 1)),
                _ => panic!("no such fact: {fact}"),
            }
        }
        report
    }

    #[test]
    fn the_first_rule_that_applies_decides_the_outcome() {
        let table = [
            ("completed", None),
            ("completed lingered unclean-exit", None),
            ("", Some(Incomplete)),
            ("unclean-exit", Some(Exit)),
            ("completed unclean-exit", Some(Exit)),
            ("failed unclean-exit", Some(TurnFailed)),
            ("failed lingered unclean-exit", Some(TurnFailed)),
            ("failed completed", Some(TurnFailed)),
            ("cancelled completed", Some(Cancelled)),
            ("cancelled failed unclean-exit", Some(Cancelled)),
            ("no-start cancelled", Some(Spawn)),
        ];
        for (facts, expected) in table {
            let error = decide_outcome(&report_with(facts)).err();
            assert_eq!(error.map(|error| error.kind()), expected, "{facts}");
        }
    }
}
