//! Tells an outage from a turn that fails for a reason of its own. It does no I/O and reads no clock.

use std::time::{Duration, Instant};

use crate::error::{Error, FailureReason};

/// What the failed attempts of one turn have shown.
#[derive(Default)]
pub(super) struct Failures {
    /// These attempts do not count toward the retry policy's limit.
    pub(super) waited_out: u32,
    /// The model has answered other turns while this one got nothing, and has not answered it since.
    pub(super) others_were_answered: bool,
    /// When the first attempt failed, put forward by the time that the model has worked since.
    since: Option<Instant>,
    /// The group's count of answers at the last failure, or at the turn's start.
    answers: u64,
}

impl Failures {
    pub(super) fn begin(&mut self, answers: u64) {
        self.answers = answers;
    }

    /// `time_at_work` is the length of the attempt, if the model has answered in it.
    pub(super) fn add(&mut self, time_at_work: Option<Duration>, answers: u64, now: Instant) {
        self.since = Some(match self.since {
            Some(since) => since + time_at_work.unwrap_or_default(),
            None => now,
        });
        self.others_were_answered =
            time_at_work.is_none() && (self.others_were_answered || answers > self.answers);
        self.answers = answers;
    }

    /// How much of its patience with an outage the turn has used up. `None` if there is no outage.
    ///
    /// `outage_age` is that of the outage that the group waits out. A turn that joins it late does not
    /// begin the whole wait anew.
    pub(super) fn time_in_outage(
        &self,
        error: &Error,
        outage_age: Option<Duration>,
        now: Instant,
    ) -> Option<Duration> {
        let is_unavailable = error.reason() == Some(FailureReason::Unavailable);
        if is_unavailable && self.others_were_answered && outage_age.is_none() {
            return None;
        }
        let own_time = now.saturating_duration_since(self.since?);
        Some(own_time.max(outage_age.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::FailureReason::{RateLimited, Unavailable};
    use super::*;
    use crate::error::ErrorKind;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn failures_are_an_outage_unless_only_other_turns_are_answered() {
        // An attempt ends each minute. Each has whether it was answered, and the group's answers.
        // The other columns are the reason, the age of the group's outage, and the minutes lost.
        let table: [(&[(bool, u64)], _, _, _); 7] = [
            (&[(false, 0), (false, 0)], Unavailable, None, Some(1)),
            (&[(false, 0)], Unavailable, Some(20), Some(20)),
            (&[(true, 1), (true, 2)], Unavailable, None, Some(0)),
            (&[(false, 3), (false, 3)], Unavailable, None, None),
            (&[(false, 3), (false, 3)], Unavailable, Some(0), Some(1)),
            (
                &[(false, 3), (true, 4), (false, 4)],
                Unavailable,
                None,
                Some(1),
            ),
            (&[(false, 3)], RateLimited, None, Some(0)),
        ];
        for (attempts, reason, outage_age, expected) in table {
            let mut failures = Failures::default();
            let mut now = Instant::now();
            for &(was_answered, answers) in attempts {
                now += MINUTE;
                failures.add(was_answered.then_some(MINUTE), answers, now);
            }
            let error = Error::new(ErrorKind::TurnFailed, "").with_reason(Some(reason));
            let time = failures.time_in_outage(&error, outage_age.map(|it| it * MINUTE), now);
            assert_eq!(time, expected.map(|it| it * MINUTE), "{attempts:?}");
        }
    }
}
