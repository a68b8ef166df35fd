//! What an attempt cost. The CLI reports only a thread's running total, and only when a turn
//! completes, so the cost is the difference from the total before.

use std::sync::Arc;

use crate::options::PriorUsage;
use crate::protocol::Usage;
use crate::transport::attempt::{AttemptRequest, Cost, ThreadTarget};
use crate::transport::running_total::{RunningTotal, UsageMeter};

/// What an attempt said about its usage.
#[derive(Clone, Copy, Debug)]
pub(super) enum UsageReport {
    /// It ended before the model could be called.
    NothingSpent,
    /// It was refused, because another process is running a turn and adding to the total.
    ThreadInUseElsewhere,
    /// It may have called the model, and did not complete.
    Missing,
    /// The context has overflowed, after which the CLI counts from zero again.
    TotalReset,
    Total(Usage),
}

/// The cost of an attempt, and the running total after it.
fn cost_of(before: RunningTotal, report: UsageReport) -> (Cost, RunningTotal) {
    let nothing = Some(Usage::default());
    let (usage, after) = match report {
        UsageReport::NothingSpent => (nothing, before),
        UsageReport::ThreadInUseElsewhere => (nothing, RunningTotal::outdated(None)),
        UsageReport::Missing => (None, RunningTotal::outdated(before.reported)),
        UsageReport::TotalReset => (None, RunningTotal::current(nothing)),
        UsageReport::Total(total) => {
            let difference = before
                .reported
                .and_then(|earlier| total.checked_sub(earlier));
            (difference, RunningTotal::current(Some(total)))
        }
    };
    let cost = Cost {
        usage,
        follows_unknown: !before.is_current,
        ..Cost::default()
    };
    (cost, after)
}

/// One attempt's use of its thread's meter. If it is dropped unfinished, the cost stays unknown.
pub(super) struct Measurement {
    meter: Arc<UsageMeter>,
    before: RunningTotal,
    /// For a fork that inherits a known total, the meter of its source.
    inherits_from: Option<Arc<UsageMeter>>,
}

impl Measurement {
    /// `prior` is the user's word for the total. It counts only where the total is not known.
    pub(super) fn begin(request: &AttemptRequest, prior: Option<PriorUsage>) -> Self {
        let known = request.meter.total();
        let prior_total = match prior {
            Some(prior) => RunningTotal {
                reported: Some(prior.total),
                is_current: prior.is_current,
            },
            None => RunningTotal::current(None),
        };

        let mut inherits_from = None;
        let before = match request.target {
            ThreadTarget::New => RunningTotal::current(Some(Usage::default())),
            ThreadTarget::Resume(_) if known == RunningTotal::current(None) => prior_total,
            ThreadTarget::Resume(_) => known,
            ThreadTarget::Fork(_) => match request
                .source_meter
                .as_ref()
                .and_then(|it| it.current_total())
            {
                Some(inherited) => {
                    inherits_from = request.source_meter.clone();
                    RunningTotal::current(Some(inherited))
                }
                None => prior_total,
            },
        };
        request
            .meter
            .set_total(RunningTotal::outdated(before.reported));
        Self {
            meter: request.meter.clone(),
            before,
            inherits_from,
        }
    }

    /// A fork has been copied by now. If its source has run since the attempt began, there is no
    /// telling how much of that was copied.
    pub(super) fn thread_started(&mut self) {
        if let Some(source) = self.inherits_from.take()
            && source.current_total() != self.before.reported
        {
            self.before.reported = None;
        }
    }

    pub(super) fn finish(&self, report: UsageReport) -> Cost {
        let (cost, after) = cost_of(self.before, report);
        self.meter.set_total(after);
        cost
    }
}

#[cfg(test)]
mod tests {
    use super::UsageReport::{Missing, NothingSpent, ThreadInUseElsewhere, Total, TotalReset};
    use super::*;

    #[test]
    fn an_attempt_is_charged_the_growth_of_the_total_where_that_is_known() {
        let tokens = |count| Usage::new(count, 0);
        let current = |count: Option<u64>| RunningTotal::current(count.map(tokens));
        let outdated = |count: Option<u64>| RunningTotal::outdated(count.map(tokens));
        // The columns are: the total before, the report, the cost, and the total after.
        let table = [
            (
                current(Some(100)),
                Total(tokens(130)),
                Some(30),
                current(Some(130)),
            ),
            (
                outdated(Some(100)),
                Total(tokens(130)),
                Some(30),
                current(Some(130)),
            ),
            (current(None), Total(tokens(130)), None, current(Some(130))),
            (
                current(Some(100)),
                Total(tokens(70)),
                None,
                current(Some(70)),
            ),
            (current(Some(100)), TotalReset, None, current(Some(0))),
            (current(Some(100)), Missing, None, outdated(Some(100))),
            (
                current(Some(100)),
                NothingSpent,
                Some(0),
                current(Some(100)),
            ),
            (
                outdated(Some(100)),
                NothingSpent,
                Some(0),
                outdated(Some(100)),
            ),
            (
                current(Some(100)),
                ThreadInUseElsewhere,
                Some(0),
                outdated(None),
            ),
        ];
        for (before, report, usage, after) in table {
            let cost = Cost {
                usage: usage.map(tokens),
                follows_unknown: !before.is_current,
                ..Cost::default()
            };
            assert_eq!(
                cost_of(before, report),
                (cost, after),
                "{before:?} {report:?}"
            );
        }
    }
}
