//! A running child and all that it starts, as their owner holds them.

use std::sync::Arc;
use std::time::Instant;

use rustix::process::Pid;

use super::exit::{self, ExitWatch};
use super::mark::Mark;
use super::sweep::{RootProcess, SweepPolicy};
use super::sweeper::{StopSignal, Sweeper};

/// Dropping it kills the whole tree and removes its temp folder.
///
/// The child is reaped only after that drop, so no signal sent through it can reach a reused pid.
pub(crate) struct ProcessTree {
    root: Pid,
    mark: Mark,
    sweeper: Arc<Sweeper>,
    policy: SweepPolicy,
}

impl ProcessTree {
    /// Gives the child to the sweeper, which alone signals and reaps it.
    pub(super) fn new(root: RootProcess, mark: Mark, sweeper: Arc<Sweeper>) -> Self {
        let pid = root.pid();
        sweeper.adopt(mark, root);
        Self {
            root: pid,
            mark,
            sweeper,
            policy: SweepPolicy::Kill,
        }
    }

    pub(crate) fn process_id(&self) -> u32 {
        self.root.as_raw_pid().unsigned_abs()
    }

    /// Must be called in the context of the runtime that will wait.
    pub(crate) fn watch_exit(&self) -> ExitWatch {
        ExitWatch::new(self.root)
    }

    pub(crate) fn has_exited(&self) -> bool {
        !matches!(exit::peek(self.root), Ok(None))
    }

    /// Whether the child has yet to leave the host's process group, or has died before it could.
    #[cfg(feature = "tasks")]
    pub(crate) fn is_in_hosts_group(&self) -> bool {
        // The two groups cannot be compared, as the host's has no number if its leader is in another pid namespace.
        rustix::process::test_kill_process_group(self.root) == Err(rustix::io::Errno::SRCH)
    }

    /// Sends SIGINT to the child's group. If the child is a launcher script and dies of it first,
    /// the program under it still has until `kill_at`.
    pub(crate) fn interrupt(&mut self, kill_at: Option<Instant>) {
        if let Some(kill_at) = kill_at {
            self.policy = SweepPolicy::KillBy(kill_at);
        }
        self.sweeper.signal(self.mark, StopSignal::Interrupt);
    }

    /// Sends SIGKILL to the child and its group.
    pub(crate) fn kill(&self) {
        self.sweeper.signal(self.mark, StopSignal::Kill);
    }

    /// Reaps the child and removes the folder, but leaves the descendants running.
    pub(crate) fn spare(mut self) {
        self.policy = SweepPolicy::Spare;
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.sweeper.sweep(self.mark, self.policy);
    }
}
