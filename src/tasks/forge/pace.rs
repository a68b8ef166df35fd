//! How long to wait before a call to a forge. It does no I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::http::{HeaderMap, StatusCode};

use super::options::Forge;

const HOUR: Duration = Duration::from_secs(3600);
/// GitHub's manual asks for a second between writes, and allows this many that make content in an hour.
const GITHUB_WRITES_AN_HOUR: usize = 500;
const GITHUB_PAUSE: Duration = Duration::from_secs(1);
/// GitHub's manual asks for this, if a refusal names no time.
const PAUSE_AT_A_LIMIT: Duration = Duration::from_secs(60);

/// Spaces out the calls that write.
pub(super) struct Pace {
    pause: Duration,
    writes_an_hour: Option<usize>,
    /// When the latest writes were made. The newest comes last.
    writes: VecDeque<Instant>,
}

impl Pace {
    /// A pause of the user's own takes the place of the forge's limits.
    pub(super) fn new(forge: Forge, pause: Option<Duration>) -> Self {
        let has_limits = forge == Forge::GitHub && pause.is_none();
        Self {
            pause: if has_limits {
                GITHUB_PAUSE
            } else {
                pause.unwrap_or_default()
            },
            writes_an_hour: has_limits.then_some(GITHUB_WRITES_AN_HOUR),
            writes: VecDeque::new(),
        }
    }

    pub(super) fn wait_for_write(&self, now: Instant) -> Duration {
        let rest_of = |time: Duration, since: Option<&Instant>| {
            since.map(|since| time.saturating_sub(now - *since))
        };
        let is_full = Some(self.writes.len()) == self.writes_an_hour;
        let for_hour = rest_of(HOUR, self.writes.front().filter(|_| is_full));
        rest_of(self.pause, self.writes.back())
            .max(for_hour)
            .unwrap_or_default()
    }

    pub(super) fn note_write(&mut self, now: Instant) {
        if self.writes.len() == self.writes_an_hour.unwrap_or(1) {
            self.writes.pop_front();
        }
        self.writes.push_back(now);
    }
}

/// How long the forge wants to be left alone, if that is why it has refused a call.
pub(super) fn wait_asked_for(
    status: StatusCode,
    headers: &HeaderMap,
    message: &str,
    now: Timestamp,
) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let until = |time: Timestamp| Duration::try_from(now.duration_until(time)).unwrap_or_default();
    let retry_after = header("retry-after").and_then(|value| match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => DateTimeParser::new().parse_timestamp(value).ok().map(until),
    });
    let reset = header("x-ratelimit-reset")
        .filter(|_| header("x-ratelimit-remaining") == Some("0"))
        .and_then(|seconds| Timestamp::from_second(seconds.parse().ok()?).ok())
        .map(|time| until(time) + GITHUB_PAUSE);
    match status {
        StatusCode::TOO_MANY_REQUESTS => retry_after.or(reset).or(Some(PAUSE_AT_A_LIMIT)),
        StatusCode::FORBIDDEN => retry_after
            .or(reset)
            .or(message.contains("rate limit").then_some(PAUSE_AT_A_LIMIT)),
        StatusCode::SERVICE_UNAVAILABLE => retry_after,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn github_gets_a_write_a_second_and_no_more_than_500_in_any_hour() {
        let (mut pace, start) = (Pace::new(Forge::GitHub, None), Instant::now());
        let mut now = start;
        let mut seconds = Vec::new();
        for _ in 0..1002 {
            now += pace.wait_for_write(now);
            pace.note_write(now);
            seconds.push((now - start).as_secs());
        }
        assert_eq!(
            [0, 1, 499, 500, 501, 1000].map(|it| seconds[it]),
            [0, 1, 499, 3600, 3601, 7200]
        );
    }

    #[test]
    fn only_a_refusal_for_a_limit_asks_for_a_wait() {
        let now = Timestamp::from_second(100).unwrap();
        let used_up = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "130")];
        for (status, headers, message, seconds) in [
            (429, &[("retry-after", "7")][..], "", Some(7)),
            (
                503,
                &[("retry-after", "Thu, 01 Jan 1970 00:02:00 GMT")],
                "",
                Some(20),
            ),
            (403, &used_up, "", Some(31)),
            (
                403,
                &[],
                "You have exceeded a secondary rate limit",
                Some(60),
            ),
            (403, &used_up[1..], "Resource not accessible", None),
            (404, &used_up, "", None),
        ] {
            let headers = headers
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let wait = wait_asked_for(
                StatusCode::from_u16(status).unwrap(),
                &headers.collect(),
                message,
                now,
            );
            assert_eq!(wait, seconds.map(Duration::from_secs), "{status} {message}");
        }
    }
}
