//! Tells an agent's work from what the set-up, a check or the sandbox has left in a worktree. It
//! blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::status::{Entry, Kind};

/// To make these read-only, the sandbox creates them, empty. If it is killed, they stay.
const SANDBOX_PLACEHOLDERS: [&str; 3] = [".agents", ".aws", ".codex"];

/// What a worktree holds besides its commit.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Litter {
    /// A file is litter as long as it has this fingerprint. Once an agent changes it, it is work.
    files: BTreeMap<String, String>,
    /// These stay litter with all that is in them, even if an agent changes `.gitignore`.
    ignored: BTreeSet<String>,
    /// Git does not see these. Any others that a check leaves are its own.
    empty_folders: BTreeSet<String>,
}

/// The paths of an agent's work.
#[derive(Default)]
pub(super) struct Work {
    pub(super) removed: Vec<PathBuf>,
    pub(super) written: Vec<PathBuf>,
    /// The agent has made these repositories, and their files have yet to be listed.
    pub(super) repositories: Vec<PathBuf>,
    /// What is ignored and is not the set-up's, if the agent has changed what is ignored.
    pub(super) hidden: Vec<PathBuf>,
}

impl Litter {
    pub(super) fn after_setup(root: &Path, entries: &[Entry]) -> Self {
        let mut litter = Self::default();
        litter.add(root, entries);
        litter
    }

    /// Takes all of these for litter, as no agent has been in the worktree yet.
    pub(super) fn add(&mut self, root: &Path, entries: &[Entry]) {
        for entry in entries {
            if matches!(entry.kind, Kind::Ignored | Kind::Repository) {
                self.ignored.insert(key(&entry.path));
            } else {
                self.files
                    .insert(key(&entry.path), fingerprint(root, entry));
            }
        }
        self.note_empty_folders(root, entries);
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.files.contains_key(&key(path)) || self.is_under_ignored(path)
    }

    fn note_empty_folders(&mut self, root: &Path, entries: &[Entry]) {
        let folders = empty_folders(root, entries);
        self.empty_folders = folders.iter().map(|folder| key(folder)).collect();
    }

    /// What is work is litter no longer.
    pub(super) fn take_work(&mut self, root: &Path, entries: Vec<Entry>) -> Work {
        self.note_empty_folders(root, &entries);
        let mut work = Work::default();
        if entries
            .iter()
            .any(|entry| entry.is_changed_ignore_file() && !self.has(&entry.path))
        {
            let is_hidden = |entry: &&Entry| entry.kind == Kind::Ignored && !self.has(&entry.path);
            let hidden = entries.iter().filter(is_hidden);
            work.hidden = hidden.map(|entry| entry.path.clone()).collect();
        }
        for entry in entries {
            if self.ignores(&entry) || is_placeholder(root, &entry) {
                continue;
            }
            let known = self.files.get(&key(&entry.path));
            if known.is_some_and(|known| *known == fingerprint(root, &entry)) {
                continue;
            }
            self.files.remove(&key(&entry.path));
            match entry.kind {
                Kind::Repository => work.repositories.push(entry.path),
                _ if can_be_stored(root, &entry) => work.written.push(entry.path),
                _ => work.removed.push(entry.path),
            }
        }
        work
    }

    /// Deletes what a check has added, and returns the tracked files that it has changed. The
    /// set-up's files stay as the check left them, since the next check may need them.
    pub(super) fn clear_after_check(
        &mut self,
        root: &Path,
        entries: Vec<Entry>,
    ) -> io::Result<Vec<PathBuf>> {
        for folder in empty_folders(root, &entries) {
            self.remove_new_empty_folders(root, folder.ancestors());
        }
        let mut to_restore = Vec::new();
        for entry in entries {
            if self.ignores(&entry) {
                continue;
            }
            if let Some(known) = self.files.get_mut(&key(&entry.path)) {
                *known = fingerprint(root, &entry);
                continue;
            }
            match entry.kind {
                Kind::Untracked | Kind::Repository => {
                    remove_all(&root.join(&entry.path))?;
                    self.remove_new_empty_folders(root, entry.path.ancestors().skip(1));
                }
                _ => to_restore.push(entry.path),
            }
        }
        Ok(to_restore)
    }

