//! Decides which task runs next, and what a run has come to. It does no I/O.

use std::collections::BTreeMap;

use super::result::Status;

/// How many tasks have each status. One that no task has is left out.
pub type StatusCounts = BTreeMap<Status, usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOutcome {
    Completed,
    Failed,
    OverBudget,
    Interrupted,
}

#[derive(Debug)]
pub(super) struct Scheduler {
    task_count: usize,
    jobs: usize,
    started: usize,
    running: usize,
    is_interrupted: bool,
    ended: StatusCounts,
}

impl Scheduler {
    pub(super) fn new(task_count: usize, jobs: usize) -> Self {
        Self {
            task_count,
            jobs,
            started: 0,
            running: 0,
            is_interrupted: false,
            ended: StatusCounts::new(),
        }
    }

    /// The index of a task to start now, if there is one and room for it.
    pub(super) fn next_task(&mut self) -> Option<usize> {
        if self.is_interrupted || self.running == self.jobs || self.started == self.task_count {
            return None;
        }
        let index = self.started;
        self.started += 1;
        self.running += 1;
        Some(index)
    }

    pub(super) fn task_ended(&mut self, status: Status) {
        self.running -= 1;
        *self.ended.entry(status).or_default() += 1;
    }

    /// No more tasks are started after this.
    pub(super) fn interrupt(&mut self) {
        self.is_interrupted = true;
    }

    /// A task that has not ended counts as pending.
    pub(super) fn counts(&self) -> StatusCounts {
        let mut counts = self.ended.clone();
        let pending = self.task_count - self.started + self.running;
        if pending > 0 {
            *counts.entry(Status::Pending).or_default() += pending;
        }
        counts
    }

    /// The task that is furthest from completed decides.
    pub(super) fn outcome(&self) -> RunOutcome {
        match self.counts().keys().max() {
            None | Some(Status::Completed) => RunOutcome::Completed,
            Some(Status::Failed) => RunOutcome::Failed,
            Some(Status::OverBudget) => RunOutcome::OverBudget,
            Some(Status::Interrupted | Status::Running | Status::Pending) => {
                RunOutcome::Interrupted
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start_all(scheduler: &mut Scheduler) -> Vec<usize> {
        std::iter::from_fn(|| scheduler.next_task()).collect()
    }

    #[test]
    fn tasks_start_in_order_as_others_end_until_an_interrupt() {
        let mut scheduler = Scheduler::new(5, 2);
        assert_eq!(start_all(&mut scheduler), [0, 1]);
        scheduler.task_ended(Status::Completed);
        assert_eq!(start_all(&mut scheduler), [2]);
        scheduler.interrupt();
        scheduler.task_ended(Status::Interrupted);
        assert_eq!(start_all(&mut scheduler), [0; 0]);

        let counts = [
            (Status::Completed, 1),
            (Status::Interrupted, 1),
            (Status::Pending, 3),
        ];
        assert_eq!(scheduler.counts(), counts.into());
    }

    #[test]
    fn the_task_furthest_from_completed_decides_the_outcome() {
        let table = [
            (
                [Status::Completed, Status::Completed],
                RunOutcome::Completed,
            ),
            ([Status::Failed, Status::Completed], RunOutcome::Failed),
            ([Status::Failed, Status::OverBudget], RunOutcome::OverBudget),
            (
                [Status::Interrupted, Status::OverBudget],
                RunOutcome::Interrupted,
            ),
        ];
        for (statuses, expected) in table {
            let mut scheduler = Scheduler::new(2, 2);
            start_all(&mut scheduler);
            for status in statuses {
                scheduler.task_ended(status);
            }
            assert_eq!(scheduler.outcome(), expected);
        }
    }
}
