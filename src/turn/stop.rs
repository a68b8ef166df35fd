use std::time::Duration;

use crate::error::{Error, ErrorKind};
use crate::protocol::{BadLine, ThreadId};
use crate::reason::FailureReason;

/// Why a turn is being ended early. The first cause stands.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StopReason {
    Cancelled,
    CallbackPanicked,
    TimedOut(Duration),
    Stalled(Duration),
    BadLine(BadLine),
    WrongThread(ThreadId),
}

impl StopReason {
    /// Whether it says that the caller no longer wants the turn, which outranks whatever the CLI
    /// did.
    pub(super) fn is_callers(&self) -> bool {
        matches!(
            self,
            Self::Cancelled | Self::CallbackPanicked | Self::TimedOut(_)
        )
    }

    /// `notice` is the last thing that the CLI complained of, which is often why a clock ran out.
    pub(crate) fn into_error(self, notice: Option<&str>) -> Error {
        let late = |kind, message: String| match notice {
            Some(notice) => Error::new(kind, format!("{message}; the last notice was: {notice}"))
                .with(|error| error.reason = FailureReason::of(notice)),
            None => Error::new(kind, message),
        };
        match self {
            Self::Cancelled => Error::new(ErrorKind::Cancelled, "the turn was cancelled"),
            Self::CallbackPanicked => Error::new(
                ErrorKind::CallbackPanicked,
                "the on_event callback panicked",
            ),
            Self::TimedOut(limit) => late(
                ErrorKind::TimedOut,
                format!("the turn ran longer than {limit:?}"),
            ),
            Self::Stalled(limit) => late(
                ErrorKind::Stalled,
                format!("the turn made no progress for {limit:?}"),
            ),
            Self::BadLine(BadLine {
                number,
                cause,
                head,
            }) => Error::new(
                ErrorKind::Protocol,
                format!("line {number} from codex is not an event ({cause}): {head:?}"),
            ),
            Self::WrongThread(id) => Error::new(
                ErrorKind::ThreadNotFound,
                format!("codex has no thread {:?}, and began another", id.as_str()),
            ),
        }
    }
}
