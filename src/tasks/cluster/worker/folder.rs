//! The folder with a worker's clone and its tasks. Only one worker at a time has it.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use crate::tasks::git::remove_all;
use crate::tasks::worktrees::users_state_folder;

pub(super) struct WorkerFolder {
    path: PathBuf,
    _lock: File,
}

impl WorkerFolder {
    /// Without a path, it is the first of the user's own for that remote that no other worker has.
    pub(super) fn take(path: Option<&Path>, remote: &str) -> Result<Self> {
        if let Some(path) = path {
            return match Self::try_take(path)? {
                Some(folder) => Ok(folder),
                None => bail!("another worker has the folder {path:?}"),
            };
        }
        let parent = users_state_folder().context("a worker needs --state")?;
        let mut number = 1;
        loop {
            let name = format!(
                "codex-supervisor/worker-{:.8x}-{number}",
                Sha256::digest(remote)
            );
            if let Some(folder) = Self::try_take(&parent.join(name))? {
                return Ok(folder);
            }
            number += 1;
        }
    }

    fn try_take(path: &Path) -> Result<Option<Self>> {
        let take = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            let lock = File::create(path.join("worker.lock"))?;
            match lock.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
            let folder = Self {
                path: path.canonicalize()?,
                _lock: lock,
            };
            // What a killed worker has left has gone on elsewhere.
            remove_all(&folder.tasks())?;
            DirBuilder::new().mode(0o700).create(folder.tasks())?;
            Ok(Some(folder))
        };
        take().with_context(|| format!("cannot use the folder {path:?}"))
    }

    /// It has a folder for each task that is at work.
    pub(super) fn tasks(&self) -> PathBuf {
        self.path.join("worker-tasks")
    }

    pub(super) fn clone_for(&self, object_format: &str) -> PathBuf {
        self.path.join(format!("clone-{object_format}.git"))
    }
}
