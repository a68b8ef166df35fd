//! A process tree's private temp folder.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, geteuid, test_kill_process};

use super::mark::{FOLDER_PREFIX, Mark, Marks};

/// Removes the folder when dropped, also if the host has no descriptor left.
pub(crate) struct TempFolder {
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

    /// Returns the new file's path.
    pub(crate) fn write(&mut self, name: &str, content: &str) -> io::Result<PathBuf> {
        let path = self.new_file(name);
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Returns the new symbolic link's path.
    pub(crate) fn link(&mut self, name: &str, target: &Path) -> io::Result<PathBuf> {
        let link = self.new_file(name);
        symlink(target, &link)?;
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

/// Removes the folders of hosts that died together with their watchdogs.
pub(super) fn remove_stale(temp_dir: &Path) {
    let Ok(entries) = fs::read_dir(temp_dir) else {
        return;
    };
    for entry in entries.flatten() {
        if is_stale(&entry)
            && let Err(cause) = fs::remove_dir_all(entry.path())
        {
            tracing::debug!(path = ?entry.path(), %cause, "cannot remove a stale temp folder");
        }
    }
}

fn is_stale(entry: &fs::DirEntry) -> bool {
    let Some(host) = entry.file_name().to_str().and_then(host_of) else {
        return false;
    };
    let is_own_folder =
        |metadata: fs::Metadata| metadata.is_dir() && metadata.uid() == geteuid().as_raw();
    entry.metadata().is_ok_and(is_own_folder)
        && test_kill_process(host) == Err(Errno::SRCH)
        && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
}

/// The host's pid, if this is the name of one of our temp folders.
fn host_of(name: &str) -> Option<Pid> {
    let (host, rest) = name.strip_prefix(FOLDER_PREFIX)?.split_once('-')?;
    let (runtime_id, _) = rest.split_once('-')?;
    if runtime_id.len() != 16 {
        return None;
    }
    Pid::from_raw(host.parse().ok()?)
}
