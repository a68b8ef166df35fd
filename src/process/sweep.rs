//! The sweep of one process tree: kill what the process table shows, until a scan shows nothing and
//! leaves no doubt.

use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::sync::oneshot;

use super::exit;
use super::mark::Mark;
use super::os::ProcessTable;
use super::temp_folder::TempFolder;

/// A process in uninterruptible sleep cannot be killed, and must not hold its thread for ever.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
/// The time alone would also run out while the host is suspended.
const GIVE_UP_AFTER_KILLS: u32 = 50;
/// A process that vanishes during a scan may have forked first, so the scan is repeated. On a busy
/// machine some always vanish.
const MAX_RESCANS: u8 = 3;

/// How a process tree is to be ended.
#[derive(Clone, Copy)]
pub(super) enum SweepPolicy {
    Kill,
    /// Kill, but until that time wait for a process that is still handling its SIGINT.
    KillBy(Instant),
    Spare,
}

pub(super) struct Sweep {
    pub(super) mark: Mark,
    pub(super) began: Instant,
    policy: SweepPolicy,
    killing_since: Option<Instant>,
    kills: u32,
    /// Since when the table has shown no member. A process that was unreadable by then may be one.
    empty_since: Option<Instant>,
    rescans: u8,
}

impl Sweep {
    pub(super) fn new(mark: Mark, policy: SweepPolicy) -> Self {
        Self {
            mark,
            began: Instant::now(),
            policy,
            killing_since: None,
            kills: 0,
            empty_since: None,
            rescans: 0,
        }
    }

    /// Acts on the latest scan. Returns whether the sweep is over. A subtree has no root.
    pub(super) fn advance(
        &mut self,
        root: Option<&RootProcess>,
        table: &mut ProcessTable,
        now: Instant,
    ) -> bool {
        match self.policy {
            SweepPolicy::Spare => return true,
            SweepPolicy::KillBy(deadline) => {
                if let Some(root) = root
                    && now < deadline
                    && table.is_handling_sigint(self.mark, root.pid())
                {
                    return false;
                }
            }
            SweepPolicy::Kill => {}
        }

        let root_was_running = root.is_some_and(RootProcess::kill);
        let had_members = table.kill(self.mark);
        self.kills += 1;
        let killing_since = *self.killing_since.get_or_insert(now);
        if now - killing_since > GIVE_UP_AFTER && self.kills > GIVE_UP_AFTER_KILLS {
            let pid = root.map(|root| root.child.id());
            tracing::warn!(
                pid,
                "gave up on making sure that a turn's processes have ended"
            );
            return true;
        }

        let must_rescan = table.missed_a_process() && self.rescans < MAX_RESCANS;
        if must_rescan {
            self.rescans += 1;
        }
        if root_was_running || had_members || must_rescan || table.is_incomplete() {
            self.empty_since = None;
            return false;
        }
        let empty_since = *self.empty_since.get_or_insert(now);
        table
            .unreadable_since()
            .is_none_or(|since| since > empty_since)
    }
}

/// The host's own child, from which a process tree descends.
///
/// Dropping it reaps the child, removes its folder, and then tells whoever waits for that.
pub(super) struct RootProcess {
    child: Child,
    _temp_folder: Option<TempFolder>,
    _cleanup_guard: oneshot::Sender<()>,
}

impl RootProcess {
    pub(super) fn new(
        child: Child,
        temp_folder: Option<TempFolder>,
        cleanup_guard: oneshot::Sender<()>,
    ) -> Self {
        Self {
            child,
            _temp_folder: temp_folder,
            _cleanup_guard: cleanup_guard,
        }
    }

    pub(super) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Sends SIGINT to its group.
    pub(super) fn interrupt(&self) {
        // If somebody else has reaped it, its pid is no longer ours to signal.
        if exit::peek(self.pid()).is_ok() {
            let _ = kill_process_group(self.pid(), Signal::INT);
        }
    }

    /// Sends SIGKILL to it and its group. Returns whether it was still running.
    pub(super) fn kill(&self) -> bool {
        let Ok(exit_status) = exit::peek(self.pid()) else {
            return false;
        };
        let _ = kill_process_group(self.pid(), Signal::KILL);
        let is_running = exit_status.is_none();
        if is_running {
            // It may have left its own group.
            let _ = kill_process(self.pid(), Signal::KILL);
        }
        is_running
    }
}

impl Drop for RootProcess {
    fn drop(&mut self) {
        let _ = self.child.try_wait();
    }
}
