//! Decides which task runs next, and what a run has come to. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::fault::SharedFault;
use super::graph::Graph;
use super::result::{TaskResult, TaskStatus};

/// The run halts once this many tasks in a row have failed in the same way.
const REPEATS_TO_HALT: usize = 3;

/// What a run has come to. The task that is furthest from completed decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RunOutcome {
    /// Every task has completed.
    Completed,
    /// A task has failed, or was skipped.
    Failed,
    /// A budget has kept a task from its end.
    OverBudget,
    /// Tasks were left unstarted, because they would all have met the same fault.
    Halted,
    /// The run was stopped, or has not ended yet.
    Interrupted,
}

/// Every task is started in the end, since an earlier run may have its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Permission {
    Run,
    /// If it has more to do, it stays pending.
    LookUp,
    /// If it has more to do, it is skipped, because the task at that position has failed or was skipped.
    Skip {
        because_of: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    pub(super) index: usize,
    pub(super) permission: Permission,
}

#[derive(Debug)]
pub(super) struct TaskEnd {
    /// It is pending if the task had more to do, and no permission.
    pub(super) result: TaskResult,
    pub(super) fault: Option<SharedFault>,
}

impl TaskEnd {
    pub(super) fn pending(name: &str) -> Self {
        Self {
            result: TaskResult::pending(name),
            fault: None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Scheduler {
    graph: Graph,
    /// For each task, how many of those that it comes after have yet to end.
    awaited: Vec<usize>,
    /// For each task, what those that have ended allow it.
    permissions: Vec<Permission>,
    /// They start in the list's order.
    ready: BTreeSet<usize>,
    jobs: usize,
    started: usize,
    running: usize,
    is_interrupted: bool,
    is_halted: bool,
    ended: BTreeMap<TaskStatus, usize>,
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
    pub(super) fn new(graph: Graph, jobs: usize) -> Self {
        let awaited: Vec<usize> = graph.dependencies.iter().map(Vec::len).collect();
        Self {
            graph,
            ready: (0..awaited.len())
                .filter(|&index| awaited[index] == 0)
                .collect(),
            permissions: vec![Permission::Run; awaited.len()],
            awaited,
            jobs,
            started: 0,
            running: 0,
            is_interrupted: false,
            is_halted: false,
            ended: BTreeMap::new(),
            streak: Streak::default(),
            known_faults: BTreeSet::new(),
        }
    }

    /// A task to start now, if there is one and room for it.
    pub(super) fn next_task(&mut self) -> Option<Start> {
        if self.is_interrupted || self.running == self.jobs {
            return None;
        }
        let index = self.ready.pop_first()?;
        let permission = if self.is_halted {
            Permission::LookUp
        } else {
            self.permissions[index]
        };
        self.started += 1;
        self.running += 1;
        Some(Start { index, permission })
    }

    pub(super) fn dependencies_of(&self, index: usize) -> &[usize] {
        &self.graph.dependencies[index]
    }

    /// Returns the tasks whose failure is now known not to be their own, so that the next run is to
    /// take them up unasked.
    pub(super) fn task_ended(&mut self, index: usize, end: &TaskEnd) -> Vec<usize> {
        self.running -= 1;
        *self.ended.entry(end.result.status).or_default() += 1;
        self.release_dependents(index, end.result.status);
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

    fn release_dependents(&mut self, index: usize, status: TaskStatus) {
        for &later in &self.graph.dependents[index] {
            match (status, self.permissions[later]) {
                (TaskStatus::Completed, _) | (_, Permission::Skip { .. }) => {}
                (TaskStatus::Failed | TaskStatus::Skipped, _) => {
                    self.permissions[later] = Permission::Skip { because_of: index }
                }
                _ => self.permissions[later] = Permission::LookUp,
            }
            self.awaited[later] -= 1;
            if self.awaited[later] == 0 {
                self.ready.insert(later);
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
        let pending = self.awaited.len() - self.started + self.running;
        if pending > 0 {
            *counts.entry(TaskStatus::Pending).or_default() += pending;
        }
        counts
    }

    pub(super) fn outcome(&self) -> RunOutcome {
        let has_ended = self.started == self.awaited.len() && self.running == 0;
        let has = |status| self.ended.contains_key(&status);
        if !has_ended || (has(TaskStatus::Pending) && self.is_interrupted) {
            RunOutcome::Interrupted
        } else if has(TaskStatus::Pending) && self.is_halted {
            RunOutcome::Halted
        } else if has(TaskStatus::Interrupted) {
            RunOutcome::Interrupted
        } else if has(TaskStatus::OverBudget) {
            RunOutcome::OverBudget
        } else if has(TaskStatus::Failed) || has(TaskStatus::Skipped) {
            RunOutcome::Failed
        } else {
            RunOutcome::Completed
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn independent(task_count: usize, jobs: usize) -> Scheduler {
        Scheduler::new(Graph::new(vec![Vec::new(); task_count]), jobs)
    }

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
        let mut scheduler = independent(tasks.len(), 1);
        let mut left = Vec::new();
        for (index, task) in tasks.char_indices() {
            if scheduler.next_task().unwrap().permission != Permission::Run {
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
        let mut scheduler = independent(5, 2);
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
    fn a_task_starts_once_after_its_dependencies_and_runs_only_if_they_all_completed() {
        use TaskStatus::{Completed, Failed, OverBudget, Pending, Skipped};

        let mut rng = fastrand::Rng::with_seed(14);
        for _ in 0..200 {
            // A task depends only on those after it in the list, so there is no cycle.
            let later_tasks = |index: usize| (index + 1..12).filter(|_| rng.u8(..5) == 0).collect();
            let dependencies: Vec<Vec<usize>> = (0..12).map(later_tasks).collect();
            let mut scheduler = Scheduler::new(Graph::new(dependencies.clone()), 3);
            let mut statuses = [None; 12];
            let mut running = Vec::new();
            loop {
                while let Some(start) = scheduler.next_task() {
                    let earlier: Vec<_> = dependencies[start.index]
                        .iter()
                        .map(|&index| statuses[index].unwrap())
                        .collect();
                    let has_failed = earlier.contains(&Failed) || earlier.contains(&Skipped);
                    assert_eq!(
                        matches!(start.permission, Permission::Skip { .. }),
                        has_failed
                    );
                    assert_eq!(
                        start.permission == Permission::Run,
                        earlier.iter().all(|&status| status == Completed)
                    );
                    running.push(start);
                }
                assert!(running.len() <= 3);
                if running.is_empty() {
                    break;
                }
                let start = running.swap_remove(rng.usize(..running.len()));
                let status = match start.permission {
                    Permission::Run => {
                        [Completed, Completed, Completed, Failed, OverBudget][rng.usize(..5)]
                    }
                    Permission::LookUp => Pending,
                    Permission::Skip { .. } => Skipped,
                };
                assert_eq!(statuses[start.index].replace(status), None);
                scheduler.task_ended(start.index, &ended(status));
            }
            assert!(!statuses.contains(&None));
            assert_ne!(scheduler.outcome(), RunOutcome::Interrupted);
        }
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
            let mut scheduler = independent(2, 2);
            start_all(&mut scheduler);
            for status in statuses {
                scheduler.task_ended(0, &ended(status));
            }
            assert_eq!(scheduler.outcome(), expected);
        }
    }
}
