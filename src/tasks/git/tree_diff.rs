//! How the files of two commits differ.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command::fields;
use super::object_id::ObjectId;
use super::queries::paths_in;
use super::repository::Repository;
use crate::Result;

const NO_MODE: &str = "000000";
const SUBMODULE_MODE: &str = "160000";

/// What has become of one path.
#[derive(Clone, PartialEq)]
pub(crate) struct PathChange {
    old_mode: String,
    new_mode: String,
    old_id: String,
    pub(crate) new_id: String,
}

impl PathChange {
    pub(crate) fn is_present(&self) -> bool {
        self.new_mode != NO_MODE
    }

    pub(crate) fn was_submodule(&self) -> bool {
        self.old_mode == SUBMODULE_MODE
    }

    pub(crate) fn is_submodule(&self) -> bool {
        self.new_mode == SUBMODULE_MODE
    }
}

/// It keeps the output of Git that it was read from, so that it can be stored as that.
#[derive(Clone, Default)]
pub(crate) struct TreeDiff {
    pub(crate) raw: Vec<u8>,
    pub(crate) paths: BTreeMap<PathBuf, PathChange>,
}

impl TreeDiff {
    pub(crate) async fn between(
        repository: &Repository,
        from: &ObjectId,
        to: &ObjectId,
    ) -> Result<Self> {
        if from == to {
            return Ok(Self::default());
        }
        let flags = [
            "-r",
            "-z",
            "--raw",
            "--no-abbrev",
            "--no-renames",
            "--ignore-submodules=none",
        ];
        let git = repository
            .git
            .args(["diff-tree"])
            .args(flags)
            .args([from, to]);
        Ok(Self::parse(git.run(&repository.programs).await?))
    }

    /// The paths as text, in Git's order.
    pub(crate) fn names(&self) -> Vec<String> {
        paths_in(&self.raw).into_iter().skip(1).step_by(2).collect()
    }

    /// The input with which `git update-index -z --index-info` takes it back.
    pub(crate) fn reversal(&self) -> Vec<u8> {
        // What was added goes first, as it may stand where a file or a folder has to come back.
        let (added, others): (Vec<_>, Vec<_>) = self
            .paths
            .iter()
            .partition(|(_, it)| it.old_mode == NO_MODE);
        let mut input = Vec::new();
        for (path, change) in added.into_iter().chain(others) {
            input.extend(format!("{} {}\t", change.old_mode, change.old_id).bytes());
            input.extend(with_nuls([path]));
        }
        input
    }

    /// Each path follows a field such as `:100644 100755 OLD NEW M`.
    pub(crate) fn parse(raw: Vec<u8>) -> Self {
        let mut paths = BTreeMap::new();
        let all: Vec<_> = fields(&raw).collect();
        for pair in all.chunks_exact(2) {
            let line = String::from_utf8_lossy(pair[0]);
            let words: Vec<_> = line.trim_start_matches(':').split(' ').collect();
            if let [old_mode, new_mode, old_id, new_id, _] = words[..] {
                let change = PathChange {
                    old_mode: old_mode.to_owned(),
                    new_mode: new_mode.to_owned(),
                    old_id: old_id.to_owned(),
                    new_id: new_id.to_owned(),
                };
                paths.insert(path_of(pair[1]), change);
            }
        }
        Self { raw, paths }
    }
}

pub(crate) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The form in which Git reads paths with `-z --stdin`.
pub(crate) fn with_nuls<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for path in paths {
        bytes.extend(Path::as_os_str(path).as_bytes());
        bytes.push(0);
    }
    bytes
}
