//! Reads from the CLI's words when a usage limit resets. It does no I/O.

use std::time::Duration;

use jiff::ZonedDateTime;
use jiff::civil::{DateTime, Time};

use crate::tasks::host::retry_after;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 60);

/// How long to wait before each new try of one task.
#[derive(Default)]
pub(super) struct Pauses {
    /// How many pauses in a row have had no time to go by.
    blind_pauses: u32,
}

impl Pauses {
    /// The CLI cuts the seconds off its time, and may name none. So the pauses grow once no time lies ahead.
    pub(super) fn after(&mut self, message: &str, now: &ZonedDateTime) -> Duration {
        if let Some(pause) = time_until_reset(message, now).filter(|pause| !pause.is_zero()) {
            self.blind_pauses = 0;
            return pause;
        }
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.blind_pauses));
        self.blind_pauses += 1;
        pause.min(LONGEST_PAUSE)
    }
}

/// The CLI gives a local time: `3:05 PM` for today, and else such as `Jan 2nd, 2027 3:05 PM`.
fn time_until_reset(message: &str, now: &ZonedDateTime) -> Option<Duration> {
    let lower_case = message.to_lowercase();
    let Some((_, rest)) = lower_case.split_once("try again at ") else {
        return retry_after(message);
    };
    let words: Vec<_> = rest
        .split([' ', ',', '.'])
        .filter(|word| !word.is_empty())
        .collect();
    let reset = match words[..] {
        [time, half, ..] if time.contains(':') => now
            .date()
            .to_datetime(Time::strptime("%I:%M %p", format!("{time} {half}")).ok()?),
        [month, day, year, time, half, ..] => {
            let day = day.trim_end_matches(char::is_alphabetic);
            DateTime::strptime(
                "%b %d %Y %I:%M %p",
                format!("{month} {day} {year} {time} {half}"),
            )
            .ok()?
        }
        _ => return None,
    };
    let reset = reset.to_zoned_datetime(now.time_zone().clone()).ok()?;
    now.duration_until(&reset).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_lasts_until_the_time_that_is_named_and_grows_if_none_lies_ahead() {
        let now: ZonedDateTime = "2026-12-31T15:00:30+09:00[+09:00]".parse().unwrap();
        let mut pauses = Pauses::default();
        for (message, seconds) in [
            ("You’ve hit your usage limit. Try again at 3:05 PM.", 270),
            ("… or try again at Jan 1st, 2027 12:00 AM.", 9 * 3600 - 30),
            ("Try again in 2 hours 5 minutes.", 7500),
            ("Try again at 3:00 PM.", 5),
            ("Try again later.", 10),
            ("Try again at some point.", 20),
            ("Try again at 3:01 PM.", 30),
            ("Quota exceeded.", 5),
        ] {
            assert_eq!(pauses.after(message, &now).as_secs(), seconds, "{message}");
        }
        assert_eq!(
            (0..100).map(|_| pauses.after("", &now)).max(),
            Some(LONGEST_PAUSE)
        );
    }
}