    /// It stops at the first folder that has to stay.
    fn remove_new_empty_folders<'a>(&self, root: &Path, folders: impl Iterator<Item = &'a Path>) {
        for folder in folders {
            let is_old = folder.as_os_str().is_empty() || self.empty_folders.contains(&key(folder));
            if is_old || fs::remove_dir(root.join(folder)).is_err() {
                break;
            }
        }
    }

    /// The tracked files that differ from the commit, other than those that the set-up has changed.
    pub(super) fn changed_files(&self, entries: Vec<Entry>) -> Vec<PathBuf> {
        let is_changed = |entry: &Entry| {
            matches!(entry.kind, Kind::Modified | Kind::Deleted) && !self.has(&entry.path)
        };
        entries
            .into_iter()
            .filter(is_changed)
            .map(|entry| entry.path)
            .collect()
    }

    fn is_under_ignored(&self, path: &Path) -> bool {
        let mut paths = path.ancestors();
        paths.any(|path| self.ignored.contains(&key(path)))
    }

    fn ignores(&self, entry: &Entry) -> bool {
        match entry.kind {
            Kind::Ignored => true,
            Kind::Untracked | Kind::Repository => self.is_under_ignored(&entry.path),
            Kind::Modified | Kind::Deleted => false,
        }
    }
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn is_placeholder(root: &Path, entry: &Entry) -> bool {
    entry.kind == Kind::Untracked
        && SANDBOX_PLACEHOLDERS
            .iter()
            .any(|name| entry.path.ends_with(name))
        && root
            .join(&entry.path)
            .symlink_metadata()
            .is_ok_and(|file| file.len() == 0)
}

/// Git has no form for a pipe or a socket that has taken a file's place.
fn can_be_stored(root: &Path, entry: &Entry) -> bool {
    let metadata = root.join(&entry.path).symlink_metadata();
    entry.kind != Kind::Deleted && metadata.is_ok_and(|file| file.is_file() || file.is_symlink())
}

/// It is empty for what is gone or cannot be read.
fn fingerprint(root: &Path, entry: &Entry) -> String {
    if !can_be_stored(root, entry) {
        return String::new();
    }
    hash_file(&root.join(&entry.path)).unwrap_or_default()
}

fn hash_file(path: &Path) -> io::Result<String> {
    let metadata = path.symlink_metadata()?;
    let mut hash = Sha256::new_with_prefix(metadata.permissions().mode().to_le_bytes());
    if metadata.is_symlink() {
        hash.update(path.read_link()?.as_os_str().as_bytes());
    } else {
        io::copy(&mut File::open(path)?, &mut hash)?;
    }
    Ok(format!("{:.32x}", hash.finalize()))
}

/// It does not look into ignored folders or other repositories, and follows no link.
fn empty_folders(root: &Path, entries: &[Entry]) -> Vec<PathBuf> {
    let skipped: BTreeSet<&Path> = entries
        .iter()
        .filter(|entry| matches!(entry.kind, Kind::Ignored | Kind::Repository))
        .map(|entry| entry.path.as_path())
        .collect();
    let mut empty = Vec::new();
    let mut to_visit = vec![PathBuf::new()];
    while let Some(folder) = to_visit.pop() {
        let children = fs::read_dir(root.join(&folder)).into_iter().flatten();
        let mut is_empty = true;
        for child in children.flatten() {
            is_empty = false;
            let path = folder.join(child.file_name());
            let is_folder = child.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder && child.file_name() != ".git" && !skipped.contains(path.as_path()) {
                to_visit.push(path);
            }
        }
        if is_empty {
            empty.push(folder);
        }
    }
    empty
}

/// Removes whatever is there, if anything, and follows no link.
pub(crate) fn remove_all(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            // Some tools, such as Go's, make their folders read-only.
            make_writable(path)?;
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    }
}

fn make_writable(folder: &Path) -> io::Result<()> {
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}
