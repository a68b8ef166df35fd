//! Writes blobs, trees and commits as Git's loose objects. To have Git write each would take a process for each.
//!
//! Nothing here waits for the disk, so it is only for folders that do not outlast a crash.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::command::io_error;
use super::object_id::{ObjectFormat, ObjectId};
use crate::Result;

/// These commits are nobody's work.
const AUTHOR: &str = "codex-supervisor <codex-supervisor@localhost>";

/// The blobs of a commit that has no folders, by their names.
pub(crate) type Files = BTreeMap<String, ObjectId>;

/// A folder of objects. All its methods block.
pub(super) struct LooseObjects {
    pub(super) folder: PathBuf,
    pub(super) format: ObjectFormat,
}

impl LooseObjects {
    pub(super) fn write_blob(&self, bytes: &[u8]) -> Result<ObjectId> {
        self.write("blob", bytes)
    }

    pub(super) fn write_commit(
        &self,
        files: &Files,
        parents: &[ObjectId],
        message: &str,
    ) -> Result<ObjectId> {
        let mut entries = Vec::new();
        for (name, blob) in files {
            write!(entries, "100644 {name}\0").map_err(|cause| self.error(&cause))?;
            entries.extend(blob.to_bytes());
        }
        let tree = self.write("tree", &entries)?;

        let parents: String = parents.iter().map(|id| format!("parent {id}\n")).collect();
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs();
        let author = format!("{AUTHOR} {now} +0000");
        let commit =
            format!("tree {tree}\n{parents}author {author}\ncommitter {author}\n\n{message}\n");
        self.write("commit", commit.as_bytes())
    }

    fn write(&self, kind: &str, content: &[u8]) -> Result<ObjectId> {
        let header = format!("{kind} {}\0", content.len());
        let hash = match self.format {
            ObjectFormat::Sha1 => format!(
                "{:x}",
                Sha1::new_with_prefix(&header)
                    .chain_update(content)
                    .finalize()
            ),
            ObjectFormat::Sha256 => format!(
                "{:x}",
                Sha256::new_with_prefix(&header)
                    .chain_update(content)
                    .finalize()
            ),
        };
        self.store(&hash, &header, content)
            .map_err(|cause| self.error(&cause))?;
        hash.try_into()
    }

    fn store(&self, hash: &str, header: &str, content: &[u8]) -> io::Result<()> {
        let (subfolder, name) = hash.split_at(2);
        let subfolder = self.folder.join(subfolder);
        if subfolder.join(name).exists() {
            return Ok(());
        }
        // This fails if the folder has been removed meanwhile, and so does not bring that back.
        let file = tempfile::NamedTempFile::new_in(&self.folder)?;
        let mut encoder = ZlibEncoder::new(file, Compression::fast());
        encoder.write_all(header.as_bytes())?;
        encoder.write_all(content)?;
        let file = encoder.finish()?;
        match std::fs::create_dir(&subfolder) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
            _ => {}
        }
        file.persist(subfolder.join(name))?;
        Ok(())
    }

    fn error(&self, cause: &io::Error) -> crate::Error {
        io_error("cannot write an object to", &self.folder, cause)
    }
}

#[cfg(test)]
mod tests {
    use super::super::command::{Git, text_of};
    use super::*;

    #[test]
    fn git_finds_no_fault_with_the_objects_in_either_format() {
        for format in [ObjectFormat::Sha1, ObjectFormat::Sha256] {
            let folder = tempfile::tempdir().unwrap();
            let git = Git::find(folder.path()).unwrap().in_git_dir(folder.path());
            let run = |arguments: &[&str]| git.args(arguments).run_blocking().unwrap();
            run(&["init", "--bare", "--object-format", format.name()]);
            let objects = LooseObjects {
                folder: folder.path().join("objects"),
                format,
            };

            let first = objects.write_commit(&Files::new(), &[], "First").unwrap();
            let file = |name: &str, bytes| (name.to_owned(), objects.write_blob(bytes).unwrap());
            let files = Files::from([
                file("a.json", b"\0\xff\n"),
                file("a-1", b""),
                file("B", b""),
            ]);
            let second = objects.write_commit(&files, &[first], "Second").unwrap();

            run(&["fsck", "--strict", second.as_str()]);
            assert_eq!(
                run(&["cat-file", "blob", &format!("{second}:a.json")]),
                b"\0\xff\n"
            );
            assert_eq!(
                text_of(&run(&["rev-list", "--count", second.as_str()])),
                "2"
            );
        }
    }
}
