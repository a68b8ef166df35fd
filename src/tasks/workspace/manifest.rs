//! What the host has put in a worktree, and how each file stood then. It blocks.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::files::write_whole;
use crate::tasks::git::TreeDiff;

/// How a file stands on disk. No program can write to a file and keep its stamp, since none can set
/// the time of its last change of status.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stamp {
    Absent,
    /// A hash of its inode, mode, length and times.
    File(u64),
    Folder {
        mode: u32,
    },
}

impl Stamp {
    /// No file has it, so a scan finds this one changed.
    pub(super) const UNKNOWN_FILE: Self = Self::File(0);

    pub(super) fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self::Folder {
                mode: metadata.mode(),
            };
        }
        let times = [
            metadata.mtime(),
            metadata.mtime_nsec(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        ];
        let numbers = [metadata.ino(), metadata.mode().into(), metadata.len()];
        let mut hash = Sha256::new();
        times
            .iter()
            .for_each(|time| hash.update(time.to_le_bytes()));
        numbers
            .iter()
            .for_each(|number| hash.update(number.to_le_bytes()));
        Self::File(u64::from_le_bytes(
            *hash.finalize().first_chunk().unwrap_or(&[1; 8]),
        ))
    }

    pub(super) fn is_folder(self) -> bool {
        matches!(self, Self::Folder { .. })
    }
}

/// What the set-up has done at a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setup {
    Nothing,
    /// It has made or changed it, and the worktree's store has a pristine copy.
    Wrote,
    Removed,
    /// The host has brought it from the user's checkout, with a pristine copy too.
    Brought,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) stamp: Stamp,
    /// The base has a file or a submodule there.
    pub(super) is_in_base: bool,
    pub(super) setup: Setup,
}

impl Entry {
    pub(super) const NEW: Self = Self {
        stamp: Stamp::Absent,
        is_in_base: false,
        setup: Setup::Nothing,
    };

    pub(super) fn has_pristine_copy(self) -> bool {
        matches!(self.setup, Setup::Wrote | Setup::Brought)
    }
}

/// A manifest that is older than the files is still safe to reset by, as their stamps then differ.
#[derive(Default)]
pub(super) struct Manifest {
    /// By the path from the worktree's root. An `OsString` hashes much faster than a `PathBuf`.
    entries: HashMap<OsString, Entry>,
    /// How the commit that the worktree holds differs from its base.
    pub(super) diff: TreeDiff,
}

impl Manifest {
    /// A path of which nothing is known has [`Entry::NEW`].
    pub(super) fn entry(&self, path: &Path) -> Entry {
        self.entries
            .get(path.as_os_str())
            .copied()
            .unwrap_or(Entry::NEW)
    }

    pub(super) fn entry_mut(&mut self, path: &Path) -> &mut Entry {
        self.entries
            .entry(path.as_os_str().to_owned())
            .or_insert(Entry::NEW)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&Path, Entry)> {
        self.entries
            .iter()
            .map(|(path, entry)| (Path::new(path), *entry))
    }

    /// Whether the commit has a file or a submodule there.
    pub(super) fn is_tracked(&self, path: &Path) -> bool {
        match self.diff.paths.get(path) {
            Some(change) => change.is_present(),
            None => self.entry(path).is_in_base,
        }
    }

    /// Whether the worktree should have what the set-up or the host has put there, and not the commit's.
    pub(super) fn has_pristine_file(&self, path: &Path) -> bool {
        self.entry(path).has_pristine_copy() && !self.diff.paths.contains_key(path)
    }

    /// Notes how that path stands now.
    pub(super) fn restamp(&mut self, root: &Path, path: &Path) {
        let metadata = root.join(path).symlink_metadata();
        self.entry_mut(path).stamp = metadata.map_or(Stamp::Absent, |it| Stamp::of(&it));
    }

    /// The file has the length of the diff and the diff. For each path it then has the kind of its
    /// stamp, whether it is in the base, what the set-up did, the stamp's number, and the path with a NUL.
    pub(super) fn save(&self, file: &Path) -> io::Result<()> {
        let mut bytes = Vec::from((self.diff.raw.len() as u64).to_le_bytes());
        bytes.extend(&self.diff.raw);
        for (path, entry) in &self.entries {
            let (kind, number) = match entry.stamp {
                Stamp::Absent if !entry.is_in_base && entry.setup == Setup::Nothing => continue,
                Stamp::Absent => (0, 0),
                Stamp::File(hash) => (1, hash),
                Stamp::Folder { mode } => (2, mode.into()),
            };
            bytes.extend([kind, entry.is_in_base.into(), entry.setup as u8]);
            bytes.extend(number.to_le_bytes());
            bytes.extend(path.as_bytes());
            bytes.push(0);
        }
        write_whole(file, &bytes)
    }

    pub(super) fn load(file: &Path) -> io::Result<Self> {
        let damaged = || io::Error::other("its manifest is damaged");
        Self::parse(&fs::read(file)?).ok_or_else(damaged)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (diff, mut rest) =
            rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        let mut entries = HashMap::with_capacity(rest.len() / 32);
        while let Some(([kind, is_in_base, setup], after_flags)) = rest.split_first_chunk() {
            let (number, after_number) = after_flags.split_first_chunk()?;
            let (path, after_path) = after_number.split_at(memchr::memchr(0, after_number)?);
            let number = u64::from_le_bytes(*number);
            let stamps = [
                Stamp::Absent,
                Stamp::File(number),
                Stamp::Folder {
                    mode: number as u32,
                },
            ];
            let setups = [Setup::Nothing, Setup::Wrote, Setup::Removed, Setup::Brought];
            let entry = Entry {
                stamp: *stamps.get(usize::from(*kind))?,
                is_in_base: *is_in_base != 0,
                setup: *setups.get(usize::from(*setup))?,
            };
            entries.insert(OsStr::from_bytes(path).to_owned(), entry);
            rest = &after_path[1..];
        }
        Some(Self {
            entries,
            diff: TreeDiff::parse(diff.to_vec()),
        })
    }
}

/// The folders that a path is in, from the innermost, and without the root.
pub(super) fn folders_of(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors()
        .skip(1)
        .filter(|folder| !folder.as_os_str().is_empty())
}

/// The paths in the manifest that are below one of these.
pub(super) fn entries_below(manifest: &Manifest, is_top: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let paths = manifest.entries().map(|(path, _)| path);
    paths
        .filter(|path| folders_of(path).any(&is_top))
        .map(Path::to_owned)
        .collect()
}
