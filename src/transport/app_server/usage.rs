//! What a turn costs. After each model response, a server reports the thread's running total.

use parking_lot::Mutex;

use super::notifications::TokenUsage;
use crate::budget::{Account, Overrun};
use crate::protocol::Usage;

/// One `thread/tokenUsage/updated`. A server repeats the latest on a retry, a correction and a
/// resume, so `last` cannot be added up.
#[derive(Clone, Copy)]
pub(super) struct Report {
    total: Usage,
    last: Usage,
}

impl From<TokenUsage> for Report {
    fn from(usage: TokenUsage) -> Self {
        Self {
            total: usage.total.into(),
            last: usage.last.into(),
        }
    }
}

/// Follows one thread's running total.
pub(super) struct Meter {
    total: Option<Usage>,
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            total: Some(Usage::default()),
        }
    }
}

impl Meter {
    /// For a thread with a past. A server tells its total as it is resumed, unless it is a fork that
    /// has had no response of its own.
    pub(super) fn with_unknown_total() -> Self {
        Self { total: None }
    }

    pub(super) fn total(&self) -> Usage {
        self.total.unwrap_or_default()
    }

    /// Returns what has been used since the report before.
    pub(super) fn observe(&mut self, report: Report, model_answered: bool) -> Usage {
        match self.total.replace(report.total) {
            // After a context overflow, the server counts from zero again.
            Some(before) => report.total.checked_sub(before).unwrap_or(report.total),
            None if model_answered => report.last,
            None => Usage::default(),
        }
    }
}

/// What a turn has used over all its attempts, against its own limit and the client's budget.
pub(super) struct TurnBudget {
    limit: Option<u64>,
    used: Mutex<Usage>,
}

impl TurnBudget {
    pub(super) fn new(limit: Option<u64>) -> Self {
        Self {
            limit,
            used: Mutex::default(),
        }
    }

    /// Returns what the turn has used so far.
    pub(super) fn charge(&self, account: &Account, usage: Usage) -> Usage {
        account.charge(usage);
        let mut used = self.used.lock();
        *used += usage;
        *used
    }

    pub(super) fn check(&self, account: &Account) -> Result<(), Overrun> {
        account.check()?;
        let tokens = self.used.lock().total_tokens();
        Overrun::check(self.limit, tokens).map_err(|overrun| overrun.of("the turn's"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each report is a total and the last response, in input tokens.
    fn growth(mut meter: Meter, model_answered: bool, reports: &[(u64, u64)]) -> Vec<u64> {
        let observe = |&(total, last)| {
            let report = Report {
                total: Usage::new(total, 0),
                last: Usage::new(last, 0),
            };
            meter.observe(report, model_answered).input_tokens
        };
        reports.iter().map(observe).collect()
    }

    #[test]
    fn a_repeat_and_an_overflow_cost_nothing() {
        let reports = [(100, 100), (100, 100), (250, 150), (0, 0), (70, 70)];
        assert_eq!(
            growth(Meter::default(), true, &reports),
            [100, 0, 150, 0, 70]
        );
    }

    #[test]
    fn inherited_usage_is_not_charged() {
        let reports = [(900, 100), (950, 50)];
        assert_eq!(
            growth(Meter::with_unknown_total(), true, &reports),
            [100, 50]
        );
        assert_eq!(
            growth(Meter::with_unknown_total(), false, &reports),
            [0, 50]
        );
    }
}
