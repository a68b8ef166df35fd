//! The sweep of one process tree: kill what the process table shows, until a look shows nothing and
//! leaves no doubt.

use std::time::{Duration, Instant};

use super::mark::Mark;
use super::os::ProcessTable;
use super::root::Root;

/// A process in uninterruptible sleep cannot be killed, and must not hold its thread for ever.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
/// The time alone would also run out while the host is suspended.
const GIVE_UP_AFTER_KILLS: u32 = 50;
/// A process that vanishes during a look may have forked first. On a busy machine some always do.
const MAX_RELISTS: u8 = 3;

/// How a process tree is to be ended.
#[derive(Clone, Copy, Default)]
pub(super) struct SweepPolicy {
    pub(super) spare: bool,
    pub(super) grace_until: Option<Instant>,
}

pub(super) struct Sweep {
    pub(super) mark: Mark,
    policy: SweepPolicy,
    pub(super) began: Instant,
    killing_since: Option<Instant>,
    kills: u32,
    /// Since when the table has shown no member. A process that was unreadable by then could be
    /// one.
    empty_since: Option<Instant>,
    relists: u8,
}

impl Sweep {
    pub(super) fn new(mark: Mark, policy: SweepPolicy) -> Self {
        Self {
            mark,
            policy,
            began: Instant::now(),
            killing_since: None,
            kills: 0,
            empty_since: None,
            relists: 0,
        }
    }

    /// Returns whether the sweep is over.
    pub(super) fn advance(&mut self, root: &Root, table: &mut ProcessTable, now: Instant) -> bool {
        if self.policy.spare {
            return true;
        }
        let is_in_grace = self.policy.grace_until.is_some_and(|end| now < end);
        if is_in_grace && table.is_winding_down(self.mark, root.pid()) {
            return false;
        }

        let root_was_running = root.kill();
        let had_members = table.kill(self.mark);
        self.kills += 1;
        let killing_since = *self.killing_since.get_or_insert(now);
        if now - killing_since > GIVE_UP_AFTER && self.kills > GIVE_UP_AFTER_KILLS {
            tracing::warn!(
                pid = root.process.id(),
                "gave up on making sure that a turn's processes have ended"
            );
            return true;
        }

        let must_relist = table.lost_track() && self.relists < MAX_RELISTS;
        if must_relist {
            self.relists += 1;
        }
        if root_was_running || had_members || must_relist || table.is_incomplete() {
            self.empty_since = None;
            return false;
        }
        let empty_since = *self.empty_since.get_or_insert(now);
        table
            .unreadable_since()
            .is_none_or(|since| since > empty_since)
    }
}
