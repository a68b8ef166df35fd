//! Decides which task runs next, and what a run has come to. It does no I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::pilot::{Admission, Pilot};
use crate::tasks::spec::Graph;
use crate::tasks::store::TaskStatus;
use crate::tasks::work::{Permission, SharedFault, TaskEnd};

/// The run halts once this many tasks in a row have failed in the same way.
const REPEATS_TO_HALT: usize = 3;

/// What a run has come to. The task that is furthest from completed decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RunOutcome {
    /// Every task has completed or is not needed, and has landed if the run has a [`Landing`](crate::tasks::Landing).
    /// The tasks that a [pilot](crate::tasks::RunOptions::limit) has left pending do not count.
    Completed,
    /// A task has failed, was skipped or cancelled, or has not landed.
    Failed,
    /// A budget has kept a task from its end.
    OverBudget,
    /// Tasks were left unstarted, because they would all have met the same fault.
    Halted,
    /// Tasks were left unstarted, because the run was [drained](crate::tasks::Controller::drain).
    Drained,
    /// The run was stopped, or has not ended yet.
    Interrupted,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    pub(super) index: usize,
    pub(super) permission: Permission,
}

#[derive(Debug)]
pub(super) struct Scheduler {
    graph: Graph,
    entries: Vec<Entry>,
    /// They start by priority, and then in the list's order.
    ready: BTreeSet<(Reverse<i32>, usize)>,
    /// These end at once, and wait for no other task.
    cancelled: BTreeSet<usize>,
    pub(super) pilot: Pilot,
    jobs: usize,
    running: usize,
    is_interrupted: bool,
    is_halted: bool,
    is_drained: bool,
    ended: BTreeMap<TaskStatus, usize>,
    streak: Streak,
    /// The signatures of the faults that have halted this run or an earlier one.
    known_faults: BTreeSet<String>,
}

#[derive(Debug)]
struct Entry {
    state: State,
    priority: i32,
    /// How many of those that it comes after have yet to end.
    awaited: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting,
    Running,
    Ended(TaskStatus),
}

/// The latest tasks that have failed in a row with one signature.
#[derive(Debug, Default)]
struct Streak {
    signature: String,
    length: usize,
    /// Those of them that have yet to be left for the next run.
    tasks: Vec<usize>,
}

impl Scheduler {
    pub(super) fn new(jobs: usize) -> Self {
        Self {
            graph: Graph::new(Vec::new()),
            entries: Vec::new(),
            ready: BTreeSet::new(),
            cancelled: BTreeSet::new(),
            pilot: Pilot::default(),
            jobs,
            running: 0,
            is_interrupted: false,
            is_halted: false,
            is_drained: false,
            ended: BTreeMap::new(),
            streak: Streak::default(),
            known_faults: BTreeSet::new(),
        }
    }

    /// The graph has the tasks so far, and then a new one for each priority.
    pub(super) fn add_tasks(&mut self, graph: Graph, priorities: impl IntoIterator<Item = i32>) {
        self.graph = graph;
        for priority in priorities {
            let index = self.entries.len();
            let dependencies = self.graph.dependencies[index].iter();
            let awaited = dependencies
                .filter(|&&earlier| self.status_of(earlier).is_none())
                .count();
            self.entries.push(Entry {
                state: State::Waiting,
                priority,
                awaited,
            });
            self.update_readiness(index);
        }
    }

    /// A task to start now, if there is one and room for it.
    pub(super) fn next_task(&mut self) -> Option<Start> {
        if self.is_interrupted {
            return None;
        }
        let (index, permission) = match self.cancelled.pop_first() {
            Some(index) => (index, Permission::LookUp),
            None if self.running >= self.jobs => return None,
            None => self.next_ready_task()?,
        };
        self.set_state(index, State::Running);
        Some(Start { index, permission })
    }

