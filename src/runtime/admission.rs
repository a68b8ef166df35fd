//! Decides which turns may run. The others wait in the order in which they first came.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};
use crate::shortage::Shortage;

/// After a shortage that running turns suffer from too, this many turns must end for each slot that
/// is given back.
const ENDS_PER_SLOT_WHEN_CAUTIOUS: usize = 16;

pub(crate) struct Admission {
    queue: Mutex<Queue>,
    /// Since when, and for how long, a rate limit holds back all starts.
    hold: Mutex<Option<(Instant, Duration)>>,
}

impl Admission {
    pub(crate) fn new(max_running: usize, max_waiting: usize) -> Self {
        Self {
            queue: Mutex::new(Queue::new(max_running, max_waiting)),
            hold: Mutex::new(None),
        }
    }

    /// A place for a new turn, unless too many are waiting.
    pub(crate) fn try_enter(self: &Arc<Self>) -> Result<QueueEntry> {
        let Some(position) = self.queue.lock().try_enter() else {
            return Err(Error::new(
                ErrorKind::Overloaded,
                "too many turns are waiting: see max_waiting_turns",
            ));
        };
        Ok(QueueEntry {
            admission: self.clone(),
            position,
        })
    }

    /// A place for a turn that was accepted earlier, and has waited for its thread.
    pub(crate) fn enter(self: &Arc<Self>) -> QueueEntry {
        let position = self.queue.lock().enter(false);
        QueueEntry {
            admission: self.clone(),
            position,
        }
    }

    /// Holds back all starts for that long, unless they are already held back for longer.
    pub(crate) fn hold_for(&self, duration: Duration) {
        let mut hold = self.hold.lock();
        if hold.is_none_or(|(since, length)| length.saturating_sub(since.elapsed()) < duration) {
            *hold = Some((Instant::now(), duration));
        }
    }

    fn hold_left(&self) -> Option<Duration> {
        let (since, length) = (*self.hold.lock())?;
        length.checked_sub(since.elapsed())
    }
}

/// A turn's place in the queue, which it keeps over all its attempts. Dropping it frees its slot.
pub(crate) struct QueueEntry {
    admission: Arc<Admission>,
    position: Position,
}

impl QueueEntry {
    /// Waits until the turn may start a process.
    pub(crate) async fn wait_for_slot(&self) {
        poll_fn(|cx| {
            self.admission
                .queue
                .lock()
                .poll_slot(self.position, cx.waker())
        })
        .await;
        while let Some(left) = self.admission.hold_left() {
            // A jitter of up to a quarter keeps the held turns from all starting in the same
            // instant.
            let jitter = left / 1024 * u32::from(fastrand::u8(..));
            tokio::time::sleep(left.saturating_add(jitter)).await;
        }
    }

    /// Lets another turn run. When this one waits for a slot again, it comes before all later
    /// turns.
    pub(crate) fn free_slot(&self) {
        self.admission.queue.lock().leave(self.position);
    }

    /// Whether no other turn has had a slot since this one got its own.
    pub(crate) fn has_run_alone(&self) -> bool {
        self.admission.queue.lock().alone == Some(self.position)
    }

