//! What a landing asks of a task whose work does not fit on its tip.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::tasks::git::ObjectId;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct RepairOrder {
    /// The task's own work is between these two.
    pub(crate) task_start: ObjectId,
    pub(crate) task_commit: ObjectId,
    /// The tree on which that work is to land.
    pub(crate) tip_tree: ObjectId,
    /// The commit that the agent is given. It has the work on top of that tree.
    pub(crate) merged: ObjectId,
    /// The files that conflict in it.
    pub(crate) conflicts: Vec<String>,
    /// The landing's check, with secrets blanked.
    pub(crate) check: String,
    pub(crate) check_folder: PathBuf,
    pub(crate) prompt: String,
    pub(crate) max_rounds: u32,
}
