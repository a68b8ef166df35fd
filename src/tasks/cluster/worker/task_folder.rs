//! The folder with one task's repository, journal and images. Only one attempt at a time has it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tokio::sync::OwnedMutexGuard;

use crate::tasks::host::Programs;
use crate::tasks::workspace::{Pool, remove_all};

pub(super) struct TaskFolder {
    pub(super) path: PathBuf,
    /// They run the Git commands that write in the folder and in the task's worktrees.
    pub(super) programs: Programs,
    pool: Pool,
    _lock: OwnedMutexGuard<()>,
}

impl TaskFolder {
    pub(super) fn new(
        path: PathBuf,
        programs: Programs,
        pool: Pool,
        lock: OwnedMutexGuard<()>,
    ) -> Self {
        Self {
            path,
            programs,
            pool,
            _lock: lock,
        }
    }

    /// The names by which the pool knows the task's threads begin with this.
    pub(super) fn owner_prefix(&self) -> String {
        format!("{}/", self.path.display())
    }

    /// Removes the folder, and any worktree that the task has not given back.
    pub(super) async fn remove(&self) -> Result<()> {
        // What a step that was given up has started could otherwise bring the folder back.
        self.programs.all_ended().await;
        let (pool, owner_prefix) = (self.pool.clone(), self.owner_prefix());
        let path = self.path.clone();
        let remove = move || {
            pool.discard(&owner_prefix);
            remove_all(&path).with_context(|| format!("cannot remove {path:?}"))
        };
        tokio::task::spawn_blocking(remove).await?
    }
}
