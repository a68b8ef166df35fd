//! Finds how a worktree differs from its manifest, by `stat` alone. It blocks.
//!
//! Git is not asked, since its answer depends on the user's settings and on an index that a set-up or
//! an agent can change.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::manifest::{Manifest, Stamp};
use crate::tasks::spec::Globs;

/// The owner may list a folder with these bits, enter it, and remove what is in it.
const OPEN_TO_OWNER: u32 = 0o700;

#[derive(Default)]
pub(super) struct Differences {
    /// Files with another stamp, and folders with another mode.
    pub(super) changed: Vec<PathBuf>,
    /// What the manifest lacks, or has as a folder where it is now a file or the other way round. A new
    /// folder stands for all that is in it.
    pub(super) added: Vec<PathBuf>,
    pub(super) missing: Vec<PathBuf>,
}

/// It passes over new files and folders that are caches.
pub(super) fn scan(root: &Path, manifest: &Manifest, caches: &Globs) -> io::Result<Differences> {
    let mut found = Differences::default();
    let mut seen = Vec::new();
    walk(root, Path::new(""), |path, metadata| {
        let (known, stamp) = (manifest.entry(path).stamp, Stamp::of(metadata));
        if known == Stamp::Absent || known.is_folder() != stamp.is_folder() {
            if known != Stamp::Absent || !is_cache(path, metadata, caches) {
                found.added.push(path.to_owned());
            }
            return false;
        }
        if known != stamp {
            found.changed.push(path.to_owned());
        }
        seen.push(path.as_os_str().to_owned());
        true
    })?;

    let expected = || {
        manifest
            .entries()
            .filter(|(_, entry)| entry.stamp != Stamp::Absent)
    };
    if seen.len() < expected().count() {
        let seen: HashSet<_> = seen.into_iter().collect();
        let missing = expected().filter(|(path, _)| !seen.contains(path.as_os_str()));
        found.missing = missing.map(|(path, _)| path.to_owned()).collect();
    }
    Ok(found)
}

/// A link is no cache, because it could lead to one that other worktrees share.
pub(super) fn is_cache(path: &Path, metadata: &Metadata, caches: &Globs) -> bool {
    !metadata.is_symlink() && caches.matches(path)
}

/// Visits that path and all below it, but for the worktree's own `.git`. It enters a folder only if
/// `visit` returns true, and follows no link. A folder that is closed to its owner is opened first.
pub(super) fn walk(
    root: &Path,
    top: &Path,
    mut visit: impl FnMut(&Path, &Metadata) -> bool,
) -> io::Result<()> {
    let metadata = opened(root, top, root.join(top).symlink_metadata()?)?;
    let is_root = top.as_os_str().is_empty();
    let enters = (is_root || visit(top, &metadata)) && metadata.is_dir();
    let mut unvisited = Vec::from_iter(enters.then(|| top.to_owned()));
    while let Some(folder) = unvisited.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            if path.as_os_str() == ".git" {
                continue;
            }
            let metadata = opened(root, &path, entry.metadata()?)?;
            if visit(&path, &metadata) && metadata.is_dir() {
                unvisited.push(path);
            }
        }
    }
    Ok(())
}

fn opened(root: &Path, path: &Path, metadata: Metadata) -> io::Result<Metadata> {
    if !metadata.is_dir() || metadata.mode() & OPEN_TO_OWNER == OPEN_TO_OWNER {
        return Ok(metadata);
    }
    let path = root.join(path);
    fs::set_permissions(
        &path,
        fs::Permissions::from_mode(metadata.mode() | OPEN_TO_OWNER),
    )?;
    path.symlink_metadata()
}
