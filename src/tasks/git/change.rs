//! The commits that hold a task's work.

use serde::{Deserialize, Serialize};

use super::object_id::ObjectId;

/// What has been committed of a task's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Change {
    pub(crate) git_dir: String,
    /// The run's base, on which the set-up runs.
    pub(crate) base: ObjectId,
    /// The base with the work of the tasks that this one comes after.
    pub(crate) start: ObjectId,
    /// The tip of the task's work.
    pub(crate) commit: ObjectId,
    /// The files that differ between `start` and `commit`.
    pub(crate) files: Vec<String>,
    /// The branches whose work is in `start`. Format 2 does not say.
    pub(crate) after: Option<Vec<String>>,
    /// The task's earlier work has been merged, and is now a part of `start`.
    #[serde(default)]
    pub(crate) is_merged: bool,
}

impl Change {
    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty() && !self.is_merged
    }

    /// Whether the task has been given the work of that branch. In format 2, it had that of all.
    pub(crate) fn has_work_of(&self, branch: &str) -> bool {
        let mut after = self.after.iter();
        after.all(|branches| branches.iter().any(|it| it == branch))
    }
}

/// The folder of a repository's main checkout, or of the repository itself if it has none.
pub(crate) fn folder_of_repository(git_dir: &str) -> &str {
    git_dir.strip_suffix("/.git").unwrap_or(git_dir)
}

/// Where the tasks of a checkout start.
#[derive(Clone)]
pub(crate) struct Base {
    pub(crate) commit: ObjectId,
    /// The full name of the branch whose tip that was, unless it was none's.
    pub(crate) branch: Option<String>,
}

/// The work of an earlier task, from which a later one starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) branch: String,
    pub(crate) commit: ObjectId,
    /// The run's base when that task began.
    pub(crate) base: ObjectId,
}
