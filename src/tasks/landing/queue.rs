//! Decides what a landing does next. It does no I/O.
//!
//! The changes of a batch are merged one on top of the other, and the last tree is checked. If that is red, the
//! batch is bisected to its first red tree. What is before that lands, and the change that made it is repaired
//! or left out before any later one is merged again.

use std::collections::{HashMap, VecDeque};

use crate::tasks::git::ObjectId;

/// A tree has to fail this often before anything is concluded from it, as a check may be flaky.
const RUNS_TO_CONFIRM: u32 = 2;
/// A batch has this many tenths of the changes that have been seen for each bad one. It then passes about
/// half of the time, at which a run of the check tells the most.
const BATCH_TENTHS: usize = 7;

/// A change, as far as the queue cares. Changes are known by their positions.
#[derive(Clone, Default)]
pub(super) struct Entry {
    /// The changes that it comes after. They all stand before it.
    pub(super) after: Vec<usize>,
    /// Its task has not completed.
    pub(super) is_left_out: bool,
    /// It has broken the check in an earlier run, so it is tried alone.
    pub(super) is_suspect: bool,
}

/// What the runs of the check on one tree have come to.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) has_passed: bool,
    pub(super) failures: u32,
    /// How often the check has given no verdict.
    pub(super) lapses: u32,
}

