//! Says why a task has gone wrong, so that tasks with the same cause can be shown together. It does no I/O.

use serde::Serialize;
use serde_json::json;

use super::sentences::sentence_of;
use crate::ErrorKind;
use crate::secrets::shorten;
use crate::tasks::store::{CheckResult, Review, TaskResult, TaskStatus};

const MESSAGE_CHARS: usize = 300;

#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Cause {
    /// Tasks with the same one have failed alike.
    key: String,
    /// Such as "check failed" or "usage limit".
    kind: String,
    pub(super) message: String,
}

impl Cause {
    pub(super) fn of(result: &TaskResult) -> Option<Self> {
        let landing_error = result
            .landing_error
            .as_ref()
            .filter(|_| result.review != Some(Review::Rejected));
        let error = result.error.as_ref().or(landing_error)?;
        // The error of a check has only its exit code.
        let is_of_check =
            (result.error_kind, result.error_reason) == (Some(ErrorKind::CheckFailed), None);
        let summary = result
            .check
            .as_ref()
            .filter(|_| is_of_check)
            .map(CheckResult::summary);
        let message = match summary {
            Some(lines) if !lines.is_empty() => lines.join(" · "),
            _ => sentence_of(error)
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned(),
        };
        let kind = kind_of(result);
        Some(Self {
            key: format!("{kind}: {}", gist_of(&message, &result.name)),
            message: shorten(&message, MESSAGE_CHARS),
            kind,
        })
    }
}

/// The message without what differs from task to task: its name, and paths, places, times and ids.
fn gist_of(message: &str, name: &str) -> String {
    let is_name = |word: &str| {
        word.split(|it: char| !it.is_alphanumeric() && !"-_".contains(it))
            .any(|it| it == name)
    };
    let is_particular =
        |word: &&str| word.contains(|it: char| it.is_ascii_digit() || it == '/') || is_name(word);
    let words: Vec<_> = message
        .split_whitespace()
        .filter(|word| !is_particular(word))
        .collect();
    shorten(&words.join(" "), MESSAGE_CHARS)
}

fn kind_of(result: &TaskResult) -> String {
    let name = match (result.status, result.error_reason, result.error_kind) {
        (TaskStatus::Completed, ..) => json!("not landed"),
        (TaskStatus::Failed, Some(reason), _) => json!(reason),
        (TaskStatus::Failed, None, Some(ErrorKind::Exit)) => json!("the CLI exited"),
        (TaskStatus::Failed, None, Some(ErrorKind::Spawn)) => json!("could not start"),
        (TaskStatus::Failed, None, Some(ErrorKind::Git)) => json!("Git failed"),
        (TaskStatus::Failed, None, Some(kind)) => json!(kind),
        (status, ..) => json!(status),
    };
    name.as_str().unwrap_or_default().replace('-', " ")
}
