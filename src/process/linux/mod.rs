//! Linux, where `/proc` shows who descends from whom, and pidfds make signals safe.

mod proc;
mod table;

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getrlimit, pidfd_open, prlimit};

use super::mark::Mark;
pub(super) use table::ProcessTable;

/// `PATH` is not searched, because it may lead to a folder that an agent can write to.
const PRLIMIT_PATHS: [&str; 3] = [
    "/usr/bin/prlimit",
    "/bin/prlimit",
    "/run/current-system/sw/bin/prlimit",
];

/// A descriptor that becomes readable when the process exits.
pub(super) fn pidfd(pid: Pid) -> Option<OwnedFd> {
    pidfd_open(pid, PidfdFlags::empty()).ok()
}

/// Lets a pipe hold that much, if the system allows it.
pub(super) fn widen_pipe(pipe: impl AsFd, bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
}

/// Puts marks in the soft `RLIMIT_LOCKS` of new children.
///
/// Setting a limit between `fork` and `exec` would make std use a real fork, which takes 30 ms in a
/// host with a large heap. So the limit is set just after the spawn, before the child has its
/// input. That is too late for what a launcher script starts first, so a script is run by
/// `prlimit`.
pub(super) struct LimitMarker {
    hard_limit: Option<u64>,
    /// The `prlimit` program, if the child's is a script.
    wrapper: Option<&'static str>,
}

impl LimitMarker {
    pub(super) fn new(program: &Path) -> Self {
        let hard_limit = getrlimit(Resource::Locks).maximum;
        let mut wrapper = None;
        if hard_limit.is_some() {
            tracing::warn!(
                "`ulimit -Hx` is not unlimited, so a daemon that drops its environment \
                 may outlive its turn"
            );
        } else if is_script(program) {
            wrapper = PRLIMIT_PATHS
                .into_iter()
                .find(|path| can_set_the_limit(path));
        }
        Self {
            hard_limit,
            wrapper,
        }
    }

    pub(super) fn command(&self, program: &Path, mark: Mark) -> Command {
        // A script that has vanished is started directly, so that it is the spawn that fails.
        match self.wrapper {
            Some(wrapper) if program.exists() => {
                let mut command = Command::new(wrapper);
                command
                    .arg(format!("--locks={mark}:"))
                    .arg("--")
                    .arg(program);
                command
            }
            _ => Command::new(program),
        }
    }

    pub(super) fn mark_after_spawn(&self, child: Pid, mark: Mark) {
        let limit = Rlimit {
            current: Some(mark.number()),
            maximum: self.hard_limit,
        };
        // If this is refused, the child still has the mark in its environment.
        let _ = prlimit(Some(child), Resource::Locks, limit);
    }
}

fn is_script(program: &Path) -> bool {
    let mut start = [0; 2];
    let read = File::open(program).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"#!"
}

/// With no command, `prlimit` sets only its own limit.
fn can_set_the_limit(prlimit: &str) -> bool {
    let trial = Command::new(prlimit).arg("--locks=1:").output();
    trial.is_ok_and(|output| output.status.success())
}
