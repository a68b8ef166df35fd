use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::pool::Pool;
use super::project_files::ProjectFiles;
use crate::tasks::git::Repository;

/// Where one task's worktrees come from, and where they go.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) repository: Repository,
    pub(crate) pool: Pool,
    /// The task's working directory, from the repository's root.
    pub(crate) subfolder: PathBuf,
    /// A worker has no checkout of the user's to take them from.
    pub(crate) project_files: Option<Arc<ProjectFiles>>,
    /// Only tasks with the same one take turns at a worktree: those of one checkout, or on a worker
    /// those of one run.
    pub(crate) origin: String,
    /// It sets the names of the task's threads apart from those of other runs in the pool.
    pub(crate) owner_prefix: String,
    /// The repository is this task's alone, and goes with it.
    pub(crate) has_own_repository: bool,
}

/// The name of each owner of a worktree that is a landing's begins with it.
pub(super) const LANDING_OWNERS: &str = "\u{1}landing/";

/// As [`LANDING_OWNERS`], for the worktrees in which conditions run.
pub(super) const CONDITION_OWNERS: &str = "\u{1}condition/";

impl Site {
    /// The same site for a task's condition. The task must not take a worktree that this has left for its own.
    pub(crate) fn for_condition(&self) -> Self {
        Self {
            owner_prefix: format!("{}{CONDITION_OWNERS}", self.owner_prefix),
            ..self.clone()
        }
    }

    /// The same site for one part of a landing, whose worktrees are then found by no task and no other part.
    pub(crate) fn for_landing(&self, part: &str) -> Self {
        Self {
            owner_prefix: format!("{}{LANDING_OWNERS}{part}/", self.owner_prefix),
            ..self.clone()
        }
    }

    /// The root of the user's checkout. A worker has none.
    pub(crate) fn checkout(&self) -> Option<&Path> {
        Some(&self.project_files.as_ref()?.checkout)
    }

    pub(super) fn owner_for(&self, thread: &str) -> String {
        format!("{}{thread}", self.owner_prefix)
    }
}
