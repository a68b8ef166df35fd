//! The names under which the journal keeps a task's turns.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

/// Where a turn's prompt comes from. Each number counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// It is the task's own prompt with that number.
    Own(usize),
    /// It is the prompt with that number among those that were sent to the task.
    Sent(usize),
    /// It tells the agent how that round has failed.
    Feedback { round: usize },
}

/// Its text is stored, so it cannot change: `1`, `send-1` or `check-1`, and `1.2` for a repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TurnKey {
    pub(crate) origin: Origin,
    /// Above 0, the turn only asks again for an answer that did not fit the output schema.
    pub(crate) repeat: usize,
}

impl TurnKey {
    pub(crate) fn repeated(self) -> Self {
        Self {
            repeat: self.repeat + 1,
            ..self
        }
    }
}

impl From<Origin> for TurnKey {
    fn from(origin: Origin) -> Self {
        Self { origin, repeat: 0 }
    }
}

impl fmt::Display for TurnKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Own(number) => write!(f, "{number}")?,
            Origin::Sent(number) => write!(f, "send-{number}")?,
            Origin::Feedback { round } => write!(f, "check-{round}")?,
        }
        if self.repeat > 0 {
            write!(f, ".{}", self.repeat)?;
        }
        Ok(())
    }
}

impl FromStr for TurnKey {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (origin, repeat) = text.split_once('.').unwrap_or((text, "0"));
        let origin = match origin.split_once('-') {
            Some(("send", number)) => Origin::Sent(number.parse()?),
            Some(("check", round)) => Origin::Feedback {
                round: round.parse()?,
            },
            _ => Origin::Own(origin.parse()?),
        };
        let repeat = repeat.parse()?;
        Ok(Self { origin, repeat })
    }
}

/// The key under which the journal has a turn of a task's repair, such as `land-1/check-1`. Repairs count from 1.
pub(super) fn key_in_repair(number: usize, key: impl fmt::Display) -> String {
    format!("land-{number}/{key}")
}

pub(super) fn is_key_of_repair(key: &str) -> bool {
    key.starts_with("land-") && key.contains('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_keeps_the_text_that_releases_have_stored() {
        for (text, key) in [
            ("1", TurnKey::from(Origin::Own(1))),
            ("2.1", TurnKey::from(Origin::Own(2)).repeated()),
            ("send-3", Origin::Sent(3).into()),
            (
                "check-1.2",
                TurnKey::from(Origin::Feedback { round: 1 })
                    .repeated()
                    .repeated(),
            ),
        ] {
            assert_eq!((key.to_string().as_str(), text.parse()), (text, Ok(key)));
        }
        for text in ["", "review", "1@1", "send-", "other-1"] {
            assert!(text.parse::<TurnKey>().is_err(), "{text}");
        }
    }
}
