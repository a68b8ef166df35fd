//! Copies, compares and removes files, and follows no link in doing so. It blocks.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

/// Copies a file or a link with its mode and its time, or makes a folder with the same mode. Whatever
/// else is at the target is replaced.
pub(super) fn copy_exactly(source: &Path, target: &Path) -> io::Result<()> {
    let metadata = source.symlink_metadata()?;
    match target.symlink_metadata() {
        Ok(present) if present.is_dir() && metadata.is_dir() => {}
        Ok(_) => remove_all(target)?,
        Err(_) => create_parent(target)?,
    }
    if metadata.is_dir() {
        fs::create_dir_all(target)?;
        return fs::set_permissions(target, metadata.permissions());
    }
    if metadata.is_symlink() {
        symlink(source.read_link()?, target)?;
    } else {
        fs::copy(source, target)?;
    }
    let modified = Timespec {
        tv_sec: metadata.mtime(),
        tv_nsec: metadata.mtime_nsec() as _,
    };
    let times = Timestamps {
        last_access: modified,
        last_modification: modified,
    };
    Ok(utimensat(CWD, target, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Gives a file or a link the present time.
pub(super) fn touch(path: &Path) -> io::Result<()> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: rustix::fs::UTIME_NOW,
    };
    let times = Timestamps {
        last_access: now,
        last_modification: now,
    };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Git has no form for a pipe, a socket or a device.
pub(super) fn can_be_stored(metadata: &Metadata) -> bool {
    metadata.is_file() || metadata.is_symlink()
}

/// Whether two files, or two links, have the same mode and content.
pub(super) fn are_alike(first: &Path, second: &Path) -> io::Result<bool> {
    let (Ok(one), Ok(other)) = (first.symlink_metadata(), second.symlink_metadata()) else {
        return Ok(false);
    };
    if (one.mode(), one.len()) != (other.mode(), other.len()) || !can_be_stored(&one) {
        return Ok(false);
    }
    if one.is_symlink() {
        return Ok(first.read_link()? == second.read_link()?);
    }
    let mut first = BufReader::new(File::open(first)?);
    let mut second = BufReader::new(File::open(second)?);
    loop {
        let (one, other) = (first.fill_buf()?, second.fill_buf()?);
        let length = one.len().min(other.len());
        if length == 0 || one[..length] != other[..length] {
            return Ok(one.is_empty() && other.is_empty());
        }
        first.consume(length);
        second.consume(length);
    }
}

/// A link among its folders could lead out of the worktree, even into the user's checkout.
pub(super) fn is_reached_without_links(worktree: &Path, path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1);
    folders.all(|folder| !worktree.join(folder).is_symlink())
}

/// A crash leaves the old file or the new one, and never half of one.
pub(super) fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, bytes)?;
    fs::rename(draft, path)
}

/// Removes whatever is there, if anything, and follows no link.
pub(crate) fn remove_all(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(cause)
            if matches!(
                cause.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(())
        }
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
