use std::ops::Range;

use super::*;
use crate::tasks::store::TaskResult;

fn independent(task_count: usize, jobs: usize) -> Scheduler {
    scheduler_of(vec![Vec::new(); task_count], jobs)
}

fn scheduler_of(dependencies: Vec<Vec<usize>>, jobs: usize) -> Scheduler {
    let mut scheduler = Scheduler::new(jobs);
    let priorities = vec![0; dependencies.len()];
    scheduler.add_tasks(Graph::new(dependencies), priorities);
    scheduler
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
        ..TaskEnd::pending("")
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

/// Picks each of the tasks with a chance of one in `odds`.
fn pick_one_in(odds: u8, tasks: Range<usize>, rng: &mut fastrand::Rng) -> Vec<usize> {
    let mut picked = Vec::new();
    for task in tasks {
        if rng.u8(..odds) == 0 {
            picked.push(task);
        }
    }
    picked
}

#[test]
fn a_task_starts_once_after_its_dependencies_and_runs_only_if_they_all_completed() {
    use TaskStatus::{Completed, Failed, OverBudget, Pending, Skipped};

    let mut rng = fastrand::Rng::with_seed(14);
    for _ in 0..200 {
        // A task depends only on those after it in the list, so there is no cycle.
        let later_tasks = |index: usize| pick_one_in(5, index + 1..12, &mut rng);
        let dependencies: Vec<Vec<usize>> = (0..12).map(later_tasks).collect();
        let mut scheduler = scheduler_of(dependencies.clone(), 3);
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
        for (index, status) in statuses.into_iter().enumerate() {
            scheduler.task_ended(index, &ended(status));
        }
        assert_eq!(scheduler.outcome(), expected);
    }
}

#[test]
fn a_higher_priority_starts_first_also_if_it_was_added_later() {
    let mut scheduler = independent(2, 1);
    assert_eq!(start_all(&mut scheduler), [0]);
    scheduler.add_tasks(Graph::new(vec![Vec::new(); 5]), [-1, 3, 3]);
    scheduler.set_jobs(5);
    assert_eq!(start_all(&mut scheduler), [3, 4, 1, 2]);
}

#[test]
fn whatever_is_cancelled_and_reopened_no_task_runs_early_or_stays_skipped_for_nothing() {
    use TaskStatus::{Cancelled, Completed, Failed, Skipped};

    let mut rng = fastrand::Rng::with_seed(15);
    for _ in 0..300 {
        let earlier_tasks = |index: usize| pick_one_in(4, 0..index, &mut rng);
        let dependencies: Vec<Vec<usize>> = (0..8).map(earlier_tasks).collect();
        let has_completed = |scheduler: &Scheduler, index: usize| {
            dependencies[index]
                .iter()
                .all(|&earlier| scheduler.status_of(earlier) == Some(Completed))
        };
        let mut scheduler = scheduler_of(dependencies.clone(), 2);
        let mut running: Vec<Start> = Vec::new();
        for step in 0.. {
            let index = rng.usize(..8);
            if step < 20 && running.iter().all(|start| start.index != index) {
                match rng.u8(..4) {
                    0 => scheduler.cancel(index),
                    1 => drop(scheduler.reopen(index)),
                    _ => {}
                }
            }
            while let Some(start) = scheduler.next_task() {
                assert!(
                    start.permission != Permission::Run || has_completed(&scheduler, start.index)
                );
                running.push(start);
            }
            if running.is_empty() {
                break;
            }
            let start = running.swap_remove(rng.usize(..running.len()));
            let status = match start.permission {
                Permission::Run => [Completed, Completed, Failed][rng.usize(..3)],
                Permission::LookUp => Cancelled,
                Permission::Skip { .. } => Skipped,
            };
            scheduler.task_ended(start.index, &ended(status));
        }
        assert_eq!(scheduler.unended(), 0);
        for index in 0..8 {
            assert!(
                scheduler.status_of(index) != Some(Skipped) || !has_completed(&scheduler, index)
            );
        }
    }
}
