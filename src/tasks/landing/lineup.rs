//! What a run hands to the landing of one repository.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use futures_util::future::BoxFuture;

use crate::tasks::error::Result;
use crate::tasks::options::Landing;
use crate::tasks::spec::Graph;
use crate::tasks::store::TaskResult;
use crate::tasks::work::{Job, TaskEnd};
use crate::tasks::workspace::Site;

pub(crate) struct Lineup {
    pub(crate) options: Landing,
    /// Its task has the landing's check and set-up, and its stop ends the landing.
    pub(crate) trial: Job,
    /// Where that check runs.
    pub(crate) site: Site,
    /// The name of the commit to start from.
    pub(crate) onto: String,
    /// They are in the order in which they land.
    pub(crate) members: Vec<Member>,
}

impl Lineup {
    pub(super) fn check(&self) -> &str {
        self.trial.task.keys.check.as_deref().unwrap_or_default()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.trial.stop.scripts.is_cancelled()
    }
}

/// A task that has a branch in the repository.
pub(crate) struct Member {
    /// It runs the task's latest repair.
    pub(crate) job: Job,
    pub(crate) is_completed: bool,
    /// The positions of the members that it comes after.
    pub(crate) after: Vec<usize>,
}

/// What the run does for a landing.
pub(crate) struct Services {
    /// It runs the job where the run's tasks run.
    pub(crate) repair: Box<dyn Fn(Job) -> BoxFuture<'static, Result<TaskEnd>> + Send + Sync>,
    /// It is given each result once its landing is decided and stored.
    pub(crate) tell: Box<dyn Fn(TaskResult) + Send + Sync>,
}

/// The positions of all tasks in the list's order, but that each follows those that it comes after.
pub(crate) fn in_landing_order(graph: &Graph) -> Vec<usize> {
    let mut awaited: Vec<_> = graph.dependencies.iter().map(Vec::len).collect();
    let first = (0..awaited.len()).filter(|&index| awaited[index] == 0);
    let mut ready: BinaryHeap<_> = first.map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for &later in &graph.dependents[index] {
            awaited[later] -= 1;
            ready.extend((awaited[later] == 0).then_some(Reverse(later)));
        }
    }
    order
}
