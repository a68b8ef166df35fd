//! One subscriber: what it is sent, and what it misses.

use std::collections::BTreeMap;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::message::{Delivery, Parcel};
use super::window::{Backlog, WINDOW, Window, weight};
use crate::outcome::TurnId;
use crate::runtime::Runtime;

/// What happens once a subscriber is about 1 MiB of events, or 256 deliveries, behind.
///
/// Endings always arrive. A turn that is being stopped waits for nobody, and counts what it skips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenSlow {
    /// Hold the turn back: its output is not read, so the CLI blocks. Nothing is lost.
    Wait,
    /// Skip events, and count them in [`Delivery::missed`]. Turns are not slowed.
    Skip,
}

/// Decides what a subscriber gets next.
pub(super) struct Gate {
    when_slow: WhenSlow,
    pub(super) window: Arc<Window>,
    missed: BTreeMap<TurnId, u64>,
}

impl Gate {
    pub(super) fn new(when_slow: WhenSlow, window: Arc<Window>) -> Self {
        Self { when_slow, window, missed: BTreeMap::new() }
    }

    /// The delivery to send, unless it is skipped.
    pub(super) fn pass(&mut self, parcel: &Arc<Parcel>, backlog: &mut Backlog) -> Option<Delivery> {
        let waits = self.when_slow == WhenSlow::Wait && !parcel.hurried;
        // One who asked to lose nothing gets the start of a stopped attempt, and never a later part after a gap.
        let is_cut_off = || self.when_slow == WhenSlow::Wait && self.missed.contains_key(&parcel.turn_id);
        if !waits && parcel.outcome.is_none() && (self.window.is_full() || is_cut_off()) {
            *self.missed.entry(parcel.turn_id).or_default() += parcel.events.len() as u64;
            return None;
        }
        self.window.fill(weight(parcel.bytes));
        if waits {
            backlog.note(&self.window);
        }
        Some(Delivery::new(parcel.clone(), self.missed.remove(&parcel.turn_id).unwrap_or_default()))
    }
}

pub(super) enum Sink {
    Actor { actor: Recipient<Delivery>, unacknowledged: usize, receipt_at: usize },
    Stream(mpsc::UnboundedSender<Delivery>),
}

impl Sink {
    pub(super) fn actor(actor: Recipient<Delivery>) -> Self {
        // Random at first, so that a crowd of subscribers is not asked for receipts all at once.
        Self::Actor { actor, unacknowledged: 0, receipt_at: fastrand::usize(..WINDOW / 2) }
    }
}

/// The lock keeps the count and the mailbox in step when several arbiters deliver.
pub(super) struct Subscriber(Mutex<(Gate, Sink)>);

impl Subscriber {
    pub(super) fn new(gate: Gate, sink: Sink) -> Self {
        Self(Mutex::new((gate, sink)))
    }

    /// Returns whether the subscriber is still there.
    pub(super) fn deliver(&self, parcel: &Arc<Parcel>, backlog: &mut Backlog, runtime: &Arc<Runtime>) -> bool {
        let (gate, sink) = &mut *self.0.lock();
        match (gate.pass(parcel, backlog), sink) {
            (None, _) => {}
            (Some(delivery), Sink::Stream(stream)) => drop(stream.send(delivery)),
            (Some(delivery), Sink::Actor { actor, unacknowledged, receipt_at }) => {
                // Asking for a receipt costs a task, so one stands for all the deliveries before it.
                *unacknowledged += weight(parcel.bytes);
                if unacknowledged >= receipt_at || parcel.outcome.is_some() {
                    *receipt_at = WINDOW / 2;
                    send_with_receipt(actor.clone(), delivery, mem::take(unacknowledged), gate.window.clone(), runtime);
                } else {
                    actor.do_send(delivery);
                }
            }
        }
        !gate.window.is_closed()
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.0.get_mut().0.window.close();
    }
}

/// `actor` is a fresh clone, which never has to wait for room, so the delivery keeps its place in the order.
fn send_with_receipt(
    actor: Recipient<Delivery>,
    delivery: Delivery,
    weight: usize,
    window: Arc<Window>,
    runtime: &Arc<Runtime>,
) {
    let receipt = actor.send(delivery);
    // actix drops mail whose receipt nobody awaits, or whose actor has no address left: keep both alive.
    let runtime = runtime.clone();
    actix::spawn(async move {
        let _runtime = runtime;
        let mut receipt = pin!(receipt);
        loop {
            match tokio::time::timeout(Duration::from_secs(1), &mut receipt).await {
                Ok(Ok(())) => return window.release(weight),
                // Mail that arrives just as an actor stops is never answered.
                Err(_) if actor.connected() => {}
                Ok(Err(_)) | Err(_) => return window.close(),
            }
        }
    });
}
