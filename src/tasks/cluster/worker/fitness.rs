//! Tells a task's own failure from one that is this machine's.

use std::io::Write;
use std::path::Path;

use crate::shortage::Shortage;
use crate::tasks::store::TaskStatus;
use crate::tasks::work::{SharedFault, TaskEnd};
use crate::{ErrorKind, FailureReason};

/// With less room than this, not even a journal and a conversation can be counted on.
const MIN_FREE_MIB: u64 = 32;

/// A clause on why no task can keep its files in that folder, if none can. It blocks.
///
/// It goes by the disk itself, since an agent, a set-up or the remote can put any words into an error.
pub(super) fn trouble_of_disk(folder: &Path) -> Option<String> {
    let disk = rustix::fs::statvfs(folder).ok()?;
    let free_mib = disk.f_bavail.saturating_mul(disk.f_frsize) >> 20;
    // Some file systems have no size.
    if disk.f_blocks > 0 && free_mib < MIN_FREE_MIB {
        return Some(format!(
            "the disk of {folder:?} has only {free_mib} MiB free"
        ));
    }
    let written = tempfile::tempfile_in(folder).and_then(|mut file| {
        file.write_all(&[1; 4096])?;
        file.sync_data()
    });
    // A want of descriptors or memory passes.
    let cause = written
        .err()
        .filter(|cause| Shortage::of(cause).is_none())?;
    Some(format!("nothing can be written in {folder:?}: {cause}"))
}

/// Whether the task has failed for want of something that another worker may have: a CLI that starts, a login, a sandbox,
/// or a worktree. It does no I/O.
pub(super) fn may_work_elsewhere(end: &TaskEnd) -> bool {
    let result = &end.result;
    match (result.error_kind, result.error_reason) {
        _ if result.status != TaskStatus::Failed => false,
        (_, Some(FailureReason::SandboxUnavailable)) => true,
        // A login that ends in the middle of a task leaves work, which has to be delivered.
        (_, Some(FailureReason::Unauthorized)) => {
            end.fault == Some(SharedFault::Account) && result.usage.is_none()
        }
        (Some(ErrorKind::Spawn | ErrorKind::SchemaFile), _) => true,
        (Some(ErrorKind::Exit | ErrorKind::Protocol), None) => end.fault.is_some(),
        (Some(ErrorKind::Git), _) => result.attempts == 0,
        _ => false,
    }
}
