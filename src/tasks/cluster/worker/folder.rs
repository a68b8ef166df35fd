//! The folder with a worker's clone and its tasks. Only one worker at a time has it.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use crate::tasks::workspace::{LASTING_TEMP_FOLDER, UnfitFolders, remove_all, users_state_folder};

pub(super) struct WorkerFolder {
    path: PathBuf,
    /// It has a folder for each task that is at work.
    tasks: PathBuf,
    _lock: File,
}

impl WorkerFolder {
    /// Without a path, it is the first of the user's own for that remote that no other worker has.
    pub(super) fn take(path: Option<&Path>, remote: &str, unfit: &UnfitFolders) -> Result<Self> {
        if let Some(path) = path {
            return match Self::try_take(path, unfit)? {
                Some(folder) => Ok(folder),
                None => bail!("another worker has the folder {path:?}"),
            };
        }
        let parent = users_state_folder().context("a worker needs WorkerOptions::state")?;
        let mut number = 1;
        loop {
            let name = format!(
                "codex-supervisor/worker-{:.8x}-{number}",
                Sha256::digest(remote)
            );
            if let Some(folder) = Self::try_take(&parent.join(name), unfit)? {
                return Ok(folder);
            }
            number += 1;
        }
    }

    fn try_take(path: &Path, unfit: &UnfitFolders) -> Result<Option<Self>> {
        let take = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            let lock = File::create(path.join("worker.lock"))?;
            match lock.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
            let path = path.canonicalize()?;
            let folder = Self {
                tasks: place_for_tasks(&path, unfit)?,
                path,
                _lock: lock,
            };
            // What a killed worker has left has gone on elsewhere.
            remove_all(folder.tasks())?;
            DirBuilder::new().mode(0o700).create(folder.tasks())?;
            Ok(Some(folder))
        };
        take().with_context(|| format!("cannot use the folder {path:?}"))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn tasks(&self) -> &Path {
        &self.tasks
    }

    pub(super) fn clone_for(&self, object_format: &str) -> PathBuf {
        self.path.join(format!("clone-{object_format}.git"))
    }
}

impl Drop for WorkerFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.tasks);
    }
}

/// Its name follows from the worker's folder, so that the next worker there finds what is left in it.
fn place_for_tasks(folder: &Path, unfit: &UnfitFolders) -> io::Result<PathBuf> {
    let hash = Sha256::digest(folder.as_os_str().as_encoded_bytes());
    let places = [
        folder.join("worker-tasks"),
        Path::new(LASTING_TEMP_FOLDER).join(format!("codex-worker-tasks-{hash:.16x}")),
    ];
    let place = places.into_iter().find(|it| unfit.around(it).is_none());
    place
        .ok_or_else(|| io::Error::other("agents may write there, and so in each other's worktrees"))
}