    /// Gives up the slot of a turn that could not start, so that it waits for another turn to end.
    pub(crate) fn requeue_after_shortage(&self, shortage: Shortage) {
        let is_new_shortage = self
            .admission
            .queue
            .lock()
            .requeue_after_shortage(self.position, shortage);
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

/// A turn that came earlier has a smaller one.
type Position = u64;

/// Who runs and who waits. It does no I/O and reads no clock.
struct Queue {
    max_running: usize,
    max_waiting: usize,
    /// How many may run now. A shortage lowers it, and turns that end raise it again.
    slots: usize,
    ends_since_slots_changed: usize,
    next_position: Position,
    running: BTreeSet<Position>,
    waiting: BTreeMap<Position, Waiter>,
    /// How many of the waiting turns count toward `max_waiting`.
    new_turns_waiting: usize,
    /// The turn that got a slot while no other had one, until another gets one.
    alone: Option<Position>,
    /// The shortages that have been met since the last time that nothing ran or waited.
    shortages: Vec<Shortage>,
}

#[derive(Default)]
struct Waiter {
    is_new_turn: bool,
    waker: Option<Waker>,
}

impl Queue {
    fn new(max_running: usize, max_waiting: usize) -> Self {
        Self {
            max_running,
            max_waiting,
            slots: max_running,
            ends_since_slots_changed: 0,
            next_position: 0,
            running: BTreeSet::new(),
            waiting: BTreeMap::new(),
            new_turns_waiting: 0,
            alone: None,
            shortages: Vec::new(),
        }
    }

    fn try_enter(&mut self) -> Option<Position> {
        let would_wait = self.running.len() >= self.slots;
        if would_wait && self.new_turns_waiting >= self.max_waiting {
            return None;
        }
        Some(self.enter(true))
    }

    fn enter(&mut self, is_new_turn: bool) -> Position {
        let position = self.next_position;
        self.next_position += 1;
        self.new_turns_waiting += usize::from(is_new_turn);
        self.waiting.insert(
            position,
            Waiter {
                is_new_turn,
                waker: None,
            },
        );
        self.fill_slots();
        position
    }

    /// A turn that had left the queue rejoins it at its old position.
    fn poll_slot(&mut self, position: Position, waker: &Waker) -> Poll<()> {
        if !self.running.contains(&position) {
            self.waiting.entry(position).or_default().waker = Some(waker.clone());
            self.fill_slots();
        }
        if self.running.contains(&position) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    fn leave(&mut self, position: Position) {
        if let Some(waiter) = self.waiting.remove(&position) {
            self.new_turns_waiting -= usize::from(waiter.is_new_turn);
        }
        if self.running.remove(&position) {
            self.ends_since_slots_changed += 1;
            let is_cautious = self
                .shortages
                .iter()
                .any(|shortage| shortage.harms_running_turns());
            if !is_cautious || self.ends_since_slots_changed >= ENDS_PER_SLOT_WHEN_CAUTIOUS {
                self.set_slots(self.slots.saturating_add(1));
            }
            self.fill_slots();
        }
        if self.running.is_empty() {
            self.slots = self.max_running;
            self.shortages.clear();
        }
    }

    /// Returns whether the shortage is a new one.
    fn requeue_after_shortage(&mut self, position: Position, shortage: Shortage) -> bool {
        self.running.remove(&position);
        self.waiting.insert(position, Waiter::default());
        if shortage.harms_running_turns() {
            self.set_slots(self.slots.min(self.running.len() / 2));
        } else {
            self.set_slots(self.running.len());
        }
        self.fill_slots();

        let is_new = !self.shortages.contains(&shortage);
        if is_new {
            self.shortages.push(shortage);
        }
        is_new
    }

    /// One slot always stays, so that a turn can try again alone.
    fn set_slots(&mut self, slots: usize) {
        self.slots = slots.clamp(1, self.max_running);
        self.ends_since_slots_changed = 0;
    }

    fn fill_slots(&mut self) {
        while self.running.len() < self.slots
            && let Some((position, waiter)) = self.waiting.pop_first()
        {
            self.new_turns_waiting -= usize::from(waiter.is_new_turn);
            self.alone = self.running.is_empty().then_some(position);
            self.running.insert(position);
            if let Some(waker) = waiter.waker {
                waker.wake();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(queue: &Queue) -> Vec<Position> {
        queue.running.iter().copied().collect()
    }

    fn queue_of(turns: usize, max_running: usize) -> Queue {
        let mut queue = Queue::new(max_running, turns);
        for _ in 0..turns {
            queue.try_enter().unwrap();
        }
        queue
    }

    #[test]
    fn a_turn_that_comes_back_is_next() {
        let mut queue = queue_of(4, 1);
        queue.leave(0);
        assert!(queue.poll_slot(0, Waker::noop()).is_pending());
        queue.leave(1);
        assert_eq!(running(&queue), [0]);
    }

    #[test]
    fn a_shortage_lowers_the_slots_and_each_turn_that_ends_raises_them() {
        let mut queue = queue_of(9, 4);
        assert!(queue.requeue_after_shortage(3, Shortage::Descriptors));
        assert!(!queue.requeue_after_shortage(2, Shortage::Descriptors));
        assert_eq!(running(&queue), [0, 1]);
        queue.leave(0);
        assert_eq!(running(&queue), [1, 2, 3]);
        queue.leave(1);
        queue.leave(2);
        assert_eq!(running(&queue), [3, 4, 5, 6]);
    }

    #[test]
    fn a_shortage_of_processes_halves_the_slots_and_they_come_back_slowly() {
        let mut queue = queue_of(100, 9);
        queue.requeue_after_shortage(8, Shortage::Processes);
        for position in 0..15 {
            queue.leave(position);
        }
        assert_eq!(running(&queue), [15, 16, 17, 18]);
        queue.leave(15);
        assert_eq!(running(&queue), [16, 17, 18, 19, 20]);
    }

    #[test]
    fn turns_that_failed_beside_each_other_each_get_a_try_alone() {
        let mut queue = queue_of(2, 2);
        queue.requeue_after_shortage(0, Shortage::Descriptors);
        assert_eq!(queue.alone, None);
        queue.requeue_after_shortage(1, Shortage::Descriptors);
        assert_eq!((running(&queue), queue.alone), (vec![0], Some(0)));
        queue.leave(0);
        assert_eq!((running(&queue), queue.alone), (vec![1], Some(1)));
    }

    #[test]
    fn whatever_happens_the_limits_hold_and_no_turn_waits_for_nothing() {
        let mut rng = fastrand::Rng::with_seed(10);
        for _ in 0..500 {
            let mut queue = Queue::new(rng.usize(1..5), rng.usize(..5));
            for _ in 0..100 {
                let position = rng.u64(..=queue.next_position);
                match rng.u8(..5) {
                    0 | 1 => {
                        queue.try_enter();
                    }
                    2 => queue.leave(position),
                    3 if queue.running.contains(&position) => {
                        queue.requeue_after_shortage(position, Shortage::Memory);
                    }
                    _ if position < queue.next_position => {
                        let _ = queue.poll_slot(position, Waker::noop());
                    }
                    _ => {}
                }
                let new_turns = queue
                    .waiting
                    .values()
                    .filter(|waiter| waiter.is_new_turn)
                    .count();
                assert!(new_turns == queue.new_turns_waiting && new_turns <= queue.max_waiting);
                assert!(queue.running.len() <= queue.max_running);
                assert!(queue.waiting.is_empty() || queue.running.len() >= queue.slots.max(1));
            }
        }
    }
}
