//! Sorts what differs in a worktree into the agent's work and the rest. It blocks.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::copies::Copies;
use super::files::{are_alike, can_be_stored};
use super::manifest::{Manifest, Setup, Stamp, folders_of};
use super::scan::{is_cache, scan, walk};
use super::slot::Slot;
use crate::tasks::spec::Globs;

/// To make these read-only, the sandbox creates them, empty. If it is killed, they stay.
const SANDBOX_PLACEHOLDERS: [&str; 3] = [".agents", ".aws", ".codex"];

/// The paths of an agent's work.
#[derive(Default)]
pub(super) struct Work {
    /// Tracked files and submodules that are gone.
    pub(super) removed: BTreeSet<PathBuf>,
    /// Tracked files that have been written to.
    pub(super) modified: BTreeSet<PathBuf>,
    /// Files and folders that are not tracked. They are work unless Git ignores them.
    pub(super) untracked: BTreeSet<PathBuf>,
    /// Files that have been removed from a submodule, or from a repository of the set-up's.
    pub(super) removed_elsewhere: BTreeSet<PathBuf>,
}

impl Work {
    pub(super) fn find(slot: &Slot, manifest: &Manifest, caches: &Globs) -> io::Result<Self> {
        let found = scan(&slot.files, manifest, caches)?;
        slot.recent.lock().scan = Some(found.paths());
        let copies = Copies::of(slot)?;
        let mut work = Self::default();
        let missing = BTreeSet::from_iter(found.missing);
        for path in missing.iter().filter(|path| !copies.has_removed(path)) {
            if manifest.is_tracked(path) {
                work.removed.insert(path.clone());
            } else if let Some(repository) = repository_around(path, manifest)
                && !missing.contains(repository)
                && !is_in_git_dir(path)
            {
                work.removed_elsewhere.insert(path.clone());
            }
        }
        for path in found.changed {
            let is_as_set_up = manifest.has_pristine_file(&path)
                && are_alike(&slot.pristine(&path), &slot.files.join(&path))?;
            if !manifest.entry(&path).stamp.is_folder() && !is_as_set_up {
                work.add(path, slot, manifest, &copies)?;
            }
        }
        for path in found.added {
            work.add(path, slot, manifest, &copies)?;
        }
        Ok(work)
    }

    fn add(
        &mut self,
        path: PathBuf,
        slot: &Slot,
        manifest: &Manifest,
        copies: &Copies,
    ) -> io::Result<()> {
        let metadata = slot.files.join(&path).symlink_metadata()?;
        let is_included = manifest.entry(&path).setup == Setup::Brought
            && repository_around(&path, manifest).is_none();
        let is_placeholder =
            metadata.len() == 0 && SANDBOX_PLACEHOLDERS.iter().any(|name| path.ends_with(name));
        if copies.is_untouched(&path) {
            return Ok(());
        }
        if manifest.is_tracked(&path) && can_be_stored(&metadata) {
            self.removed.remove(&path);
            self.modified.insert(path);
            return Ok(());
        }
        if manifest.is_tracked(&path) {
            self.removed.insert(path.clone());
        }
        if (metadata.is_dir() || can_be_stored(&metadata))
            && !is_included
            && !is_placeholder
            && !is_in_git_dir(&path)
        {
            self.untracked.insert(path);
        }
        Ok(())
    }

    /// Replaces each untracked folder with the files in it. Returns the untracked ones among those.
    pub(super) fn open_folders(
        &mut self,
        slot: &Slot,
        manifest: &Manifest,
        caches: &Globs,
    ) -> io::Result<Vec<PathBuf>> {
        let is_folder = |path: &PathBuf| {
            slot.files
                .join(path)
                .symlink_metadata()
                .is_ok_and(|it| it.is_dir())
        };
        let folders: Vec<_> = self
            .untracked
            .iter()
            .filter(|it| is_folder(it))
            .cloned()
            .collect();
        let mut files = Vec::new();
        for folder in &folders {
            self.untracked.remove(folder);
            walk(&slot.files, folder, |path, metadata| {
                // Tools such as `cargo new` make a repository. Its files are work, and its `.git` is not.
                let is_wanted = !path.ends_with(".git") && !is_cache(path, metadata, caches);
                if is_wanted && !metadata.is_dir() {
                    files.push(path.to_owned());
                }
                is_wanted
            })?;
        }
        let copies = Copies::of(slot)?;
        for path in &files {
            self.add(path.clone(), slot, manifest, &copies)?;
        }
        files.retain(|path| self.untracked.contains(path));
        Ok(files)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.modified.is_empty() && self.untracked.is_empty()
    }

    /// The files whose content is to be committed.
    pub(super) fn written(&self) -> impl Iterator<Item = &PathBuf> {
        self.modified.iter().chain(&self.untracked)
    }

    /// The edits inside a submodule or a repository of the set-up's, which no commit of this one can hold.
    pub(super) fn in_other_repositories(&self, manifest: &Manifest) -> Vec<PathBuf> {
        let is_elsewhere = |path: &&PathBuf| {
            repository_around(path, manifest).is_some_and(|it| !self.removed.contains(it))
        };
        self.untracked
            .iter()
            .filter(is_elsewhere)
            .chain(&self.removed_elsewhere)
            .cloned()
            .collect()
    }
}

/// The submodule, or the repository of the set-up's, that a path is in.
fn repository_around<'a>(path: &'a Path, manifest: &Manifest) -> Option<&'a Path> {
    folders_of(path).find(|folder| {
        let is_submodule = manifest.is_tracked(folder) && manifest.entry(folder).stamp.is_folder();
        is_submodule || manifest.entry(&folder.join(".git")).stamp != Stamp::Absent
    })
}

fn is_in_git_dir(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}
