//! Linux, where `/proc` shows who descends from whom, and pidfds make signals safe.

mod proc;
mod table;

use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub(super) use table::ProcessTable;

/// A descriptor that becomes readable when the process exits.
pub(super) fn exit_signal(pid: Pid) -> Option<OwnedFd> {
    pidfd_open(pid, PidfdFlags::empty()).ok()
}

/// Lets a pipe hold that much, if the system allows it.
pub(super) fn widen_pipe(pipe: impl AsFd, bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
}
