//! A turn's private temp folder: the schema file, and links to images with awkward names.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, geteuid, test_kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::marker::{FOLDER_PREFIX, Family, Marker};

/// Removes the folder when dropped.
pub(super) struct Scratch {
    folder: TempDir,
    /// Tells a host in another pid namespace that the folder is in use.
    _lock: File,
}

impl Scratch {
    pub(super) fn new(marker: &Marker, family: Family) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(&format!("{}{family}.", marker.folder_prefix))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&marker.temp_dir)?;
        let lock = File::open(folder.path())?;
        lock.lock_shared()?;
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn write_schema(&self, schema: &Value) -> io::Result<PathBuf> {
        let path = self.folder.path().join("schema.json");
        fs::write(&path, schema.to_string()).map(|()| path)
    }

    pub(super) fn link_image(&self, index: usize, image: &Path) -> io::Result<PathBuf> {
        let link = self.folder.path().join(format!("image-{index}"));
        if needs_link(&link) {
            return Err(io::Error::other("its own path holds a comma or is not UTF-8"));
        }
        symlink(image, &link).map(|()| link)
    }
}

/// The CLI splits an image's path at commas, and refuses one that is not UTF-8.
pub(super) fn needs_link(image: &Path) -> bool {
    image.to_str().is_none_or(|path| path.contains(','))
}

/// Removes the folders of hosts that died together with their watchdogs.
pub(super) fn remove_stale(temp_dir: &Path) {
    for entry in fs::read_dir(temp_dir).into_iter().flatten().flatten() {
        if is_stale(&entry).unwrap_or(false)
            && let Err(cause) = fs::remove_dir_all(entry.path())
        {
            tracing::debug!(path = ?entry.path(), %cause, "cannot remove a stale temp folder");
        }
    }
}

fn is_stale(entry: &fs::DirEntry) -> Option<bool> {
    let name = entry.file_name();
    let (host, rest) = name.to_str()?.strip_prefix(FOLDER_PREFIX)?.split_once('-')?;
    let (runtime, _) = rest.split_once('-')?;
    let host = Pid::from_raw(host.parse().ok()?)?;
    let metadata = entry.metadata().ok()?;
    let is_ours = runtime.len() == 16 && metadata.is_dir() && metadata.uid() == geteuid().as_raw();
    Some(is_ours && test_kill_process(host) == Err(Errno::SRCH) && File::open(entry.path()).ok()?.try_lock().is_ok())
}
