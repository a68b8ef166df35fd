//! The journal's files, and the lock that keeps a second writer out. The kernel frees it when its
//! holder dies.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use super::error::{Error, Result};

pub(super) const DATABASE: &str = "journal.sqlite";
const LOCK: &str = "journal.lock";

/// Creates what is missing, for the owner alone, and returns the held lock.
pub(super) fn lock(folder: &Path) -> Result<File> {
    let failed = |cause| Error::storage(folder, cause);
    let lock = create(folder).map_err(failed)?;
    // A reader that is asking whether there is a writer holds the lock for an instant.
    for _ in 0..25 {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }
    }
    Err(Error::Locked {
        folder: folder.to_owned(),
    })
}

fn create(folder: &Path) -> io::Result<File> {
    if folder.is_file() {
        return Err(io::Error::other("that is a file, not a folder"));
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    // A folder that holds other things keeps its mode. The files are private either way.
    if fs::read_dir(folder)?.next().is_none() {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    let open = |name| {
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(folder.join(name))
    };
    // Closing any descriptor of a live database would drop this process's SQLite locks on it.
    if !folder.join(DATABASE).exists() {
        open(DATABASE)?;
    }
    open(LOCK)
}

pub(super) fn has_writer(folder: &Path) -> bool {
    File::open(folder.join(LOCK))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
