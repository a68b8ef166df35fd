//! What a thread remembers of the CLI's count of its tokens, from one attempt to the next.

use parking_lot::Mutex;

use crate::protocol::Usage;

/// What is known of a thread's running total.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RunningTotal {
    /// As it was last reported.
    pub(super) reported: Option<Usage>,
    /// Nothing can have been spent since that report.
    pub(super) is_current: bool,
}

impl RunningTotal {
    pub(super) fn current(reported: Option<Usage>) -> Self {
        Self {
            reported,
            is_current: true,
        }
    }

    pub(super) fn outdated(reported: Option<Usage>) -> Self {
        Self {
            reported,
            is_current: false,
        }
    }
}

/// What a thread remembers between attempts, so that each one's cost can be worked out.
pub(crate) struct UsageMeter(Mutex<RunningTotal>);

impl Default for UsageMeter {
    fn default() -> Self {
        Self(Mutex::new(RunningTotal::current(None)))
    }
}

impl UsageMeter {
    pub(super) fn total(&self) -> RunningTotal {
        *self.0.lock()
    }

    pub(super) fn set_total(&self, total: RunningTotal) {
        *self.0.lock() = total;
    }

    pub(super) fn current_total(&self) -> Option<Usage> {
        let total = self.0.lock();
        if total.is_current {
            total.reported
        } else {
            None
        }
    }
}
