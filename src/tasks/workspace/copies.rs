//! Keeps the copies of the user's project files out of a worktree's commits and its checks. It blocks.
//!
//! Each copy has its original in the worktree's store, where a sandboxed agent cannot write.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::files::{copy_exactly, is_reached_without_links, remove_all};
use super::project_files::{files_in, have_same_content};
use super::slot::Slot;
use crate::tasks::git::{fields, path_of, with_nuls};

pub(super) struct Copies {
    worktree: PathBuf,
    originals: PathBuf,
    list_of_removed: PathBuf,
    sign_of_copying: PathBuf,
    /// The commit has these files, and the user's checkout does not.
    removed: BTreeSet<PathBuf>,
}

impl Copies {
    pub(super) fn of(slot: &Slot) -> io::Result<Self> {
        let list_of_removed = slot.store.join("removed-project-files");
        let removed = match fs::read(&list_of_removed) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            list => list?,
        };
        Ok(Self {
            worktree: slot.files.clone(),
            originals: slot.store.join("project-files"),
            list_of_removed,
            sign_of_copying: slot.store.join("copying"),
            removed: fields(&removed).map(path_of).collect(),
        })
    }

    pub(super) fn has_removed(&self, path: &Path) -> bool {
        self.removed.contains(path)
    }

    pub(super) fn original_of(&self, path: &Path) -> PathBuf {
        self.originals.join(path)
    }

    /// Says that the host is about to copy. Until [`note`](Self::note), its copies look like an agent's files.
    pub(super) fn begin(&self) -> io::Result<()> {
        fs::write(&self.sign_of_copying, "")
    }

    pub(super) fn were_cut_off(&self) -> bool {
        self.sign_of_copying.exists()
    }

    /// Notes what the host has done at these paths, so that it is not taken for work.
    pub(super) fn note(&mut self, paths: &BTreeSet<PathBuf>) -> io::Result<()> {
        for path in paths {
            let copy = self.worktree.join(path);
            if copy.symlink_metadata().is_ok_and(|it| it.is_file()) {
                copy_exactly(&copy, &self.original_of(path))?;
            } else {
                self.removed.insert(path.clone());
            }
        }
        fs::write(&self.list_of_removed, with_nuls(&self.removed))?;
        remove_all(&self.sign_of_copying)
    }

    pub(super) fn paths(&self) -> io::Result<Vec<PathBuf>> {
        files_in(&self.originals, Path::new(""), |path| fs::metadata(path))
    }

    pub(super) fn is_untouched(&self, path: &Path) -> bool {
        have_same_content(&self.original_of(path), &self.worktree.join(path))
    }

    /// Whether an agent has changed that copy's text. One that it has removed or replaced is forgotten.
    pub(super) fn is_edited(&self, path: &Path) -> io::Result<bool> {
        let metadata = self.worktree.join(path).symlink_metadata();
        if !is_reached_without_links(&self.worktree, path) || !metadata.is_ok_and(|it| it.is_file())
        {
            fs::remove_file(self.original_of(path))?;
            return Ok(false);
        }
        Ok(!self.is_untouched(path))
    }

    /// Makes an edited copy the agent's own file. `merged` has the committed text with the agent's
    /// edits, and may still have lines that only the user's file has.
    pub(super) fn hand_over(&self, path: &Path, committed: &[u8], merged: &[u8]) -> io::Result<()> {
        let original = fs::read(self.original_of(path))?;
        let text = without_uncommitted_lines(merged, &original, committed);
        fs::write(self.worktree.join(path), text)?;
        fs::remove_file(self.original_of(path))
    }

    /// Removes the copies, as a reset is to follow.
    pub(super) fn lift(self) -> io::Result<()> {
        for path in self.paths()? {
            if is_reached_without_links(&self.worktree, &path) && self.is_untouched(&path) {
                remove_all(&self.worktree.join(path))?;
            }
        }
        remove_all(&self.list_of_removed)?;
        remove_all(&self.sign_of_copying)?;
        remove_all(&self.originals)
    }
}

fn without_uncommitted_lines(text: &[u8], original: &[u8], committed: &[u8]) -> Vec<u8> {
    let committed: BTreeSet<_> = lines_of(committed).map(<[u8]>::trim_ascii).collect();
    let mut uncommitted: BTreeSet<_> = lines_of(original).map(<[u8]>::trim_ascii).collect();
    uncommitted.retain(|line| !line.is_empty() && !committed.contains(line));
    let kept = lines_of(text).filter(|line| !uncommitted.contains(line.trim_ascii()));
    kept.flatten().copied().collect()
}

fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}
