//! The rules for taking up a turn that did not finish. Retries and the journal both follow them.

use crate::error::{Error, ErrorKind};
use crate::input::Input;
use crate::options::TurnOptions;
use crate::protocol::Event;

/// How far an attempt got. That of a whole attempt is the greatest that any of its events shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    #[default]
    NotStarted,
    /// The CLI has the prompt, but may not have saved it or sent it on.
    TurnStarted,
    /// The model has answered, or the request to it has failed.
    ModelReached,
}

impl Progress {
    pub(crate) fn shown_by(event: &Event) -> Self {
        match event {
            Event::TurnStarted => Self::TurnStarted,
            Event::TurnCompleted { .. } | Event::TurnFailed { .. } => Self::ModelReached,
            _ if event.item().is_some() && event.notice().is_none() => Self::ModelReached,
            _ => Self::NotStarted,
        }
    }

    /// Whether a resumed thread would have the prompt in its history. A CLI that is killed early
    /// loses it.
    pub(crate) fn prompt_arrived(self, was_killed: bool) -> bool {
        match self {
            Self::NotStarted => false,
            Self::TurnStarted => !was_killed,
            Self::ModelReached => true,
        }
    }

    /// Whether the thread can surely be resumed. A CLI that is stopped early announces an id and
    /// then never saves the thread.
    pub(crate) fn thread_is_saved(self) -> bool {
        self == Self::ModelReached
    }

    /// Whether the model may have been called, and so may have cost tokens.
    pub(crate) fn may_have_spent(self) -> bool {
        self != Self::NotStarted
    }
}

/// What to send in place of the turn's own input, if anything. Once the thread has the prompt, it
/// is only asked to continue, so that finished work is not asked for twice.
pub(crate) fn continuation(prompt_arrived: bool, options: &TurnOptions) -> Option<Input> {
    if prompt_arrived {
        Some(options.get_continuation_prompt().into())
    } else {
        None
    }
}

/// Whether the turn is to start over on a new thread, because its own was named but never saved.
pub(crate) fn must_start_afresh(error: &Error, thread_is_saved: bool) -> bool {
    error.kind() == ErrorKind::ThreadNotFound && !thread_is_saved
}

#[cfg(test)]
mod tests {
    use super::Progress::{ModelReached, NotStarted, TurnStarted};
    use super::*;
    use crate::protocol::{Item, Usage};

    #[test]
    fn only_the_models_own_output_or_failure_shows_that_it_was_reached() {
        let message = || "text".to_owned();
        let table = [
            (
                Event::ThreadStarted {
                    thread_id: "t".into(),
                },
                NotStarted,
            ),
            (Event::Error { message: message() }, NotStarted),
            (
                Event::ItemCompleted {
                    item: Item::Error(Default::default()),
                },
                NotStarted,
            ),
            (Event::TurnStarted, TurnStarted),
            (
                Event::ItemStarted {
                    item: Item::CommandExecution(Default::default()),
                },
                ModelReached,
            ),
            (Event::TurnFailed { message: message() }, ModelReached),
            (
                Event::TurnCompleted {
                    usage: Usage::new(1, 1),
                },
                ModelReached,
            ),
        ];
        for (event, expected) in table {
            assert_eq!(Progress::shown_by(&event), expected, "{event:?}");
        }
    }

    #[test]
    fn progress_tells_whether_the_prompt_arrived_the_thread_is_saved_and_tokens_were_spent() {
        // The columns are: progress, was killed, prompt arrived, thread is saved, may have spent.
        let table = [
            (NotStarted, false, false, false, false),
            (NotStarted, true, false, false, false),
            (TurnStarted, false, true, false, true),
            (TurnStarted, true, false, false, true),
            (ModelReached, false, true, true, true),
            (ModelReached, true, true, true, true),
        ];
        for (progress, was_killed, arrived, saved, spent) in table {
            assert_eq!(progress.prompt_arrived(was_killed), arrived, "{progress:?}");
            assert_eq!(progress.thread_is_saved(), saved, "{progress:?}");
            assert_eq!(progress.may_have_spent(), spent, "{progress:?}");
        }
    }

    #[test]
    fn only_a_missing_thread_that_was_never_saved_is_started_afresh() {
        let table = [
            (ErrorKind::ThreadNotFound, false, true),
            (ErrorKind::ThreadNotFound, true, false),
            (ErrorKind::Exit, false, false),
        ];
        for (kind, is_saved, expected) in table {
            assert_eq!(must_start_afresh(&Error::new(kind, ""), is_saved), expected);
        }
    }
}
