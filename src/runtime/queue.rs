//! Which turns run and which wait. It does no I/O and reads no clock.
//!
//! A free slot goes to the group with the fewest running turns, and among those to the one that was served
//! longest ago. Within a group it goes to the highest priority, and then to the turn that came first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, Waker};

use crate::group::{GroupId, GroupLimits};
use crate::shortage::Shortage;

/// After a shortage that running turns suffer from too, this many turns must end for each slot that
/// is given back.
const ENDS_PER_SLOT_WHEN_CAUTIOUS: usize = 16;

/// Where a turn stands, over all its attempts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    group: GroupLimits,
    priority: i32,
    position: Position,
}

impl Place {
    pub(super) fn under(self, group: GroupLimits) -> Self {
        Self { group, ..self }
    }
}

/// A turn that came earlier has a smaller one.
type Position = u64;

/// Whose limit on waiting turns has been reached.
#[derive(Debug, PartialEq)]
pub(super) enum Full {
    Client,
    Group,
}

pub(super) struct Queue {
    max_running: usize,
    max_waiting: usize,
    /// How many may run now. A shortage lowers it, and turns that end raise it again.
    slots: usize,
    ends_since_slots_changed: usize,
    next_position: Position,
    running: BTreeSet<Position>,
    /// A group has one only while it has a turn here.
    lines: BTreeMap<GroupId, Line>,
    /// The claims of the groups that could use a slot now. The first one gets it.
    claims: BTreeSet<Claim>,
    /// It counts up, to tell which group was served longest ago.
    tick: u64,
    /// How many of the waiting turns count toward `max_waiting`.
    counted_waiters: usize,
    /// The turn that got a slot while no other had one, until another gets one.
    alone: Option<Position>,
    /// The shortages that have been met since the last time that nothing ran.
    shortages: Vec<Shortage>,
}

/// The turns of one group.
struct Line {
    limits: GroupLimits,
    running: usize,
    /// They had a slot, and have lent it to other groups while their own is held back. They count
    /// toward its limit, or else all its turns would come forward one after another.
    parked: BTreeSet<Position>,
    waiting: BTreeMap<Rank, Waiter>,
    counted_waiters: usize,
    served_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    running: usize,
    served_at: u64,
    group: GroupId,
}

/// The smallest is next in its group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// A turn that polls while it is parked is to try the service, which the others wait for.
    is_parked: Reverse<bool>,
    priority: Reverse<i32>,
    position: Position,
}

#[derive(Default)]
struct Waiter {
    /// It counts toward the limits on waiting turns. One that has been accepted before does not.
    is_counted: bool,
    waker: Option<Waker>,
}

impl Queue {
    pub(super) fn new(max_running: usize, max_waiting: usize) -> Self {
        Self {
            max_running,
            max_waiting,
            slots: max_running,
            ends_since_slots_changed: 0,
            next_position: 0,
            running: BTreeSet::new(),
            lines: BTreeMap::new(),
            claims: BTreeSet::new(),
            tick: 0,
            counted_waiters: 0,
            alone: None,
            shortages: Vec::new(),
        }
    }

    pub(super) fn try_enter(&mut self, group: GroupLimits, priority: i32) -> Result<Place, Full> {
        let place = self.enter(group, priority, true);
        let waiting_in_group = self
            .lines
            .get(&group.id)
            .map_or(0, |line| line.counted_waiters);
        let full = if waiting_in_group > group.max_waiting {
            Full::Group
        } else if self.counted_waiters > self.max_waiting {
            Full::Client
        } else {
            return Ok(place);
        };
        self.leave(place);
        Err(full)
    }

    pub(super) fn enter(&mut self, group: GroupLimits, priority: i32, is_counted: bool) -> Place {
        let place = Place {
            group,
            priority,
            position: self.next_position,
        };
        self.next_position += 1;
        self.change_line(group, |line| {
            line.counted_waiters += usize::from(is_counted);
            line.waiter_for(place).is_counted = is_counted;
        });
        self.fill_slots();
        place
    }