    fn next_ready_task(&mut self) -> Option<(usize, Permission)> {
        let &(_, first) = self.ready.first()?;
        let permission = self.permission_for(first);
        if permission != Permission::Run {
            return Some((first, permission));
        }
        match self.pilot.admit(first) {
            Admission::Now => Some((first, Permission::Run)),
            Admission::Never => Some((first, Permission::LookUp)),
            Admission::NotYet => {
                let is_ready = |index: &usize| {
                    self.ready
                        .contains(&(Reverse(self.entries[*index].priority), *index))
                };
                let wanted = self.pilot.wanted_tasks().find(is_ready)?;
                Some((wanted, self.permission_for(wanted)))
            }
        }
    }

    fn permission_for(&self, index: usize) -> Permission {
        if !self.starts_tasks() {
            return Permission::LookUp;
        }
        let mut permission = Permission::Run;
        for &earlier in &self.graph.dependencies[index] {
            match self.status_of(earlier) {
                Some(TaskStatus::Completed | TaskStatus::NotNeeded) => {}
                Some(TaskStatus::Failed | TaskStatus::Skipped | TaskStatus::Cancelled) => {
                    return Permission::Skip {
                        because_of: earlier,
                    };
                }
                _ => permission = Permission::LookUp,
            }
        }
        permission
    }

    /// `None` unless the task has ended.
    pub(super) fn status_of(&self, index: usize) -> Option<TaskStatus> {
        match self.entries.get(index)?.state {
            State::Ended(status) => Some(status),
            State::Waiting | State::Running => None,
        }
    }

    /// Has a task that is not at work start once more, and so too those that were left because of it.
    /// Returns those of them all that had been skipped.
    pub(super) fn reopen(&mut self, index: usize) -> Vec<usize> {
        let mut skipped = Vec::new();
        self.cancelled.remove(&index);
        let mut to_reopen = vec![index];
        while let Some(index) = to_reopen.pop() {
            if self.status_of(index) == Some(TaskStatus::Skipped) {
                skipped.push(index);
            }
            self.set_state(index, State::Waiting);
            let was_left = |later: &&usize| {
                matches!(
                    self.status_of(**later),
                    Some(TaskStatus::Skipped | TaskStatus::Pending)
                )
            };
            to_reopen.extend(self.graph.dependents[index].iter().filter(was_left));
        }
        skipped
    }

    /// Has a task that is not at work start at once, so that it can end as cancelled.
    pub(super) fn cancel(&mut self, index: usize) {
        self.set_state(index, State::Waiting);
        self.cancelled.insert(index);
    }

    /// Every change of state goes through here, which keeps the counts and the ready tasks true.
    fn set_state(&mut self, index: usize, state: State) {
        let before = mem::replace(&mut self.entries[index].state, state);
        match before {
            State::Waiting => {}
            State::Running => self.running -= 1,
            State::Ended(status) => *self.ended.entry(status).or_default() -= 1,
        }
        match state {
            State::Waiting => {}
            State::Running => self.running += 1,
            State::Ended(status) => *self.ended.entry(status).or_default() += 1,
        }
        self.ended.retain(|_, count| *count > 0);
        self.update_readiness(index);

        let had_ended = matches!(before, State::Ended(_));
        let has_ended = matches!(state, State::Ended(_));
        if had_ended != has_ended {
            for later in self.graph.dependents[index].clone() {
                if has_ended {
                    self.entries[later].awaited -= 1;
                } else {
                    self.entries[later].awaited += 1;
                }
                self.update_readiness(later);
            }
        }
    }

    fn update_readiness(&mut self, index: usize) {
        let entry = &self.entries[index];
        let place = (Reverse(entry.priority), index);
        if entry.state == State::Waiting && entry.awaited == 0 {
            self.ready.insert(place);
        } else {
            self.ready.remove(&place);
        }
    }

    /// Tasks that run go on, even if they are now too many.
    pub(super) fn set_jobs(&mut self, jobs: usize) {
        self.jobs = jobs;
    }

