//! Decides which task runs next, and what a run has come to. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::fault::SharedFault;
use super::result::TaskStatus;
use super::task::TaskEnd;

/// The run halts once this many tasks in a row have failed in the same way.
const REPEATS_TO_HALT: usize = 3;

/// How many tasks have each status. One that no task has is left out.
pub type StatusCounts = BTreeMap<TaskStatus, usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOutcome {
    Completed,
    Failed,
    OverBudget,
    /// Tasks were left unstarted, because they would all have met the same fault.
    Halted,
    Interrupted,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    pub(super) index: usize,
    /// After a halt, a task is only looked up, in case an earlier run has its result.
    pub(super) may_run: bool,
}

#[derive(Debug)]
pub(super) struct Scheduler {
    task_count: usize,
    jobs: usize,
    started: usize,
    running: usize,
    is_interrupted: bool,
    is_halted: bool,
    ended: StatusCounts,
    streak: Streak,
    /// The signatures of the faults that have halted this run or an earlier one.
    known_faults: BTreeSet<String>,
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
    pub(super) fn new(task_count: usize, jobs: usize) -> Self {
        Self {
            task_count,
            jobs,
            started: 0,
            running: 0,
            is_interrupted: false,
            is_halted: false,
            ended: StatusCounts::new(),
            streak: Streak::default(),
            known_faults: BTreeSet::new(),
        }
    }

    /// A task to start now, if there is one and room for it.
    pub(super) fn next_task(&mut self) -> Option<Start> {
        if self.is_interrupted || self.running == self.jobs || self.started == self.task_count {
            return None;
        }
        let start = Start {
            index: self.started,
            may_run: !self.is_halted,
        };
        self.started += 1;
        self.running += 1;
        Some(start)
    }

    /// Returns the tasks whose failure is now known not to be their own, so that the next run is to
    /// take them up unasked.
    pub(super) fn task_ended(&mut self, index: usize, end: &TaskEnd) -> Vec<usize> {
        self.running -= 1;
        *self.ended.entry(end.result.status).or_default() += 1;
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
                if end.result.is_from_this_run {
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
    pub(super) fn counts(&self) -> StatusCounts {
        let mut counts = self.ended.clone();
        let pending = self.task_count - self.started + self.running;
        if pending > 0 {
            *counts.entry(TaskStatus::Pending).or_default() += pending;
        }
        counts
    }

    /// The task that is furthest from completed decides.
    pub(super) fn outcome(&self) -> RunOutcome {
        match self.counts().keys().max() {
            None | Some(TaskStatus::Completed) => RunOutcome::Completed,
            Some(TaskStatus::Failed) => RunOutcome::Failed,
            Some(TaskStatus::OverBudget) => RunOutcome::OverBudget,
            Some(TaskStatus::Pending) if self.is_halted && !self.is_interrupted => {
                RunOutcome::Halted
            }
            Some(TaskStatus::Interrupted | TaskStatus::Running | TaskStatus::Pending) => {
                RunOutcome::Interrupted
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::TaskResult;

    fn start_all(scheduler: &mut Scheduler) -> Vec<usize> {
        let starts = std::iter::from_fn(|| scheduler.next_task());
        starts.map(|start| start.index).collect()
    }

    fn ended(status: TaskStatus) -> TaskEnd {
        let result = TaskResult {
            status,
            is_from_this_run: true,
            ..TaskResult::default()
        };
        TaskEnd {
            result,
            fault: None,
        }
    }

    /// Runs tasks one at a time. `.` completes, `$` meets a fault of the account, and a letter is a
    /// fault that may repeat, as before if it is a capital. Returns how many tasks were run, and
    /// those that are left for the next run.
    fn play(tasks: &str) -> (usize, Vec<usize>) {
        let mut scheduler = Scheduler::new(tasks.len(), 1);
        let mut left = Vec::new();
        for (index, task) in tasks.char_indices() {
            if !scheduler.next_task().unwrap().may_run {
                return (index, left);
            }
            let fault = match task {
                '.' => None,
                '$' => Some(SharedFault::Account),
                letter => Some(SharedFault::Repeating {
                    signature: letter.to_ascii_lowercase().into(),
                    is_as_before: letter.is_uppercase(),
                }),
            };
            let end = TaskEnd {
                fault,
                ..ended(TaskStatus::Failed)
            };
            left.extend(scheduler.task_ended(index, &end));
        }
        (tasks.len(), left)
    }

    #[test]
    fn a_fault_of_the_account_or_three_alike_in_a_row_halt_the_run() {
        let table = [
            (".$..", 2, vec![1]),
            (".aaa.", 4, vec![1, 2, 3]),
            ("aa.aabba", 8, vec![]),
            ("AAA..", 5, vec![0, 1, 2]),
            ("AAAa.", 5, vec![0, 1, 2, 3]),
            ("Aaaa.", 4, vec![0, 1, 2, 3]),
        ];
        for (tasks, run, left) in table {
            assert_eq!(play(tasks), (run, left), "{tasks}");
        }
    }

    #[test]
    fn tasks_start_in_order_as_others_end_until_an_interrupt() {
        let mut scheduler = Scheduler::new(5, 2);
        assert_eq!(start_all(&mut scheduler), [0, 1]);
        scheduler.task_ended(0, &ended(TaskStatus::Completed));
        assert_eq!(start_all(&mut scheduler), [2]);
        scheduler.stop_starting();
        scheduler.task_ended(1, &ended(TaskStatus::Interrupted));
        assert_eq!(start_all(&mut scheduler), [0; 0]);

        let counts = [
            (TaskStatus::Completed, 1),
            (TaskStatus::Interrupted, 1),
            (TaskStatus::Pending, 3),
        ];
        assert_eq!(scheduler.counts(), counts.into());
    }

    #[test]
    fn the_task_furthest_from_completed_decides_the_outcome() {
        let table = [
            (
                [TaskStatus::Completed, TaskStatus::Completed],
                RunOutcome::Completed,
            ),
            (
                [TaskStatus::Failed, TaskStatus::Completed],
                RunOutcome::Failed,
            ),
            (
                [TaskStatus::Failed, TaskStatus::OverBudget],
                RunOutcome::OverBudget,
            ),
            (
                [TaskStatus::Interrupted, TaskStatus::OverBudget],
                RunOutcome::Interrupted,
            ),
        ];
        for (statuses, expected) in table {
            let mut scheduler = Scheduler::new(2, 2);
            start_all(&mut scheduler);
            for status in statuses {
                scheduler.task_ended(0, &ended(status));
            }
            assert_eq!(scheduler.outcome(), expected);
        }
    }
}
