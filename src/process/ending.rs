//! The sweep of one family: kill what the process table shows, until a look shows nothing and leaves no doubt.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::marker::Family;
use super::os::ProcessTable;
use super::root::Root;

/// A process in uninterruptible sleep cannot be killed, and must not hold its thread for ever.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
/// A process that vanishes during a look may have forked first. On a busy machine some always do.
const MAX_RELISTS: u8 = 3;

/// How a family is to be ended.
#[derive(Clone, Copy, Default)]
pub(super) struct Farewell {
    pub(super) spare: bool,
    pub(super) grace_until: Option<Instant>,
}

pub(super) struct Ending {
    pub(super) family: Family,
    farewell: Farewell,
    pub(super) began: Instant,
    killing_since: Option<Instant>,
    /// A process that was unreadable at this look, or before, could still be one of the family.
    last_suspicion: Option<Instant>,
    relists: u8,
}

impl Ending {
    pub(super) fn new(family: Family, farewell: Farewell) -> Self {
        Self { family, farewell, began: Instant::now(), killing_since: None, last_suspicion: None, relists: 0 }
    }

    /// Returns whether the sweep is over.
    pub(super) fn advance(&mut self, root: &Root, table: &mut ProcessTable, now: Instant) -> bool {
        let in_grace = self.farewell.grace_until.is_some_and(|end| now < end);
        if self.farewell.spare {
            return true;
        } else if in_grace && table.is_winding_down(self.family, root.pid()) {
            return false;
        }

        let root_runs = root.is_running() == Some(true);
        root.signal(Signal::KILL);
        let any_alive = table.kill(self.family) || root_runs;
        if now - *self.killing_since.get_or_insert(now) > GIVE_UP_AFTER {
            tracing::warn!(pid = root.process.id(), "gave up on processes of a turn that SIGKILL did not end");
            return true;
        }

        let relist = table.lost_track() && self.relists < MAX_RELISTS;
        self.relists += u8::from(relist);
        if any_alive || relist {
            self.last_suspicion = None;
            return false;
        }
        let suspicion = *self.last_suspicion.get_or_insert(now);
        table.unreadable_since().is_none_or(|since| since > suspicion)
    }
}
