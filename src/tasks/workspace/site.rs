use std::path::PathBuf;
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

impl Site {
    pub(super) fn owner_for(&self, thread: &str) -> String {
        format!("{}{thread}", self.owner_prefix)
    }
}
