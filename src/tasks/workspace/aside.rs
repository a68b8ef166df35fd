//! Keeps what an agent has left outside its commit out of the check's sight. It blocks.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::files::{create_parent, is_reached_without_links, remove_all};
use super::manifest::Manifest;
use super::scan::walk;
use super::slot::Slot;
use crate::tasks::git::{fields, path_of, with_nuls};

/// A folder in the worktree's store. While it exists, whatever else differs in the worktree is not the
/// agent's but a check's.
pub(super) struct Aside {
    worktree: PathBuf,
    folder: PathBuf,
    /// Each is kept under its position.
    paths: Vec<PathBuf>,
}

impl Aside {
    fn of(slot: &Slot) -> Self {
        let folder = slot.store.join("aside");
        let list = fs::read(folder.join("paths")).unwrap_or_default();
        Self {
            worktree: slot.files.clone(),
            paths: fields(&list).map(path_of).collect(),
            folder,
        }
    }

    /// It is `None` if the agent's files have been put aside already.
    pub(super) fn begin(slot: &Slot) -> io::Result<Option<Self>> {
        let aside = Self::of(slot);
        if aside.folder.exists() {
            return Ok(None);
        }
        fs::create_dir(&aside.folder)?;
        Ok(Some(aside))
    }

    pub(super) fn take(&mut self, path: &Path) -> io::Result<()> {
        fs::rename(self.worktree.join(path), self.place_of(self.paths.len()))?;
        self.paths.push(path.to_owned());
        Ok(())
    }

    pub(super) fn finish(self) -> io::Result<()> {
        fs::write(self.folder.join("paths"), with_nuls(&self.paths))
    }

    fn place_of(&self, position: usize) -> PathBuf {
        self.folder.join(position.to_string())
    }

    /// Gives the agent its files back, but for those whose place the commit has taken meanwhile.
    pub(super) fn put_back(slot: &Slot) -> io::Result<()> {
        let aside = Self::of(slot);
        if !aside.paths.is_empty() {
            let manifest = Manifest::load(&slot.manifest_file())?;
            let is_free = |path: &Path| {
                !path
                    .ancestors()
                    .any(|it| manifest.is_tracked(it) && !manifest.entry(it).stamp.is_folder())
                    && !manifest.entry(path).stamp.is_folder()
                    && is_reached_without_links(&slot.files, path)
            };
            for (position, path) in aside.paths.iter().enumerate() {
                let (kept, place) = (aside.place_of(position), slot.files.join(path));
                if is_free(path) && kept.symlink_metadata().is_ok() {
                    create_parent(&place)?;
                    remove_all(&place)?;
                    fs::rename(kept, place)?;
                }
            }
        }
        Self::discard(slot)
    }

    pub(super) fn discard(slot: &Slot) -> io::Result<()> {
        remove_all(&Self::of(slot).folder)
    }

    /// Up to that many of the files that are kept for each path, by their paths in the worktree. An
    /// empty folder counts as a file.
    pub(super) fn files(slot: &Slot, max_each: usize) -> io::Result<Vec<Vec<PathBuf>>> {
        let aside = Self::of(slot);
        let mut all = Vec::new();
        for (position, path) in aside.paths.iter().enumerate() {
            let (top, mut files) = (PathBuf::from(position.to_string()), Vec::new());
            walk(&aside.folder, &top, |kept, metadata| {
                if !metadata.is_dir() && files.len() < max_each {
                    files.push(path.iter().chain(kept.iter().skip(1)).collect());
                }
                files.len() < max_each
            })?;
            if files.is_empty() {
                files.push(path.clone());
            }
            all.push(files);
        }
        Ok(all)
    }
}
