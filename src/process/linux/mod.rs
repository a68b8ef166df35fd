//! Linux, where `/proc` shows who descends from whom, and pidfds make signals safe.

mod proc;
mod table;

use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub(super) use table::ProcessTable;

/// A descriptor that becomes readable when the process exits.
pub(super) fn exit_signal(pid: Pid) -> Option<OwnedFd> {
    pidfd_open(pid, PidfdFlags::empty()).ok()
}
