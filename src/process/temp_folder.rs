//! A turn's private temp folder: the schema file, and links to images with awkward names.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, geteuid, test_kill_process};
use serde_json::Value;

use super::mark::{FOLDER_PREFIX, Mark, Marks};

/// Removes the folder when dropped, also if the host has no descriptor left.
pub(super) struct TempFolder {
    path: PathBuf,
    files: Vec<PathBuf>,
    /// Tells a host in another pid namespace that the folder is in use.
    lock: Option<File>,
}

impl TempFolder {
    pub(super) fn new(marks: &Marks, mark: Mark) -> io::Result<Self> {
        let path = tempfile::Builder::new()
            .prefix(&format!("{}{mark}.", marks.folder_prefix))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&marks.temp_dir)?
            .keep();
        // From here on, a failure removes the folder.
        let mut folder = Self {
            path,
            files: Vec::new(),
            lock: None,
        };
        let lock = File::open(&folder.path)?;
        lock.lock_shared()?;
        folder.lock = Some(lock);
        Ok(folder)
    }

    pub(super) fn write_schema(&mut self, schema: &Value) -> io::Result<PathBuf> {
        let path = self.new_file("schema.json");
        fs::write(&path, schema.to_string())?;
        Ok(path)
    }

    pub(super) fn link_image(&mut self, index: usize, image: &Path) -> io::Result<PathBuf> {
        let link = self.new_file(&format!("image-{index}"));
        if needs_link(&link) {
            return Err(io::Error::other(
                "its own path holds a comma or is not UTF-8",
            ));
        }
        symlink(image, &link)?;
        Ok(link)
    }

    fn new_file(&mut self, name: &str) -> PathBuf {
        let path = self.path.join(name);
        self.files.push(path.clone());
        path
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        // Removing by name needs no descriptor, as listing the folder would.
        for file in &self.files {
            let _ = fs::remove_file(file);
        }
        if fs::remove_dir(&self.path).is_err() {
            // Somebody else has put files in it. The lock's descriptor makes room to list them.
            self.lock = None;
            let _ = fs::remove_dir_all(&self.path);
        }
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
    let (host, rest) = name
        .to_str()?
        .strip_prefix(FOLDER_PREFIX)?
        .split_once('-')?;
    let (runtime, _) = rest.split_once('-')?;
    let host = Pid::from_raw(host.parse().ok()?)?;
    let metadata = entry.metadata().ok()?;
    let is_ours = runtime.len() == 16 && metadata.is_dir() && metadata.uid() == geteuid().as_raw();
    Some(
        is_ours
            && test_kill_process(host) == Err(Errno::SRCH)
            && File::open(entry.path()).ok()?.try_lock().is_ok(),
    )
}
