//! Tells a task's own failure from one that every task would meet, and from a dead thread.

use serde::{Deserialize, Serialize};

use crate::journal::{Failure, TurnRecord};
use crate::tasks::host::{is_about_connection, is_no_command};
use crate::tasks::store::TaskResult;
use crate::{Error, ErrorKind, FailureReason};

/// A bad request with one of these in it, in lower case, would be refused on a new thread too.
const NOT_ABOUT_HISTORY: [&str; 9] = [
    "schema",
    "text.format",
    "model",
    "max_output_tokens",
    "unknown parameter",
    "unknown_parameter",
    "unsupported parameter",
    "unsupported_parameter",
    "unsupported_value",
];

/// With these, the service refuses what a request holds. Others are about where it went.
const STATUSES_ABOUT_CONTENT: [&str; 3] = ["400", "413", "422"];

/// A failure that is probably not the task's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SharedFault {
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
pub(crate) struct Circumstances<'a> {
    /// A model, variables or config entries, with which it may use another quota or another key.
    pub(crate) has_own_settings: bool,
    pub(crate) waited_out_outages: bool,
    /// The task's error in an earlier run, if that run left it to be taken up again.
    pub(crate) earlier_failure: Option<&'a Failure>,
}

pub(crate) fn shared_fault(error: &Error, task: &Circumstances<'_>) -> Option<SharedFault> {
    use ErrorKind::{Exit, Protocol, SchemaFile, Spawn, Stalled, TimedOut, TurnFailed};
    use FailureReason::{
        EditsRefused, RateLimited, SandboxUnavailable, ThreadLocked, Unauthorized, Unavailable,
        UsageLimit,
    };

    let message = error.to_string();
    let signature = signature_of_fault(&message, error.reason());
    let is_as_before = task
        .earlier_failure
        .is_some_and(|earlier| signature_of_fault(&earlier.message, earlier.reason) == signature);
    let may_repeat = match (error.kind(), error.reason()) {
        // The account may be in order, and only lack the right or the quota for this task's model.
        (TurnFailed | Exit, Some(UsageLimit | Unauthorized)) if task.has_own_settings => true,
        // A firewall may refuse this one prompt. If it is the login, the next task will show that.
        (TurnFailed | Exit, Some(Unauthorized)) if is_as_before => true,
        (TurnFailed | Exit, Some(UsageLimit | Unauthorized)) => return Some(SharedFault::Account),
        (TurnFailed | Spawn, Some(SandboxUnavailable | EditsRefused)) => true,
        (_, Some(Unavailable)) if error.others_were_answered() => false,
        (TurnFailed | Stalled | TimedOut, Some(RateLimited | Unavailable)) => {
            task.waited_out_outages || is_about_connection(&message)
        }
        (_, Some(ThreadLocked)) => false,
        (Spawn | SchemaFile | Exit | Protocol, _) => error.is_at_start_up(),
        _ => false,
    };
    may_repeat.then_some(SharedFault::Repeating {
        signature,
        is_as_before,
    })
}

/// The fault of a task that has come to `result` in this run, if its set-up has failed or its check is no
/// command. `earlier` is its result in an earlier run, if that run left it to be taken up again.
pub(crate) fn fault_of_script(
    result: &TaskResult,
    earlier: Option<&TaskResult>,
) -> Option<SharedFault> {
    let signature = signature_of_script(result)?;
    Some(SharedFault::Repeating {
        is_as_before: earlier.and_then(signature_of_script).as_ref() == Some(&signature),
        signature,
    })
}

fn signature_of_script(result: &TaskResult) -> Option<String> {
    match (result.error_kind?, result.error_reason) {
        (ErrorKind::CheckFailed, None) => {
            is_no_command(result.check.as_ref()?.exit_code).then(|| "no command".to_owned())
        }
        (ErrorKind::SetupFailed, _) => {
            // The first line has the summary. What lies between it and the last line often varies.
            let mut lines = result.error.as_ref()?.lines();
            let lines = lines.next().into_iter().chain(lines.next_back());
            let words = lines.flat_map(str::split_whitespace);
            let words = Vec::from_iter(words.filter(|word| !is_absolute_path(word)));
            Some(signature_of(&words.join(" ")))
        }
        _ => None,
    }
}

/// Such a word may name a task's own worktree.
fn is_absolute_path(word: &str) -> bool {
    word.trim_start_matches(['"', '\'', '`', '('])
        .starts_with('/')
}

/// The words for an outage depend on which clock or limit was reached first.
fn signature_of_fault(message: &str, reason: Option<FailureReason>) -> String {
    match reason {
        Some(FailureReason::Unavailable) => "unavailable".to_owned(),
        _ => signature_of(message),
    }
}

/// A message without its times, ids and temp paths, which all have digits in them.
pub(crate) fn signature_of(message: &str) -> String {
    let words = message.split_whitespace();
    words
        .filter(|word| !word.contains(|character: char| character.is_ascii_digit()))
        .collect()
}

/// Whether a thread that was resumed can never take a turn again, where a new one might. `earlier`
/// is how the same turn failed in the run before, and `turns` are all that the task has had.
pub(crate) fn is_dead_thread(
    error: &Error,
    earlier: Option<&Failure>,
    turns: &[TurnRecord],
) -> bool {
    if error.kind() == ErrorKind::ThreadNotFound {
        return true;
    }
    let message = error.to_string();
    let is_history_refused = match error.reason() {
        Some(FailureReason::ContextWindow) => true,
        Some(FailureReason::BadRequest) => may_be_about_history(&message),
        _ => false,
    };
    let is_as_before = earlier
        .is_some_and(|earlier| (earlier.kind, earlier.reason) == (error.kind(), error.reason()));
    let has_started_over_in_vain = turns
        .iter()
        .filter(|turn| turn.is_abandoned())
        .filter_map(|turn| turn.failure.as_ref())
        .any(|failure| signature_of(&failure.message) == signature_of(&message));
    is_history_refused && is_as_before && !error.model_answered() && !has_started_over_in_vain
}

/// Whether the error of a thread's first turn on a worker says that it cannot go on there. The service
/// keeps reasoning encrypted, and items by their ids, for the account that made them.
pub(crate) fn is_unmovable(error: &Error) -> bool {
    let message = error.to_string().to_lowercase();
    let is_another_accounts = error.reason() == Some(FailureReason::BadRequest)
        && (message.contains("encrypted") || message.contains("item with id"));
    error.kind() == ErrorKind::ThreadNotFound || is_another_accounts
}

fn may_be_about_history(message: &str) -> bool {
    let message = message.to_lowercase();
    let mentions_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if mentions_any(&NOT_ABOUT_HISTORY) {
        return false;
    }
    let Some((_, status)) = message.split_once("unexpected status ") else {
        return true;
    };
    let is_about_content = STATUSES_ABOUT_CONTENT
        .iter()
        .any(|code| status.starts_with(code));
    is_about_content || mentions_any(&["item", "input"])
}