    /// A turn that had left the queue rejoins it at its old place.
    pub(super) fn poll_slot(&mut self, place: Place, waker: &Waker) -> Poll<()> {
        if !self.running.contains(&place.position) {
            self.change_line(place.group, |line| {
                line.waiter_for(place).waker = Some(waker.clone());
            });
            self.fill_slots();
        }
        if self.running.contains(&place.position) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Lends a turn's slot to other groups, until it polls for one again.
    pub(super) fn park(&mut self, place: Place) {
        if self.running.remove(&place.position) {
            self.change_line(place.group, |line| {
                line.running -= 1;
                line.parked.insert(place.position);
            });
            self.fill_slots();
        }
    }

    /// Has a parked turn wait as any other does, by its priority.
    pub(super) fn unpark(&mut self, place: Place) {
        self.change_line(place.group, |line| {
            if line.parked.contains(&place.position) {
                line.remove_waiter(line.rank_of(place));
                line.parked.remove(&place.position);
                line.waiter_for(place);
            }
        });
        self.fill_slots();
    }

    /// The turn gives up its slot or its wait, for good unless it polls for a slot again.
    pub(super) fn leave(&mut self, place: Place) {
        let was_running = self.running.remove(&place.position);
        let now = self.next_tick();
        self.change_line(place.group, |line| {
            line.remove_waiter(line.rank_of(place));
            line.parked.remove(&place.position);
            if was_running {
                line.running -= 1;
                line.served_at = now;
            }
        });
        if was_running {
            self.regain_slot();
        }
        self.fill_slots();
        if self.running.is_empty() {
            self.slots = self.max_running;
            self.shortages.clear();
        }
    }

    /// Returns whether the shortage is a new one.
    pub(super) fn requeue_after_shortage(&mut self, place: Place, shortage: Shortage) -> bool {
        if self.running.remove(&place.position) {
            self.change_line(place.group, |line| {
                line.running -= 1;
                line.waiter_for(place);
            });
        }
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

    /// Turns that run keep their slots, even if they are now too many.
    pub(super) fn set_max_running(&mut self, max_running: usize) {
        self.max_running = max_running;
        if self.shortages.is_empty() {
            self.set_slots(max_running);
        } else {
            self.set_slots(self.slots);
        }
        let claims = self
            .lines
            .values()
            .filter_map(|line| line.claim(max_running));
        self.claims = claims.collect();
        self.fill_slots();
    }

    /// Turns that run keep their slots here too.
    pub(super) fn set_limits(&mut self, group: GroupLimits) {
        self.change_line(group, |line| line.limits = group);
        self.fill_slots();
    }

    /// Whether no other turn has had a slot since this one got its own.
    pub(super) fn has_run_alone(&self, place: Place) -> bool {
        self.alone == Some(place.position)
    }

    fn regain_slot(&mut self) {
        self.ends_since_slots_changed += 1;
        let is_cautious = self
            .shortages
            .iter()
            .any(|shortage| shortage.harms_running_turns());
        if !is_cautious || self.ends_since_slots_changed >= ENDS_PER_SLOT_WHEN_CAUTIOUS {
            self.set_slots(self.slots.saturating_add(1));
        }
    }

    /// A shortage leaves one slot, so that a turn can try again alone.
    fn set_slots(&mut self, slots: usize) {
        self.slots = slots.max(1).min(self.max_running);
        self.ends_since_slots_changed = 0;
    }

    fn fill_slots(&mut self) {
        while self.running.len() < self.slots
            && let Some(line) = self
                .claims
                .first()
                .and_then(|claim| self.lines.get(&claim.group))
            && let Some(&rank) = line.waiting.keys().next()
        {
            let group = line.limits;
            let now = self.next_tick();
            let waker = self.change_line(group, |line| {
                line.parked.remove(&rank.position);
                line.running += 1;
                line.served_at = now;
                line.remove_waiter(rank)
            });
            self.alone = self.running.is_empty().then_some(rank.position);
            self.running.insert(rank.position);
            if let Some(waker) = waker {
                waker.wake();
            }
        }
    }

    /// Every change to a line goes through here, which keeps the claims and the total true.
    fn change_line<T>(&mut self, group: GroupLimits, change: impl FnOnce(&mut Line) -> T) -> T {
        let now = self.next_tick();
        let line = self
            .lines
            .entry(group.id)
            .or_insert_with(|| Line::new(group, now));
        if let Some(claim) = line.claim(self.max_running) {
            self.claims.remove(&claim);
        }
        self.counted_waiters -= line.counted_waiters;

        let result = change(line);

        self.counted_waiters += line.counted_waiters;
        self.claims.extend(line.claim(self.max_running));
        if line.is_empty() {
            self.lines.remove(&group.id);
        }
        result
    }

    fn next_tick(&mut self) -> u64 {
        self.tick += 1;
        self.tick
    }
}

impl Line {
    /// A group that arrives counts as served just now, so that newcomers cannot starve the others.
    fn new(limits: GroupLimits, now: u64) -> Self {
        Self {
            limits,
            running: 0,
            parked: BTreeSet::new(),
            waiting: BTreeMap::new(),
            counted_waiters: 0,
            served_at: now,
        }
    }

    /// `None` if the group could not use a slot.
    fn claim(&self, max_running_of_client: usize) -> Option<Claim> {
        let next = self.waiting.keys().next()?;
        let limit = self.limits.max_running.min(max_running_of_client);
        let has_room = self.running + self.parked.len() < limit;
        (has_room || next.is_parked.0).then_some(Claim {
            running: self.running,
            served_at: self.served_at,
            group: self.limits.id,
        })
    }

    fn rank_of(&self, place: Place) -> Rank {
        Rank {
            is_parked: Reverse(self.parked.contains(&place.position)),
            priority: Reverse(place.priority),
            position: place.position,
        }
    }

    /// Adds the turn to those that wait, unless it is one of them.
    fn waiter_for(&mut self, place: Place) -> &mut Waiter {
        self.waiting.entry(self.rank_of(place)).or_default()
    }

    fn remove_waiter(&mut self, rank: Rank) -> Option<Waker> {
        let waiter = self.waiting.remove(&rank)?;
        self.counted_waiters -= usize::from(waiter.is_counted);
        waiter.waker
    }

    fn is_empty(&self) -> bool {
        self.running == 0 && self.parked.is_empty() && self.waiting.is_empty()
    }
}

#[cfg(test)]
mod tests;
