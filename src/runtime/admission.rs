//! Lets turns wait for a slot, in the order that the [`Queue`] decides.

use std::future::poll_fn;
use std::sync::Arc;

use parking_lot::Mutex;

use super::queue::{Full, Place, Queue};
use crate::brake::{Brake, Probe};
use crate::error::{Error, ErrorKind, Result};
use crate::group::{GroupLimits, GroupShared};
use crate::shortage::Shortage;

pub(crate) struct Admission(Mutex<Queue>);

impl Admission {
    pub(crate) fn new(max_running: usize, max_waiting: usize) -> Self {
        Self(Mutex::new(Queue::new(max_running, max_waiting)))
    }

    pub(crate) fn set_max_running(&self, max_running: usize) {
        self.0.lock().set_max_running(max_running);
    }

    pub(crate) fn change_limits(&self, group: &GroupShared, change: impl FnOnce(&mut GroupLimits)) {
        let mut queue = self.0.lock();
        change(&mut group.limits.lock());
        queue.set_limits(group.limits());
    }

    /// A place for a new turn, unless too many are waiting.
    pub(crate) fn try_enter(
        self: &Arc<Self>,
        group: &Arc<GroupShared>,
        priority: i32,
    ) -> Result<QueueEntry> {
        let message = match self.0.lock().try_enter(group.limits(), priority) {
            Ok(place) => return Ok(self.entry_at(place, group)),
            Err(Full::Client) => "too many turns are waiting: see max_waiting_turns",
            Err(Full::Group) => {
                "too many turns of this group are waiting: see its max_waiting_turns"
            }
        };
        Err(Error::new(ErrorKind::Overloaded, message))
    }

    /// A place for a turn that was accepted earlier, and has waited for its thread.
    pub(crate) fn enter(self: &Arc<Self>, group: &Arc<GroupShared>, priority: i32) -> QueueEntry {
        let place = self.0.lock().enter(group.limits(), priority, false);
        self.entry_at(place, group)
    }

    fn entry_at(self: &Arc<Self>, place: Place, group: &Arc<GroupShared>) -> QueueEntry {
        QueueEntry {
            group: group.clone(),
            admission: self.clone(),
            place,
        }
    }
}

/// A turn's place in the queue, which it keeps over all its attempts. Dropping it frees its slot.
pub(crate) struct QueueEntry {
    admission: Arc<Admission>,
    group: Arc<GroupShared>,
    place: Place,
}

impl QueueEntry {
    /// The place, with the limits that its group has now. It is read under the queue's lock.
    fn place(&self) -> Place {
        self.place.under(self.group.limits())
    }

    /// Waits until the turn has a slot, and its group's brake lets it start a process.
    pub(crate) async fn wait_to_start(&self, brake: &Arc<Brake>) -> Option<Probe> {
        let mut probe = None;
        self.wait_for_slot().await;
        while probe.is_none() && brake.is_closed() {
            self.admission.0.lock().park(self.place());
            // The box keeps a turn that only waits small.
            probe = Box::pin(brake.wait()).await;
            if probe.is_none() {
                self.admission.0.lock().unpark(self.place());
            }
            self.wait_for_slot().await;
        }
        probe
    }

    /// It is cancel safe.
    pub(crate) async fn wait_for_slot(&self) {
        poll_fn(|cx| self.admission.0.lock().poll_slot(self.place(), cx.waker())).await;
    }

    /// Lets another turn run. When this one waits for a slot again, it comes before all later
    /// turns of its priority.
    pub(crate) fn free_slot(&self) {
        self.admission.0.lock().leave(self.place());
    }

    /// Whether no other turn has had a slot since this one got its own.
    pub(crate) fn has_run_alone(&self) -> bool {
        self.admission.0.lock().has_run_alone(self.place())
    }

    /// Gives up the slot of a turn that could not start, so that it waits for another turn to end.
    pub(crate) fn requeue_after_shortage(&self, shortage: Shortage) {
        let is_new_shortage = self
            .admission
            .0
            .lock()
            .requeue_after_shortage(self.place(), shortage);
        if is_new_shortage {
            tracing::warn!("short of {shortage}: further turns wait for running ones to end");
        }
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.free_slot();
    }
}
