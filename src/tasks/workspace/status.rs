//! How the files of a worktree differ from a commit.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::Result;
use crate::tasks::git::{Git, ObjectId, fields};
use crate::tasks::host::Programs;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Modified,
    Deleted,
    Untracked,
    /// An untracked folder with a `.git` of its own, into which Git does not look.
    Repository,
    /// A file, or a folder with all that is in it.
    Ignored,
}

pub(super) struct Entry {
    /// It is relative to the worktree.
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
}

impl Entry {
    pub(super) fn is_changed_ignore_file(&self) -> bool {
        self.kind != Kind::Ignored && self.path.ends_with(".gitignore")
    }
}

/// It first resets the index to the commit, so that it makes no difference what anyone has staged.
pub(super) async fn status(
    git: &Git,
    commit: &ObjectId,
    programs: &Programs,
) -> Result<Vec<Entry>> {
    git.args(["read-tree", "--reset", commit.as_str()])
        .run(programs)
        .await?;
    // To look into a submodule, Git would run there with a config that the agent can write.
    let flags = [
        "--untracked-files=all",
        "--ignored=matching",
        "--ignore-submodules=all",
        "--no-renames",
    ];
    let output = git
        .args(["status", "--porcelain", "-z"])
        .args(flags)
        .run(programs)
        .await?;
    Ok(fields(&output).filter_map(parse_entry).collect())
}

/// The first letter compares the index with `HEAD`, which is of no interest.
fn parse_entry(field: &[u8]) -> Option<Entry> {
    let [_, letter, b' ', path @ ..] = field else {
        return None;
    };
    let kind = match letter {
        b' ' => return None,
        b'!' => Kind::Ignored,
        b'?' if path.ends_with(b"/") => Kind::Repository,
        b'?' => Kind::Untracked,
        b'D' => Kind::Deleted,
        _ => Kind::Modified,
    };
    let path = OsStr::from_bytes(path.strip_suffix(b"/").unwrap_or(path)).into();
    Some(Entry { path, kind })
}
