//! Keeps the copies of the user's project files out of a worktree's commits and its checks. It blocks.
//!
//! Each copy that Git would list as a change has its original in the worktree's Git folder, where a
//! sandboxed agent cannot write.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::folder::Folders;
use super::litter::remove_all;
use super::project_files::{copy_file, files_in, have_same_content, is_reached_without_links};

pub(super) struct Copies {
    worktree: PathBuf,
    originals: PathBuf,
}

impl Copies {
    pub(super) fn in_worktree(folders: &Folders) -> Self {
        Self {
            worktree: folders.files.clone(),
            originals: folders.git_dir.join("codex-supervisor-copies"),
        }
    }

    pub(super) fn exist(&self) -> bool {
        self.originals.exists()
    }

    pub(super) fn original_of(&self, path: &Path) -> PathBuf {
        self.originals.join(path)
    }

    pub(super) fn note(&self, path: &Path) -> io::Result<()> {
        let original = self.original_of(path);
        fs::create_dir_all(original.parent().unwrap_or(&self.originals))?;
        fs::copy(self.worktree.join(path), original).map(drop)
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

    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        if is_reached_without_links(&self.worktree, path) {
            remove_all(&self.worktree.join(path))?;
        }
        Ok(())
    }

    pub(super) fn put_back(&self) -> io::Result<()> {
        for path in self.paths()? {
            copy_file(&self.originals, &self.worktree, &path)?;
        }
        Ok(())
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
