//! Slots for running turns, first come first served.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::coop::unconstrained;

use crate::error::{Error, ErrorKind, Result};

/// The right to run a process. Dropping it admits the next turn.
pub(crate) type Slot = Option<OwnedSemaphorePermit>;

pub(crate) struct Admission {
    slots: Arc<Semaphore>,
    waiting_room: Arc<Semaphore>,
    /// Since when, and for how long, a rate limit holds back all starts.
    hold: Mutex<Option<(Instant, Duration)>>,
}

/// A turn's place in the line. Dropping it leaves the line.
pub(crate) enum Place {
    Admitted(Slot),
    Waiting { slot: Pin<Box<dyn Future<Output = Slot> + Send>>, _seat: Option<OwnedSemaphorePermit> },
}

impl Admission {
    pub(crate) fn new(max_running: usize, max_waiting: usize) -> Self {
        let semaphore = |permits: usize| Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        Self { slots: semaphore(max_running), waiting_room: semaphore(max_waiting), hold: Mutex::new(None) }
    }

    /// A place for a new turn, if there is room.
    pub(crate) fn enter(&self) -> Result<Place> {
        let mut place = self.reenter();
        if let Place::Waiting { _seat: seat, .. } = &mut place {
            let full = |_| Error::new(ErrorKind::Overloaded, "too many turns are waiting: see max_waiting_turns");
            *seat = Some(self.waiting_room.clone().try_acquire_owned().map_err(full)?);
        }
        Ok(place)
    }

    /// A place for a turn that was accepted earlier: a queued turn or a retry.
    pub(crate) fn reenter(&self) -> Place {
        let slots = self.slots.clone();
        let mut slot = Box::pin(unconstrained(async { slots.acquire_owned().await.ok() }));
        // The first poll joins the line. Making it here keeps the order of the calls, whichever arbiter goes on.
        match slot.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(slot) => Place::Admitted(slot),
            Poll::Pending => Place::Waiting { slot, _seat: None },
        }
    }

    pub(crate) async fn admit(&self, place: Place) -> Slot {
        let slot = match place {
            Place::Admitted(slot) => slot,
            Place::Waiting { slot, _seat } => slot.await,
        };
        while let Some(left) = self.hold_left() {
            // The jitter keeps the held turns from all starting in the same instant.
            tokio::time::sleep(left.saturating_add(left / 1024 * u32::from(fastrand::u8(..)))).await;
        }
        slot
    }

    pub(crate) fn hold_for(&self, duration: Duration) {
        let mut hold = self.hold.lock();
        if hold.is_none_or(|(since, length)| length.saturating_sub(since.elapsed()) < duration) {
            *hold = Some((Instant::now(), duration));
        }
    }

    fn hold_left(&self) -> Option<Duration> {
        self.hold.lock().and_then(|(since, length)| length.checked_sub(since.elapsed()))
    }
}
