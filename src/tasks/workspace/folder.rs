//! Where a run keeps its worktrees, and how they are removed. It blocks.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::litter::remove_all;

/// A worktree is whole from when this is written, after its set-up, until its removal begins.
const LITTER_FILE: &str = "codex-supervisor-litter.json";

#[derive(Clone)]
pub(crate) struct WorktreeFolder {
    path: PathBuf,
    /// The names of this run's worktrees begin with it, and no others do.
    prefix: String,
}

/// The two folders of one worktree.
#[derive(Clone)]
pub(super) struct Folders {
    /// The agent's files.
    pub(super) files: PathBuf,
    /// Git's record of it, inside the repository, where a sandboxed agent cannot write.
    pub(super) git_dir: PathBuf,
}

impl WorktreeFolder {
    pub(crate) fn create(path: &Path, run_id: &str) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // In a folder that is open to all, another user may have made it first.
        if fs::metadata(path)?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        // It may be inside a checkout.
        fs::write(path.join(".gitignore"), "*\n")?;
        Ok(Self {
            path: path.canonicalize()?,
            prefix: format!("codex-{run_id}-"),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether an earlier run has left a worktree in that folder.
    pub(crate) fn has_worktrees(path: &Path) -> bool {
        let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() != ".gitignore")
    }

    pub(super) fn folders_for(&self, thread_name: &str, git_dir: &Path) -> Folders {
        self.folders_named(&self.name_for(thread_name), git_dir)
    }

    fn name_for(&self, thread_name: &str) -> String {
        format!("{}{:.16x}", self.prefix, Sha256::digest(thread_name))
    }

    /// The run's worktrees that are none of these threads'.
    pub(crate) fn others_than(&self, thread_names: impl Iterator<Item = String>) -> Vec<PathBuf> {
        let mut names = BTreeSet::from_iter(self.own_names_in(&self.path));
        for thread_name in thread_names {
            names.remove(&self.name_for(&thread_name));
        }
        names.iter().map(|name| self.path.join(name)).collect()
    }

    fn own_names_in(&self, folder: &Path) -> impl Iterator<Item = String> + use<'_> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.starts_with(&self.prefix))
    }

    fn folders_named(&self, name: &str, git_dir: &Path) -> Folders {
        Folders {
            files: self.path.join(name),
            git_dir: git_dir.join("worktrees").join(name),
        }
    }

    fn list(&self, git_dir: &Path) -> Vec<Folders> {
        self.own_names_in(&git_dir.join("worktrees"))
            .map(|name| self.folders_named(&name, git_dir))
            .collect()
    }

    /// Removes the worktrees that a killed run left half made or half removed, and the others' locks.
    /// It also mends those that have moved with the state folder, or whose repository has moved.
    /// What cannot be removed is reported by the task that meets it.
    pub(crate) fn recover(&self, git_dir: &Path) {
        for folders in self.list(git_dir) {
            if folders.is_whole() {
                let _ = fs::remove_file(folders.git_dir.join("index.lock"));
                let _ = fs::remove_file(folders.git_dir.join("HEAD.lock"));
                let _ = folders.link_again();
            } else {
                let _ = folders.remove_files();
                let _ = folders.remove_git_dir();
            }
        }
    }

    /// Removes the run's worktrees, with whatever has not been committed.
    pub(crate) fn discard(&self, git_dir: &Path) {
        for folders in self.list(git_dir) {
            let _ = folders.remove_files();
            let _ = folders.remove_git_dir();
        }
    }

    /// Removes the folder itself, unless a worktree has been kept in it.
    pub(crate) fn remove_if_empty(&self) {
        if fs::read_dir(&self.path).is_ok_and(|entries| entries.count() <= 1) {
            let _ = fs::remove_file(self.path.join(".gitignore"));
            let _ = fs::remove_dir(&self.path);
        }
    }
}

impl Folders {
    pub(super) fn litter_file(&self) -> PathBuf {
        self.git_dir.join(LITTER_FILE)
    }

    pub(super) fn is_whole(&self) -> bool {
        // An agent that may write to the parent folder could have put a link in its place.
        self.litter_file().exists()
            && self
                .files
                .symlink_metadata()
                .is_ok_and(|files| files.is_dir())
    }

    /// Has the two folders name each other as they are now. Git would prune a worktree that it cannot
    /// find, and an agent's Git would find no repository.
    fn link_again(&self) -> io::Result<()> {
        let link = self.files.join(".git");
        fs::write(
            self.git_dir.join("gitdir"),
            [link.as_os_str().as_bytes(), b"\n"].concat(),
        )?;
        if !link.symlink_metadata()?.is_file() {
            return Ok(());
        }
        // The file is replaced, because an agent may have made it a hard link to another.
        fs::remove_file(&link)?;
        fs::write(
            link,
            [b"gitdir: ", self.git_dir.as_os_str().as_bytes(), b"\n"].concat(),
        )
    }

    pub(super) fn remove_files(&self) -> io::Result<()> {
        remove_all(&self.litter_file())?;
        remove_all(&self.files)
    }

    /// This comes last, so that a worktree can be found as long as any of it is left.
    pub(super) fn remove_git_dir(&self) -> io::Result<()> {
        remove_all(&self.git_dir)
    }
}
