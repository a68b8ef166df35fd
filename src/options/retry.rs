use std::borrow::Cow;
use std::time::Duration;

use crate::error::{Error, ErrorKind, FailureReason};

/// When and how a failed turn is tried again.
///
/// Rate limits, an unavailable service, stalls, a lost app-server, and a thread or database locked
/// by another process are retried; nothing else is. Once the model has produced an item, a retry
/// resumes the thread with the continuation prompt and the same schema, so that finished work is
/// not asked for twice. Until then it sends the original prompt. A turn gives up its slot while it
/// waits, and a rate limit holds back every other start in its [`Group`](crate::Group), or else
/// of the turns in none, for as long.
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryPolicy {
    pub(crate) max_attempts: u32,
    pub(crate) initial_backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) outage_limit: Option<Duration>,
    pub(crate) continuation_prompt: Cow<'static, str>,
}

impl RetryPolicy {
    /// What a retry says unless [`continuation_prompt`](Self::continuation_prompt) replaces it.
    pub const DEFAULT_CONTINUATION_PROMPT: &str = "Your last turn was interrupted. Continue from where it stopped, without repeating finished work.";

    /// At most that many attempts, the first included. There is always a first.
    pub fn new(max_attempts: u32) -> Self {
        Self {
            max_attempts,
            initial_backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(60),
            outage_limit: None,
            continuation_prompt: Self::DEFAULT_CONTINUATION_PROMPT.into(),
        }
    }

    /// The first wait, 1 s by default. It doubles each time, and jitter takes up to half off.
    pub fn initial_backoff(mut self, backoff: Duration) -> Self {
        self.initial_backoff = backoff;
        self
    }

    /// The longest wait, 60 s by default.
    pub fn max_backoff(mut self, backoff: Duration) -> Self {
        self.max_backoff = backoff;
        self
    }

    /// Waits out a rate limit or an outage of up to this long, together with all other turns of its
    /// [`Group`](crate::Group), or else those in none. Meanwhile none starts, but for one at a time that tries the
    /// service, and such failures do not count toward the attempts. The turn's `timeout` still
    /// runs. If other turns are answered while this one's requests fail, that is no outage.
    ///
    /// A "try again in" from the service is then obeyed up to this limit, and otherwise up to
    /// [`max_backoff`](Self::max_backoff).
    pub fn wait_out_outages(mut self, limit: Duration) -> Self {
        self.outage_limit = Some(limit);
        self
    }

    /// What to say when resuming a thread that already has the original prompt.
    pub fn continuation_prompt(mut self, prompt: impl Into<String>) -> Self {
        self.continuation_prompt = prompt.into().into();
        self
    }

    pub(crate) fn allows(&self, error: &Error, attempts: u32) -> bool {
        use FailureReason::{DatabaseLocked, RateLimited, ServerLost, ThreadLocked, Unavailable};

        let is_transient = match error.kind() {
            ErrorKind::Stalled => matches!(error.reason(), None | Some(RateLimited | Unavailable)),
            ErrorKind::TurnFailed | ErrorKind::Exit => {
                matches!(
                    error.reason(),
                    Some(RateLimited | Unavailable | ThreadLocked | DatabaseLocked | ServerLost)
                )
            }
            _ => false,
        };
        is_transient && attempts < self.max_attempts
    }

    /// Whether this is an outage to wait out, for a turn that has been failing for that long.
    pub(crate) fn waits_out(&self, error: &Error, failing_for: Duration) -> bool {
        let is_outage = matches!(error.kind(), ErrorKind::TurnFailed | ErrorKind::Stalled)
            && matches!(
                error.reason(),
                Some(FailureReason::RateLimited | FailureReason::Unavailable)
            );
        is_outage && self.outage_limit.is_some_and(|limit| failing_for < limit)
    }

    pub(crate) fn waits_out_outages(&self) -> bool {
        self.outage_limit.is_some()
    }

    /// The backoff after that many failures, or the wait that the service has asked for if that is
    /// longer.
    pub(crate) fn wait_after(&self, error: &Error, failures: u32) -> Duration {
        let longest = self.max_backoff.max(self.outage_limit.unwrap_or_default());
        let asked_for = error.retry_after().unwrap_or_default().min(longest);
        self.backoff(failures, fastrand::u8(..)).max(asked_for)
    }

    /// The wait after that many failed attempts. `jitter` is any random number.
    fn backoff(&self, attempts: u32, jitter: u8) -> Duration {
        let factor = 2u32.saturating_pow(attempts.saturating_sub(1));
        let full = self
            .initial_backoff
            .saturating_mul(factor)
            .min(self.max_backoff);
        // The jitter is below 256, so it takes off less than half.
        full - full / 512 * u32::from(jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_the_cap_and_jitter_takes_off_under_half() {
        let policy = RetryPolicy::new(9).max_backoff(Duration::from_secs(5));
        let waits = [1, 2, 3, 4, u32::MAX].map(|attempts| policy.backoff(attempts, 0).as_secs());
        assert_eq!(waits, [1, 2, 4, 5, 5]);
        assert_eq!(policy.backoff(1, u8::MAX).as_millis(), 501);
    }
}
