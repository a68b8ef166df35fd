//! Sorts the tasks that have gone wrong by their causes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::row::{TaskRow, urgency};
use crate::ErrorKind;
use crate::secrets::shorten;
use crate::tasks::store::{TaskResult, TaskStatus};
use crate::tasks::work::signature_of;

const MESSAGE_CHARS: usize = 300;

#[derive(Serialize)]
pub(super) struct FailureGroup {
    status: TaskStatus,
    cause: String,
    /// That of its first task.
    message: String,
    /// Their positions in the table.
    tasks: Vec<usize>,
}

/// Within each status, the largest group comes first.
pub(super) fn group_failures(tasks: &[TaskRow]) -> Vec<FailureGroup> {
    let mut groups = BTreeMap::new();
    for (position, TaskRow { result, .. }) in tasks.iter().enumerate() {
        let Some(error) = &result.error else {
            continue;
        };
        let message = shorten(error.lines().next().unwrap_or_default(), MESSAGE_CHARS);
        // These kinds say too little by themselves. The others' messages differ only in their details.
        let is_vague = result.error_reason.is_none()
            && matches!(
                result.error_kind,
                Some(ErrorKind::TurnFailed | ErrorKind::Exit | ErrorKind::Spawn | ErrorKind::Git)
            );
        let key = (
            result.status,
            cause_of(result),
            is_vague.then(|| signature_of(&message)),
        );
        let group = groups.entry(key).or_insert_with(|| FailureGroup {
            status: result.status,
            cause: cause_of(result),
            message,
            tasks: Vec::new(),
        });
        group.tasks.push(position);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (urgency(group.status), Reverse(group.tasks.len())));
    groups
}

/// Such as "check failed" or "usage limit".
fn cause_of(result: &TaskResult) -> String {
    let name = match (result.status, result.error_reason, result.error_kind) {
        (TaskStatus::Failed, Some(reason), _) => json!(reason),
        (TaskStatus::Failed, None, Some(ErrorKind::Exit)) => json!("the CLI exited"),
        (TaskStatus::Failed, None, Some(ErrorKind::Spawn)) => json!("could not start"),
        (TaskStatus::Failed, None, Some(ErrorKind::Git)) => json!("Git failed"),
        (TaskStatus::Failed, None, Some(kind)) => json!(kind),
        (status, ..) => json!(status),
    };
    name.as_str().unwrap_or_default().replace('-', " ")
}
