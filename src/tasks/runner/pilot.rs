//! Keeps a run to a part of its list. It does no I/O.

use std::collections::BTreeSet;

/// Tasks are known by their positions. The default admits them all.
#[derive(Debug, Default)]
pub(super) struct Pilot {
    /// `None` stands for every task.
    selected: Option<BTreeSet<usize>>,
    limit: Option<usize>,
    /// The tasks that count against the limit.
    admitted: BTreeSet<usize>,
    /// Those of them that still run. Only its end shows whether a task had any work to do.
    undecided: BTreeSet<usize>,
    /// The user has given these a command, so they run in any case.
    wanted: BTreeSet<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Now,
    /// The limit is reached, but a running task may yet give its place back.
    NotYet,
    Never,
}

impl Pilot {
    pub(super) fn new(selected: Option<BTreeSet<usize>>, limit: Option<usize>) -> Self {
        Self {
            selected,
            limit,
            ..Self::default()
        }
    }

    pub(super) fn admit(&mut self, index: usize) -> Admission {
        if self.wanted.contains(&index) || self.admitted.contains(&index) {
            return Admission::Now;
        }
        if self
            .selected
            .as_ref()
            .is_some_and(|selected| !selected.contains(&index))
        {
            return Admission::Never;
        }
        match self.limit {
            None => Admission::Now,
            Some(limit) if self.admitted.len() < limit => {
                self.admitted.insert(index);
                self.undecided.insert(index);
                Admission::Now
            }
            Some(_) if self.undecided.is_empty() => Admission::Never,
            Some(_) => Admission::NotYet,
        }
    }

    pub(super) fn task_ended(&mut self, index: usize, has_worked: bool) {
        if self.undecided.remove(&index) && !has_worked {
            self.admitted.remove(&index);
        }
    }

    pub(super) fn wanted_tasks(&self) -> impl Iterator<Item = usize> {
        self.wanted.iter().copied()
    }

    pub(super) fn want(&mut self, index: usize) {
        self.undecided.remove(&index);
        self.wanted.insert(index);
    }
}
