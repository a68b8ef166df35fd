//! One subscriber: what it is sent, and what it misses.

use std::collections::BTreeMap;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::message::{Delivery, Payload};
use super::window::{Backlog, Load, WINDOW, Window};
use crate::outcome::TurnId;
use crate::runtime::Runtime;

/// While less than this much of outcomes is on its way to a `Skip` subscriber, it gets them whole.
const MAX_WHOLE_OUTCOME_BYTES: usize = 16 << 20;
/// While less than this is, it gets them abridged.
const MAX_OUTCOME_BYTES: usize = 64 << 20;

/// What happens once a subscriber is about 1 MiB of events, or 256 deliveries, behind.
///
/// A turn that is being stopped waits for nobody, and counts what it skips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenSlow {
    /// Hold the turn back: its output is not read, so the CLI blocks. Nothing is lost.
    Wait,
    /// Skip events, and count them in [`Delivery::missed`]. Turns are not slowed.
    ///
    /// Outcomes arrive whole until 16 MiB of them are unread, and then
    /// [abridged](Delivery::is_abridged). Once 64 MiB are unread, which takes tens of thousands of
    /// turns, they are only [counted](Delivery::missed_outcomes).
    Skip,
}

/// Decides what a subscriber gets next.
pub(super) struct FlowControl {
    when_slow: WhenSlow,
    pub(super) window: Arc<Window>,
    missed: BTreeMap<TurnId, u64>,
    missed_outcomes: u64,
}

impl FlowControl {
    pub(super) fn new(when_slow: WhenSlow, window: Arc<Window>) -> Self {
        Self {
            when_slow,
            window,
            missed: BTreeMap::new(),
            missed_outcomes: 0,
        }
    }

    /// The delivery to send, unless it is skipped.
    pub(super) fn pass(
        &mut self,
        payload: &Arc<Payload>,
        backlog: &mut Backlog,
    ) -> Option<Delivery> {
        let waits = self.when_slow == WhenSlow::Wait && !payload.is_stopping;
        // One who asked to lose nothing gets the start of a stopped attempt, and never a later part
        // after a gap.
        let is_cut_off =
            || self.when_slow == WhenSlow::Wait && self.missed.contains_key(&payload.turn_id);
        if !waits && payload.outcome.is_none() && (self.window.is_full() || is_cut_off()) {
            *self.missed.entry(payload.turn_id).or_default() += payload.events.len() as u64;
            return None;
        }
        let missed = self.missed.remove(&payload.turn_id).unwrap_or_default();
        let Some(payload) = self.fit_outcome(payload) else {
            self.missed_outcomes += 1;
            return None;
        };
        self.window.fill(payload.load());
        if waits {
            backlog.note(&self.window);
        }
        Some(Delivery::new(
            payload,
            missed,
            mem::take(&mut self.missed_outcomes),
        ))
    }

    /// The payload as it is, unless it is an outcome that a `Skip` subscriber has no room for.
    fn fit_outcome(&self, payload: &Arc<Payload>) -> Option<Arc<Payload>> {
        if payload.outcome.is_none() || self.when_slow == WhenSlow::Wait {
            return Some(payload.clone());
        }
        match self.window.outcome_bytes() {
            ..MAX_WHOLE_OUTCOME_BYTES => Some(payload.clone()),
            MAX_WHOLE_OUTCOME_BYTES..MAX_OUTCOME_BYTES => Some(Arc::new(payload.abridged())),
            _ => None,
        }
    }
}

pub(super) enum Sink {
    Actor {
        actor: Recipient<Delivery>,
        unacknowledged: Load,
        receipt_at: usize,
    },
    Stream(mpsc::UnboundedSender<Delivery>),
}

impl Sink {
    pub(super) fn actor(actor: Recipient<Delivery>) -> Self {
        // Random at first, so that a crowd of subscribers is not asked for receipts all at once.
        Self::Actor {
            actor,
            unacknowledged: Load::default(),
            receipt_at: fastrand::usize(..WINDOW / 2),
        }
    }
}

/// The lock keeps the count and the mailbox in step when several arbiters deliver.
pub(super) struct Subscriber(Mutex<(FlowControl, Sink)>);

impl Subscriber {
    pub(super) fn new(flow: FlowControl, sink: Sink) -> Self {
        Self(Mutex::new((flow, sink)))
    }

    /// Returns whether the subscriber is still there.
    pub(super) fn deliver(
        &self,
        payload: &Arc<Payload>,
        backlog: &mut Backlog,
        runtime: &Arc<Runtime>,
    ) -> bool {
        let (flow, sink) = &mut *self.0.lock();
        match (flow.pass(payload, backlog), sink) {
            (None, _) => {}
            (Some(delivery), Sink::Stream(stream)) => drop(stream.send(delivery)),
            (
                Some(delivery),
                Sink::Actor {
                    actor,
                    unacknowledged,
                    receipt_at,
                },
            ) => {
                // Asking for a receipt costs a task, so one stands for all the deliveries before
                // it.
                unacknowledged.add(delivery.load());
                if unacknowledged.weight >= *receipt_at || payload.outcome.is_some() {
                    *receipt_at = WINDOW / 2;
                    send_with_receipt(
                        actor.clone(),
                        delivery,
                        mem::take(unacknowledged),
                        flow.window.clone(),
                        runtime,
                    );
                } else {
                    actor.do_send(delivery);
                }
            }
        }
        !flow.window.is_closed()
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.0.get_mut().0.window.close();
    }
}

/// `actor` is a fresh clone, which never has to wait for room, so the delivery keeps its place in
/// the order.
fn send_with_receipt(
    actor: Recipient<Delivery>,
    delivery: Delivery,
    load: Load,
    window: Arc<Window>,
    runtime: &Arc<Runtime>,
) {
    let receipt = actor.send(delivery);
    // actix drops mail whose receipt nobody awaits, or whose actor has no address left: keep both
    // alive.
    let runtime = runtime.clone();
    actix::spawn(async move {
        let _runtime = runtime;
        let mut receipt = pin!(receipt);
        loop {
            match tokio::time::timeout(Duration::from_secs(1), &mut receipt).await {
                Ok(Ok(())) => return window.release(load),
                // Mail that arrives just as an actor stops is never answered.
                Err(_) if actor.connected() => {}
                Ok(Err(_)) | Err(_) => return window.close(),
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Error, ErrorKind};

    fn ending() -> Arc<Payload> {
        Arc::new(Payload {
            turn_id: TurnId::next(),
            thread_id: None,
            label: None,
            attempt: 1,
            events: Vec::new(),
            bytes: 0,
            outcome: Some(Err(Error::new(ErrorKind::Exit, "no"))),
            is_abridged: false,
            is_stopping: false,
        })
    }

    #[test]
    fn outcomes_past_the_bound_are_counted_in_the_next_delivery() {
        let mut flow = FlowControl::new(WhenSlow::Skip, Arc::default());
        let sent: Vec<_> = (0..70_000)
            .filter_map(|_| flow.pass(&ending(), &mut Backlog::default()))
            .collect();
        assert!((60_000..70_000).contains(&sent.len()));
        sent.iter()
            .for_each(|delivery| flow.window.release(delivery.load()));

        let next = flow.pass(&ending(), &mut Backlog::default()).unwrap();
        assert_eq!(
            (
                sent.len() as u64 + next.missed_outcomes(),
                next.is_abridged()
            ),
            (70_000, false)
        );
    }
}