/// A change, and the tree that it makes of the one before it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Link {
    pub(super) position: usize,
    pub(super) tree: ObjectId,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Merge {
        position: usize,
        onto: ObjectId,
    },
    Check {
        tree: ObjectId,
        purpose: Purpose,
    },
    /// The last of these trees has passed.
    Land(Vec<Link>),
    /// The change does not fit on the tip, which has passed.
    Repair {
        position: usize,
        trouble: Trouble,
    },
    LeaveOut {
        position: usize,
        cause: Cause,
    },
    /// Every change has landed or is left out, and the tip has passed.
    Finish,
    /// The tree that the landing starts from does not pass, so no change can be blamed.
    GiveUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    Base,
    /// The tree has this many changes that have yet to land.
    Changes(usize),
    /// The tree has not passed, and has only this change more than one that has.
    Confirmation(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Trouble {
    Conflict,
    /// With the change, the tip is this tree.
    BreaksCheck(ObjectId),
}

#[derive(Debug, PartialEq)]
pub(super) enum Cause {
    ComesAfter(usize),
    /// The check gives no verdict on this tree.
    NoVerdict(ObjectId),
}

pub(super) struct Queue {
    entries: Vec<Entry>,
    tallies: HashMap<ObjectId, Tally>,
    /// The tree with all that has landed.
    tip: ObjectId,
    /// The changes that have neither landed nor been left out.
    waiting: VecDeque<usize>,
    /// The first of those, as they are merged on top of the tip.
    batch: Vec<Link>,
    /// No more changes join the batch.
    is_batch_closed: bool,
    /// The first waiting change conflicts with the tip.
    has_conflict: bool,
    /// How many changes have landed, and how many have kept a tree from passing.
    good: usize,
    bad: usize,
}

impl Queue {
    pub(super) fn new(
        base: ObjectId,
        entries: Vec<Entry>,
        tallies: HashMap<ObjectId, Tally>,
    ) -> Self {
        let waiting = (0..entries.len()).filter(|&position| !entries[position].is_left_out);
        Self {
            waiting: waiting.collect(),
            entries,
            tallies,
            tip: base,
            batch: Vec::new(),
            is_batch_closed: false,
            has_conflict: false,
            good: 0,
            bad: 0,
        }
    }

    pub(super) fn next(&self) -> Action {
        self.to_fill_batch()
            .or_else(|| self.for_batch())
            .or_else(|| self.for_base())
            .unwrap_or_else(|| self.for_first_change())
    }

    fn to_fill_batch(&self) -> Option<Action> {
        let &position = self.waiting.get(self.batch.len())?;
        let is_suspect = |position: usize| self.entries[position].is_suspect;
        let would_mix = self
            .batch
            .last()
            .is_some_and(|last| is_suspect(last.position) || is_suspect(position));
        if self.is_batch_closed
            || self.has_conflict
            || would_mix
            || self.batch.len() >= self.batch_size()
        {
            return None;
        }
        let mut after = self.entries[position].after.iter();
        if let Some(&earlier) = after.find(|&&earlier| self.entries[earlier].is_left_out) {
            let cause = Cause::ComesAfter(earlier);
            return Some(Action::LeaveOut { position, cause });
        }
        let onto = self
            .batch
            .last()
            .map_or(&self.tip, |last| &last.tree)
            .clone();
        Some(Action::Merge { position, onto })
    }

    fn batch_size(&self) -> usize {
        let size = (BATCH_TENTHS * (self.good + self.bad)).checked_div(10 * self.bad);
        size.unwrap_or(usize::MAX).max(1)
    }

    /// Lands what has passed, and checks a batch of which nothing is known.
    fn for_batch(&self) -> Option<Action> {
        let last = self.batch.last()?;
        if let Some(index) = self
            .batch
            .iter()
            .rposition(|link| self.tally_of(&link.tree).has_passed)
        {
            return Some(Action::Land(self.batch[..=index].to_vec()));
        }
        self.first_red().is_none().then(|| Action::Check {
            tree: last.tree.clone(),
            purpose: Purpose::Changes(self.batch.len()),
        })
    }

    /// Only the base can be a tip that has not passed. It is not checked if the first batch passes.
    fn for_base(&self) -> Option<Action> {
        match self.tally_of(&self.tip) {
            Tally {
                has_passed: true, ..
            } => None,
            Tally {
                failures, lapses, ..
            } if failures.max(lapses) >= RUNS_TO_CONFIRM => Some(Action::GiveUp),
            _ => Some(Action::Check {
                tree: self.tip.clone(),
                purpose: Purpose::Base,
            }),
        }
    }

    /// Finds out whether the first waiting change is what stands in the way.
    fn for_first_change(&self) -> Action {
        let Some(&position) = self.waiting.front() else {
            return Action::Finish;
        };
        let Some(red) = self.first_red() else {
            let trouble = Trouble::Conflict;
            return Action::Repair { position, trouble };
        };
        let middle = red.saturating_sub(1) / 2;
        let tree = self.batch[middle].tree.clone();
        let Tally {
            failures, lapses, ..
        } = self.tally_of(&tree);
        let purpose = match red {
            0 if failures >= RUNS_TO_CONFIRM => {
                let trouble = Trouble::BreaksCheck(tree);
                return Action::Repair { position, trouble };
            }
            0 if lapses >= RUNS_TO_CONFIRM => {
                let cause = Cause::NoVerdict(tree);
                return Action::LeaveOut { position, cause };
            }
            0 => Purpose::Confirmation(position),
            _ => Purpose::Changes(middle + 1),
        };
        Action::Check { tree, purpose }
    }

    /// A tree with no verdict counts too, so that a change which makes the check hang is found.
    fn first_red(&self) -> Option<usize> {
        let is_red = |tally: Tally| tally.failures + tally.lapses > 0;
        self.batch
            .iter()
            .position(|link| is_red(self.tally_of(&link.tree)))
    }

    fn tally_of(&self, tree: &ObjectId) -> Tally {
        self.tallies.get(tree).copied().unwrap_or_default()
    }
}

/// What the actions have come to.
impl Queue {
    /// There is no tree if the change conflicts.
    pub(super) fn merged(&mut self, position: usize, tree: Option<ObjectId>) {
        match tree {
            Some(tree) => self.batch.push(Link { position, tree }),
            None if self.batch.is_empty() => self.has_conflict = true,
            // What it conflicts with may never land, so it is merged again once that is known.
            None => self.is_batch_closed = true,
        }
    }

    pub(super) fn checked(&mut self, tree: ObjectId, tally: Tally) {
        self.is_batch_closed = !self.batch.is_empty();
        self.tallies.insert(tree, tally);
    }

    pub(super) fn landed(&mut self, count: usize) {
        if let Some(last) = self.batch.drain(..count).next_back() {
            self.tip = last.tree;
        }
        self.waiting.drain(..count);
        self.good += count;
        self.is_batch_closed = !self.batch.is_empty();
    }

    /// The change is another one now.
    pub(super) fn repaired(&mut self, position: usize) {
        self.drop_batch(position);
        self.entries[position].is_suspect = false;
    }

    pub(super) fn left_out(&mut self, position: usize) {
        self.entries[position].is_left_out = true;
        if self.waiting.front() == Some(&position) {
            self.drop_batch(position);
            self.waiting.pop_front();
        } else {
            self.waiting.remove(self.batch.len());
        }
    }

    /// The change at that position is the first that waits.
    fn drop_batch(&mut self, position: usize) {
        let was_checked = !self.batch.is_empty();
        self.bad += usize::from(was_checked && !self.entries[position].is_suspect);
        self.batch.clear();
        self.is_batch_closed = false;
        self.has_conflict = false;
    }
}

#[cfg(test)]
mod tests;