    /// The tasks that have yet to start are only looked up.
    pub(super) fn drain(&mut self) {
        self.is_drained = true;
    }

    pub(super) fn starts_tasks(&self) -> bool {
        !self.is_interrupted && !self.is_halted && !self.is_drained
    }

    pub(super) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(super) fn dependencies_of(&self, index: usize) -> &[usize] {
        &self.graph.dependencies[index]
    }

    /// Returns the tasks whose failure is now known not to be their own, so that the next run is to
    /// take them up unasked.
    pub(super) fn task_ended(&mut self, index: usize, end: &TaskEnd) -> Vec<usize> {
        self.set_state(index, State::Ended(end.result.status));
        let has_worked = end.result.is_from_this_run && end.result.status != TaskStatus::NotNeeded;
        self.pilot.task_ended(index, has_worked);
        // What it comes after may have been reopened while it was being skipped.
        let is_still_skipped = matches!(self.permission_for(index), Permission::Skip { .. });
        if end.result.status == TaskStatus::Skipped && !is_still_skipped && self.starts_tasks() {
            self.reopen(index);
        }
        match &end.fault {
            Some(SharedFault::Account) => {
                self.is_halted = true;
                vec![index]
            }
            Some(SharedFault::Repeating {
                signature,
                is_as_before,
            }) => self.extend_streak(index, signature, *is_as_before),
            None => {
                if end.result.is_from_this_run && end.result.status != TaskStatus::Skipped {
                    self.streak = Streak::default();
                }
                Vec::new()
            }
        }
    }

    fn extend_streak(&mut self, index: usize, signature: &str, is_as_before: bool) -> Vec<usize> {
        if self.streak.signature != signature {
            self.streak = Streak {
                signature: signature.to_owned(),
                ..Streak::default()
            };
        }
        self.streak.tasks.push(index);
        // The fault may be these tasks' own after all. If they counted again, they would keep every
        // later run from the rest of the list.
        if !is_as_before {
            self.streak.length += 1;
        }
        let halts = self.streak.length >= REPEATS_TO_HALT;
        self.is_halted |= halts;
        if halts || is_as_before {
            self.known_faults.insert(signature.to_owned());
        }
        if self.known_faults.contains(signature) {
            return mem::take(&mut self.streak.tasks);
        }
        Vec::new()
    }

    pub(super) fn is_halted(&self) -> bool {
        self.is_halted
    }

    /// No more tasks are started after this.
    pub(super) fn stop_starting(&mut self) {
        self.is_interrupted = true;
    }

    /// A task that has not ended counts as pending.
    pub(super) fn counts(&self) -> BTreeMap<TaskStatus, usize> {
        let mut counts = self.ended.clone();
        let pending = self.unended();
        if pending > 0 {
            *counts.entry(TaskStatus::Pending).or_default() += pending;
        }
        counts
    }

    fn unended(&self) -> usize {
        self.entries.len() - self.ended.values().sum::<usize>()
    }

    pub(super) fn outcome(&self) -> RunOutcome {
        let has_ended = self.unended() == 0;
        let has = |status| self.ended.contains_key(&status);
        if !has_ended || (has(TaskStatus::Pending) && self.is_interrupted) {
            RunOutcome::Interrupted
        } else if has(TaskStatus::Pending) && self.is_halted {
            RunOutcome::Halted
        } else if has(TaskStatus::Pending) && self.is_drained {
            RunOutcome::Drained
        } else if has(TaskStatus::Interrupted) {
            RunOutcome::Interrupted
        } else if has(TaskStatus::OverBudget) {
            RunOutcome::OverBudget
        } else if has(TaskStatus::Failed) || has(TaskStatus::Skipped) || has(TaskStatus::Cancelled)
        {
            RunOutcome::Failed
        } else {
            RunOutcome::Completed
        }
    }
}

#[cfg(test)]
mod tests;
