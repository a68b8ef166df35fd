//! Linux, where `/proc` shows who descends from whom, and pidfds make signals safe.

mod proc;
mod table;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getrlimit, pidfd_open, prlimit};

use super::exit;
use super::mark::Mark;
pub(super) use table::ProcessTable;

/// A descriptor that becomes readable when the process exits.
pub(super) fn exit_signal(pid: Pid) -> Option<OwnedFd> {
    pidfd_open(pid, PidfdFlags::empty()).ok()
}

/// Lets a pipe hold that much, if the system allows it.
pub(super) fn widen_pipe(pipe: impl AsFd, bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
}

/// Puts marks in the soft `RLIMIT_LOCKS` of new children.
///
/// It does so after the spawn, because doing it before the `exec` would make std fork, which takes
/// 30 ms in a host with a large heap.
pub(super) struct LimitMarker {
    hard_limit: Option<u64>,
    can_list_children: bool,
    /// Holds the newest pid of the namespace, if the kernel tells.
    newest_pid: Option<File>,
}

impl LimitMarker {
    pub(super) fn new() -> Self {
        let hard_limit = getrlimit(Resource::Locks).maximum;
        if hard_limit.is_some() {
            tracing::warn!(
                "`ulimit -Hx` is not unlimited, so a daemon that drops its environment may outlive its turn"
            );
        }
        Self {
            hard_limit,
            can_list_children: proc::is_of_this_namespace(),
            newest_pid: File::open("/proc/sys/kernel/ns_last_pid").ok(),
        }
    }

    /// Marks a child, and whatever a launcher script has forked before the mark was set.
    pub(super) fn mark(&self, child: Pid, mark: Mark) {
        let limit = Rlimit {
            current: Some(mark.number()),
            maximum: self.hard_limit,
        };
        let mut unmarked = vec![child];
        while let Some(pid) = unmarked.pop() {
            let Ok(earlier) = prlimit(Some(pid), Resource::Locks, limit) else {
                continue;
            };
            // The children of a process that was born with the mark have it too.
            if earlier != limit && self.can_list_children && self.may_have_forked(pid) {
                unmarked.extend(proc::children(pid));
            }
        }
    }

    /// Pids are handed out in order, so a process has not forked if all newer ones are the host's
    /// own children. That is much cheaper to learn than its list of children.
    fn may_have_forked(&self, pid: Pid) -> bool {
        let Some(newest) = self
            .newest_pid()
            .filter(|&newest| newest >= pid.as_raw_pid())
        else {
            return true;
        };
        let mut newer = (pid.as_raw_pid() + 1..=newest).filter_map(Pid::from_raw);
        newer.any(|pid| exit::peek(pid).is_err())
    }

    fn newest_pid(&self) -> Option<i32> {
        let mut text = [0; 16];
        let length = self.newest_pid.as_ref()?.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..length]).ok()?.trim().parse().ok()
    }
}
