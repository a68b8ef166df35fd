//! Takes over a worktree that a run of journal format 2 was killed in, so that its edits can be
//! committed. It has no pristine copy, so it is removed afterwards. It blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::manifest::{Manifest, Stamp, folders_of};
use super::scan::walk;
use super::slot::Slot;

/// What such a worktree holds besides its commit and the agent's work.
#[derive(Deserialize)]
struct Litter {
    /// A file is litter as long as it has this fingerprint. The one of a missing file is empty.
    files: BTreeMap<PathBuf, String>,
    /// These are litter with all that is in them.
    ignored: BTreeSet<PathBuf>,
}

/// Writes the manifest by which its edits are found. `tracked` are the files of its commit.
pub(super) fn write_manifest(slot: &Slot, tracked: &[PathBuf]) -> io::Result<()> {
    let litter: Litter = serde_json::from_slice(&fs::read(slot.litter_file())?)?;
    let mut manifest = Manifest::default();
    for path in tracked {
        // Format 2 left submodules empty, and any other folder has taken a file's place.
        let is_submodule =
            fs::read_dir(slot.files.join(path)).is_ok_and(|mut it| it.next().is_none());
        let entry = manifest.entry_mut(path);
        entry.is_in_base = true;
        entry.stamp = if is_submodule {
            Stamp::Folder { mode: 0 }
        } else {
            Stamp::UNKNOWN_FILE
        };
    }
    let is_unchanged = |(path, known): &(&PathBuf, &String)| {
        fingerprint(&slot.files.join(path)).unwrap_or_default() == **known
    };
    let files = litter
        .files
        .iter()
        .filter(is_unchanged)
        .map(|(path, _)| path);
    let mut unchanged: Vec<_> = files.cloned().collect();
    for top in litter
        .ignored
        .iter()
        .filter(|it| slot.files.join(it).symlink_metadata().is_ok())
    {
        walk(&slot.files, top, |path, _| {
            unchanged.extend((!manifest.is_tracked(path)).then(|| path.to_owned()));
            true
        })?;
    }
    for path in &unchanged {
        manifest.restamp(&slot.files, path);
    }
    for folder in tracked
        .iter()
        .chain(&unchanged)
        .flat_map(|path| folders_of(path))
    {
        manifest.entry_mut(folder).stamp = Stamp::Folder { mode: 0 };
    }
    fs::create_dir_all(&slot.store)?;
    manifest.save(&slot.manifest_file())
}

fn fingerprint(path: &Path) -> io::Result<String> {
    let metadata = path.symlink_metadata()?;
    let mut hash = Sha256::new_with_prefix(metadata.permissions().mode().to_le_bytes());
    if metadata.is_symlink() {
        hash.update(path.read_link()?.as_os_str().as_bytes());
    } else if metadata.is_file() {
        io::copy(&mut File::open(path)?, &mut hash)?;
    }
    Ok(format!("{:.32x}", hash.finalize()))
}
