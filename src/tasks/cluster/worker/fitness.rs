//! Tells a task's own failure from one that is this machine's.

use std::path::Path;

use crate::tasks::store::TaskStatus;
use crate::tasks::work::{SharedFault, TaskEnd};
use crate::{ErrorKind, FailureReason};

/// With less room than this, not even a journal and a conversation can be counted on.
const MIN_FREE_MIB: u64 = 32;
const SIGNS_OF_BAD_DISK: [&str; 4] = [
    "No space left on device",
    "Disk quota exceeded",
    "database or disk is full",
    "Input/output error",
];

/// A clause on why no task can run in that folder, if none can.
pub(super) fn lack_of_room(folder: &Path) -> Option<String> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    let free_mib = disk.f_bavail.saturating_mul(disk.f_frsize) >> 20;
    // Some file systems have no size.
    (disk.f_blocks > 0 && free_mib < MIN_FREE_MIB)
        .then(|| format!("the disk of {folder:?} has only {free_mib} MiB free"))
}

/// It is for the errors of the host's own steps. An agent or a check could print these words for any reason.
pub(super) fn shows_bad_disk(error: &str) -> bool {
    SIGNS_OF_BAD_DISK.iter().any(|sign| error.contains(sign))
}

/// The error of a task that has failed in one of the host's own steps.
pub(super) fn error_of_host(end: &TaskEnd) -> Option<&str> {
    use ErrorKind::{Exit, Git, SchemaFile, SetupFailed, Spawn};
    end.result.error.as_deref().filter(|_| {
        matches!(
            end.result.error_kind,
            Some(Exit | Git | SchemaFile | SetupFailed | Spawn)
        )
    })
}

/// Whether the task has failed for want of something that another worker may have: a CLI that starts, a login, a sandbox,
/// or a worktree. It does no I/O.
pub(super) fn may_work_elsewhere(end: &TaskEnd) -> bool {
    let result = &end.result;
    match (result.error_kind, result.error_reason) {
        _ if result.status != TaskStatus::Failed => false,
        (_, Some(FailureReason::SandboxUnavailable)) => true,
        (_, Some(FailureReason::Unauthorized)) => end.fault == Some(SharedFault::Account),
        (Some(ErrorKind::Spawn | ErrorKind::SchemaFile), _) => true,
        (Some(ErrorKind::Exit | ErrorKind::Protocol), None) => end.fault.is_some(),
        (Some(ErrorKind::Git), _) => result.attempts == 0,
        _ => false,
    }
}
