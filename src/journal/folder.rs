//! The journal's files, and the lock that keeps a second writer out. The kernel releases the lock
//! when the process that holds it dies.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use super::error::{Error, Result};

pub(crate) const DATABASE: &str = "journal.sqlite";
const LOCK: &str = "journal.lock";

const LOCK_ATTEMPTS: u32 = 25;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// Takes the writer's lock, which is held until the returned file is closed. A missing folder or
/// file is created first, with access for its owner only.
pub(super) fn lock(folder: &Path) -> Result<File> {
    let failed = |cause| Error::storage(folder, cause);
    let lock = create(folder).map_err(failed)?;
    // `has_writer` holds the lock for an instant, so one refusal does not prove there is a writer.
    for _ in 0..LOCK_ATTEMPTS {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY_DELAY),
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
        }
    }
    Err(Error::Locked {
        folder: folder.to_owned(),
    })
}

/// Creates the folder and its files if they are missing, and returns the open lock file.
fn create(folder: &Path) -> io::Result<File> {
    if folder.is_file() {
        return Err(io::Error::other("that is a file, not a folder"));
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let open = |name| {
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(folder.join(name))
    };
    // A folder that holds other things keeps its mode. The files are private either way.
    if fs::read_dir(folder)?.next().is_none() {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        // It is often inside a checkout, where `git add` must not take the prompts and answers.
        open(".gitignore")?.write_all(b"*\n")?;
    }
    // An existing database must not be opened here: closing any descriptor of it would release
    // the locks that SQLite holds on it in this process.
    if !folder.join(DATABASE).exists() {
        open(DATABASE)?;
    }
    open(LOCK)
}

pub(crate) fn has_writer(folder: &Path) -> bool {
    let Ok(lock) = File::open(folder.join(LOCK)) else {
        return false;
    };
    matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// The file that a writer has opened. SQLite would go on writing to it after it was deleted.
pub(super) struct DatabaseFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl DatabaseFile {
    pub(super) fn in_folder(folder: &Path) -> io::Result<Self> {
        let path = std::path::absolute(folder.join(DATABASE))?;
        let identity = identity_of(&path)?;
        Ok(Self { path, identity })
    }

    /// Whether its path still leads to it.
    pub(super) fn is_in_place(&self) -> bool {
        identity_of(&self.path).is_ok_and(|identity| identity == self.identity)
    }
}

fn identity_of(path: &Path) -> io::Result<(u64, u64)> {
    let metadata = fs::metadata(path)?;
    Ok((metadata.dev(), metadata.ino()))
}
