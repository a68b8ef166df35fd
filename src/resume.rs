//! The rules for taking up a turn that did not finish. Retries and the journal both follow them.

use crate::error::{Error, ErrorKind};
use crate::input::Input;
use crate::options::TurnOptions;
use crate::protocol::{Event, Item};

/// How far an attempt got. That of a whole attempt is the greatest that any of its events shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Milestone {
    #[default]
    NotStarted,
    /// The CLI has the prompt, but may not have saved it or sent it on.
    TurnStarted,
    /// The turn has ended with nothing from the model. It may have failed before the prompt was
    /// saved, as when the history could not be compacted.
    TurnEnded,
    /// The model has produced an item.
    ModelAnswered,
}

impl Milestone {
    pub(crate) fn shown_by(event: &Event) -> Self {
        match event {
            Event::TurnStarted => Self::TurnStarted,
            Event::TurnCompleted { .. } | Event::TurnFailed { .. } => Self::TurnEnded,
            _ if event.item().is_some_and(Item::is_the_models) => Self::ModelAnswered,
            _ => Self::NotStarted,
        }
    }

    /// Whether the model is known to have had the prompt. A CLI that is stopped early can lose it,
    /// however gracefully it stops.
    pub(crate) fn prompt_arrived(self) -> bool {
        self == Self::ModelAnswered
    }

    /// Whether the thread can surely be resumed. A CLI that is stopped early announces an id and
    /// then never saves the thread.
    pub(crate) fn thread_is_saved(self) -> bool {
        self >= Self::TurnEnded
    }

    /// Whether the model may have been called, and so may have cost tokens.
    pub(crate) fn may_have_spent(self) -> bool {
        self != Self::NotStarted
    }
}

/// What to send in place of the turn's own input, if anything. Once the model has had the prompt,
/// it is only asked to continue, so that finished work is not asked for twice.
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
    use super::Milestone::{ModelAnswered, NotStarted, TurnEnded, TurnStarted};
    use super::*;
    use crate::options::RetryPolicy;
    use crate::protocol::Usage;

    #[test]
    fn only_the_models_own_items_show_that_it_has_answered() {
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
                ModelAnswered,
            ),
            (Event::TurnFailed { message: message() }, TurnEnded),
            (
                Event::TurnCompleted {
                    usage: Usage::new(1, 1),
                },
                TurnEnded,
            ),
        ];
        for (event, expected) in table {
            assert_eq!(Milestone::shown_by(&event), expected, "{event:?}");
        }
    }

    #[test]
    fn progress_tells_whether_the_prompt_arrived_the_thread_is_saved_and_tokens_were_spent() {
        // The columns are: progress, prompt arrived, thread is saved, may have spent.
        let table = [
            (NotStarted, false, false, false),
            (TurnStarted, false, false, true),
            (TurnEnded, false, true, true),
            (ModelAnswered, true, true, true),
        ];
        for (progress, arrived, saved, spent) in table {
            assert_eq!(progress.prompt_arrived(), arrived, "{progress:?}");
            assert_eq!(progress.thread_is_saved(), saved, "{progress:?}");
            assert_eq!(progress.may_have_spent(), spent, "{progress:?}");
        }
    }

    #[test]
    fn a_turn_is_only_asked_to_continue_once_its_prompt_has_arrived() {
        let options = TurnOptions::new().retry(RetryPolicy::new(2).continuation_prompt("go on"));
        assert_eq!(continuation(true, &options), Some("go on".into()));
        assert_eq!(continuation(false, &options), None);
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
