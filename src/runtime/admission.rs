//! Lets turns wait for a slot, in the order that the [`Queue`] decides.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;

use parking_lot::Mutex;

use super::queue::{Full, Place, Queue};
use crate::brake::{Brake, Probe};
use crate::error::{Error, ErrorKind, Result};
use crate::group::{GroupLimits, GroupShared};
use crate::shortage::Shortage;

thread_local! {
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// Runs a part of a handler that some turn waits for.
#[cfg(feature = "app-server")]
pub(crate) fn run_as_handler(work: impl FnOnce()) {
    IS_IN_HANDLER.set(true);
    work();
    IS_IN_HANDLER.set(false);
}

/// How soon a turn is to get a slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Urgency {
    Priority(i32),
    /// A handler has asked for it, so a turn that has begun waits for it. It goes before all others, and
    /// is never refused for want of room. Otherwise every waiting planner would begin before any worker.
    Awaited,
}

impl Urgency {
    /// It must be called by whoever asks for the turn.
    pub(crate) fn of_new_turn(priority: i32) -> Self {
        if IS_IN_HANDLER.get() {
            Self::Awaited
        } else {
            Self::Priority(priority)
        }
    }

    fn priority(self) -> i32 {
        match self {
            Self::Priority(priority) => priority,
            Self::Awaited => i32::MAX,
        }
    }
}

pub(crate) struct Admission {
    queue: Mutex<Queue>,
    /// Each turn that has lent its slot holds a clone. Such a turn still has its process and descriptors.
    loans: Arc<()>,
}

impl Admission {
    pub(crate) fn new(max_running: usize, max_waiting: usize) -> Self {
        Self {
            queue: Mutex::new(Queue::new(max_running, max_waiting)),
            loans: Arc::default(),
        }
    }

    pub(crate) fn set_max_running(&self, max_running: usize) {
        self.queue.lock().set_max_running(max_running);
    }

    pub(crate) fn change_limits(&self, group: &GroupShared, change: impl FnOnce(&mut GroupLimits)) {
        let mut queue = self.queue.lock();
        change(&mut group.limits.lock());
        queue.set_limits(group.limits());
    }

    /// A place for a new turn, unless too many are waiting.
    pub(crate) fn try_enter(
        self: &Arc<Self>,
        group: &Arc<GroupShared>,
        urgency: Urgency,
    ) -> Result<QueueEntry> {
        let Urgency::Priority(priority) = urgency else {
            return Ok(self.enter(group, urgency));
        };
        let message = match self.queue.lock().try_enter(group.limits(), priority) {
            Ok(place) => return Ok(self.entry_at(place, group, urgency)),
            Err(Full::Client) => "too many turns are waiting: see max_waiting_turns",
            Err(Full::Group) => {
                "too many turns of this group are waiting: see its max_waiting_turns"
            }
        };
        Err(Error::new(ErrorKind::Overloaded, message))
    }

    /// A place for a turn that was accepted earlier, and has waited for its thread.
    pub(crate) fn enter(
        self: &Arc<Self>,
        group: &Arc<GroupShared>,
        urgency: Urgency,
    ) -> QueueEntry {
        let place = self
            .queue
            .lock()
            .enter(group.limits(), urgency.priority(), false);
        self.entry_at(place, group, urgency)
    }

    fn entry_at(
        self: &Arc<Self>,
        place: Place,
        group: &Arc<GroupShared>,
        urgency: Urgency,
    ) -> QueueEntry {
        QueueEntry {
            urgency,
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
    urgency: Urgency,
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
            self.admission.queue.lock().park(self.place());
            // The box keeps a turn that only waits small.
            probe = Box::pin(brake.wait()).await;
            if probe.is_none() {
                self.admission.queue.lock().unpark(self.place());
            }
            self.wait_for_slot().await;
        }
        probe
    }

    /// It is cancel safe.
    pub(crate) async fn wait_for_slot(&self) {
        poll_fn(|cx| {
            self.admission
                .queue
                .lock()
                .poll_slot(self.place(), cx.waker())
        })
        .await;
    }

    /// Lets another turn run. When this one waits for a slot again, it comes before all later
    /// turns of its priority.
    pub(crate) fn free_slot(&self) {
        self.admission.queue.lock().leave(self.place());
    }

    /// As [`free_slot`](Self::free_slot), for a turn that keeps its process. The loan lasts until the
    /// guard is dropped.
    #[cfg(feature = "app-server")]
    pub(crate) fn lend_slot(&self) -> Loan {
        self.free_slot();
        Loan(self.admission.loans.clone())
    }

    /// Whether there has been no turn whose end this one could wait for, since it got its slot.
    pub(crate) fn has_run_alone(&self) -> bool {
        self.admission.queue.lock().has_run_alone(self.place()) && !self.can_wait_for_lenders()
    }

    /// A turn that a handler awaits cannot, since a lender may be waiting for it.
    pub(crate) fn can_wait_for_lenders(&self) -> bool {
        self.urgency != Urgency::Awaited && Arc::strong_count(&self.admission.loans) > 1
    }

    /// Gives up the slot of a turn that could not start, so that it waits for another turn to end.
    pub(crate) fn requeue_after_shortage(&self, shortage: Shortage) {
        let is_new_shortage = self
            .admission
            .queue
            .lock()
            .requeue_after_shortage(self.place(), shortage);
        if is_new_shortage {
            tracing::warn!("short of {shortage}: further turns wait for running ones to end");
        }
    }
}

#[cfg(feature = "app-server")]
pub(crate) struct Loan(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.free_slot();
    }
}
