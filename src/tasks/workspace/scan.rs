//! Finds how a worktree differs from its manifest, by `stat` alone. It blocks.
//!
//! Git is not asked, since its answer depends on the user's settings and on an index that a set-up or
//! an agent can change.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::manifest::{Manifest, Stamp, folders_of};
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

impl Differences {
    pub(super) fn paths(&self) -> BTreeSet<PathBuf> {
        let all = self.changed.iter().chain(&self.added).chain(&self.missing);
        all.cloned().collect()
    }
}

/// It passes over new files and folders that are caches.
pub(super) fn scan(root: &Path, manifest: &Manifest, caches: &Globs) -> io::Result<Differences> {
    let mut found = Differences::default();
    // The names stand end to end, which spares an allocation for each.
    let mut seen = Vec::new();
    let mut count = 0;
    walk(root, Path::new(""), |path, metadata| {
        let is_known = compare(path, metadata, manifest, caches, &mut found);
        if is_known {
            seen.extend(path.as_os_str().as_encoded_bytes());
            seen.push(0);
            count += 1;
        }
        is_known
    })?;

    let expected = || {
        manifest
            .entries()
            .filter(|(_, entry)| entry.stamp != Stamp::Absent)
    };
    if count < expected().count() {
        let seen: HashSet<_> = seen.split(|&byte| byte == 0).collect();
        let missing =
            expected().filter(|(path, _)| !seen.contains(path.as_os_str().as_encoded_bytes()));
        found.missing = missing.map(|(path, _)| path.to_owned()).collect();
    }
    Ok(found)
}

/// As [`scan`], for a worktree in which only the host has been since a scan that found these paths.
pub(super) fn scan_again(
    root: &Path,
    manifest: &Manifest,
    caches: &Globs,
    paths: &BTreeSet<PathBuf>,
) -> io::Result<Differences> {
    let mut found = Differences::default();
    let mut seen = HashSet::new();
    // A folder comes before what is in it, so each of those has been seen by then, or is missing.
    for top in paths {
        let is_below_another = folders_of(top).any(|folder| paths.contains(folder));
        if !is_below_another && root.join(top).symlink_metadata().is_ok() {
            walk(root, top, |path, metadata| {
                compare(path, metadata, manifest, caches, &mut found)
                    && seen.insert(path.to_owned())
            })?;
        }
        if manifest.entry(top).stamp != Stamp::Absent && !seen.contains(top) {
            found.missing.push(top.clone());
        }
    }
    Ok(found)
}

/// Notes how that path differs. Returns whether the manifest knows it.
fn compare(
    path: &Path,
    metadata: &Metadata,
    manifest: &Manifest,
    caches: &Globs,
    found: &mut Differences,
) -> bool {
    let stamp = manifest.entry(path).stamp;
    if stamp == Stamp::of(metadata) {
        return true;
    }
    let is_known = stamp != Stamp::Absent && stamp.is_folder() == metadata.is_dir();
    if is_known {
        found.changed.push(path.to_owned());
    } else if stamp != Stamp::Absent || !is_cache(path, metadata, caches) {
        found.added.push(path.to_owned());
    }
    is_known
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
        let mut path = folder.clone();
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            path.clone_from(&folder);
            path.push(entry.file_name());
            if path.as_os_str() == ".git" {
                continue;
            }
            let metadata = opened(root, &path, entry.metadata()?)?;
            if visit(&path, &metadata) && metadata.is_dir() {
                unvisited.push(path.clone());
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
