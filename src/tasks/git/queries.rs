//! The questions that both a run and a reader ask of Git. A run awaits the answer, and a reader blocks.

use super::command::{Git, fields};
use super::object_id::ObjectId;
use super::refs::{cleaned_ref, full_name};

/// It prints the tip, or says that there is none.
pub(super) fn ask_tip(git: &Git, branch: &str) -> Git {
    git.args(["rev-parse", "--verify", "--quiet", &full_name(branch)])
}

/// It prints the tip that the branch had when it was cleaned up, if it was since a task left it at that commit.
pub(super) fn ask_cleaned_tip(git: &Git, branch: &str, commit: &ObjectId) -> Git {
    git.args([
        "rev-parse",
        "--verify",
        "--quiet",
        &cleaned_ref(branch, commit),
    ])
}

/// It prints the checkout that is on the branch, if any is.
pub(super) fn ask_checkout_of(git: &Git, branch: &str) -> Git {
    git.args([
        "for-each-ref",
        "--format=%(worktreepath)",
        &full_name(branch),
    ])
}

pub(super) fn ask_has_object(git: &Git, id: &ObjectId) -> Git {
    git.args(["cat-file", "-e"]).args([id])
}

pub(super) fn ask_is_ancestor(git: &Git, earlier: &ObjectId, later: &ObjectId) -> Git {
    git.args(["merge-base", "--is-ancestor"])
        .args([earlier, later])
}

/// Its output is for [`paths_in`].
pub(super) fn ask_files_changed(git: &Git, from: &ObjectId, to: &ObjectId) -> Git {
    git.args([
        "diff-tree",
        "-r",
        "-z",
        "--name-only",
        "--no-renames",
        "--ignore-submodules=none",
    ])
    .args([from, to])
}

pub(super) fn paths_in(output: &[u8]) -> Vec<String> {
    let as_text = |path| String::from_utf8_lossy(path).into_owned();
    fields(output).map(as_text).collect()
}
