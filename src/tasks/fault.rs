//! Tells a task's own failure from one that every task would meet, and from a dead thread.

use crate::journal::Failure;
use crate::{Error, ErrorKind, FailureReason};

/// A bad request with one of these in it would be refused on a new thread too.
const NOT_ABOUT_HISTORY: [&str; 6] = [
    "json_schema",
    "Invalid schema",
    "text.format",
    "model_not_found",
    "model is not supported",
    "unsupported_value",
];

/// A failure that is probably not the task's own.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum SharedFault {
    /// A usage limit or a refused login. One is enough to stop the run.
    Account,
    /// It stops the run if several tasks in a row fail with the same signature.
    Repeating {
        signature: String,
        /// It has stopped an earlier run, in which this task failed with it too.
        is_as_before: bool,
    },
}

/// What is known of a task, besides its error, that tells whose fault that is.
pub(super) struct Circumstances<'a> {
    pub(super) has_own_model: bool,
    pub(super) waited_out_outages: bool,
    /// The task's error in an earlier run, if that run left it to be taken up again.
    pub(super) earlier_message: Option<&'a str>,
}

pub(super) fn shared_fault(error: &Error, task: &Circumstances<'_>) -> Option<SharedFault> {
    use ErrorKind::{Exit, Protocol, SchemaFile, Spawn, Stalled, TurnFailed};
    use FailureReason::{
        RateLimited, SandboxUnavailable, ThreadLocked, Unauthorized, Unavailable, UsageLimit,
    };

    let may_repeat = match (error.kind(), error.reason()) {
        // The account may be in order, and only lack the right to this task's model.
        (TurnFailed | Exit, Some(Unauthorized)) if task.has_own_model => true,
        (TurnFailed | Exit, Some(UsageLimit | Unauthorized)) => return Some(SharedFault::Account),
        (TurnFailed, Some(SandboxUnavailable)) => true,
        (TurnFailed | Stalled, Some(RateLimited | Unavailable)) => task.waited_out_outages,
        (_, Some(ThreadLocked)) => false,
        (Spawn | SchemaFile | Exit | Protocol, _) => error.is_at_start_up(),
        _ => false,
    };
    if !may_repeat {
        return None;
    }
    let signature = signature_of(&error.to_string());
    let is_as_before = task
        .earlier_message
        .is_some_and(|earlier| signature_of(earlier) == signature);
    Some(SharedFault::Repeating {
        signature,
        is_as_before,
    })
}

/// A message without its times, ids and temp paths, which all have digits in them.
fn signature_of(message: &str) -> String {
    let words = message.split_whitespace();
    words
        .filter(|word| !word.contains(|character: char| character.is_ascii_digit()))
        .collect()
}

/// Whether a thread that was resumed can never take a turn again. `earlier` is how the same turn
/// failed in the run before.
pub(super) fn is_dead_thread(error: &Error, earlier: Option<&Failure>) -> bool {
    if error.kind() == ErrorKind::ThreadNotFound {
        return true;
    }
    let message = error.to_string();
    let is_history_refused = match error.reason() {
        Some(FailureReason::ContextWindow) => true,
        Some(FailureReason::BadRequest) => !NOT_ABOUT_HISTORY
            .iter()
            .any(|words| message.contains(words)),
        _ => false,
    };
    let is_as_before = earlier
        .is_some_and(|earlier| (earlier.kind, earlier.reason) == (error.kind(), error.reason()));
    is_history_refused && is_as_before && !error.model_answered()
}
