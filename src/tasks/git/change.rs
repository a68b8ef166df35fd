//! The commits that hold a task's work.

use serde::{Deserialize, Serialize};

use super::object_id::ObjectId;

/// What has been committed of a task's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Change {
    pub(crate) git_dir: String,
    /// The run's base, on which the set-up runs.
    pub(crate) base: ObjectId,
    /// The base with the work of the tasks that this one comes after.
    pub(crate) start: ObjectId,
    pub(crate) commit: ObjectId,
    /// Those that differ between the last two.
    pub(crate) files: Vec<String>,
}

impl Change {
    pub(crate) fn starting_at(start: ObjectId, base: &ObjectId) -> Self {
        Self {
            git_dir: String::new(),
            base: base.to_owned(),
            commit: start.clone(),
            start,
            files: Vec::new(),
        }
    }
}
