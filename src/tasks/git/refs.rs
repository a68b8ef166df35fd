//! The full names of branches, and of the refs that keep commits which no branch leads to.

use super::object_id::ObjectId;

pub(super) const HEADS: &str = "refs/heads/";
pub(super) const CLEANED_REFS: &str = "refs/codex-supervisor/cleaned/";
const SHORT_ID_DIGITS: usize = 12;

pub(crate) fn full_name(branch: &str) -> String {
    format!("{HEADS}{branch}")
}

/// It keeps the tip of a branch that has been cleaned up, and shows that the task which had left the branch at that
/// commit has given the name up.
pub(super) fn cleaned_ref(branch: &str, commit: &ObjectId) -> String {
    format!(
        "{CLEANED_REFS}{branch}/{:.SHORT_ID_DIGITS$}",
        commit.as_str()
    )
}

/// It keeps the latest repair of a branch.
pub(super) fn repaired_ref(branch: &str) -> String {
    format!("refs/codex-supervisor/repaired/{branch}")
}

/// It keeps a tip that a redo or a fresh start has replaced.
pub(super) fn replaced_ref(branch: &str, tip: &ObjectId) -> String {
    format!(
        "refs/codex-supervisor/replaced/{branch}/{:.SHORT_ID_DIGITS$}",
        tip.as_str()
    )
}

/// The refs of the pushes to that remote are below this.
#[cfg(feature = "forge")]
pub(super) fn pushed_refs(remote: &str) -> String {
    format!("refs/codex-supervisor/pushed/{remote}/")
}

/// It shows that a remote's branch with that tip has nothing of anybody else's.
#[cfg(feature = "forge")]
pub(super) fn pushed_ref(remote: &str, branch: &str, tip: &ObjectId) -> String {
    format!(
        "{}{branch}/{:.SHORT_ID_DIGITS$}",
        pushed_refs(remote),
        tip.as_str()
    )
}
