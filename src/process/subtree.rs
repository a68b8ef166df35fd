//! A part of a process tree that can be ended while the rest runs on.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::mark::{Mark, Marks};
use super::sweeper::Sweeper;

/// The processes that a tree's root starts with [`variable`](Self::variable) set, and their
/// descendants. One that has dropped both the variable and its relatives ends only with the tree.
pub(crate) struct Subtree {
    mark: Mark,
    marks: Arc<Marks>,
    sweeper: Arc<Sweeper>,
}

impl Subtree {
    pub(super) fn new(marks: Arc<Marks>, sweeper: Arc<Sweeper>) -> Self {
        Self {
            mark: marks.next(false),
            marks,
            sweeper,
        }
    }

    /// The name and the value.
    pub(crate) fn variable(&self) -> (&str, String) {
        (&self.marks.subtree_variable, self.mark.to_string())
    }

    /// Returns once the processes are gone. The subtree can be used again.
    pub(crate) async fn kill(&self) {
        let (cleanup_guard, cleaned_up) = oneshot::channel();
        self.sweeper.sweep_subtree(self.mark, cleanup_guard);
        let _ = cleaned_up.await;
    }
}
