//! Removes branches, and keeps commits under refs of our own.

use super::object_id::ObjectId;
#[cfg(feature = "forge")]
use super::refs::pushed_ref;
use super::refs::{cleaned_ref, full_name, repaired_ref, replaced_ref};
use super::repository::Repository;
use crate::Result;

/// Changes to refs that Git makes all at once or not at all.
#[derive(Default)]
pub(crate) struct RefChanges(String);

impl RefChanges {
    /// No change is made unless the branch is still at that tip.
    pub(crate) fn remove_branch(&mut self, branch: &str, tip: &ObjectId) {
        self.0 += &format!("delete {} {tip}\n", full_name(branch));
    }

    /// `commit` is where the branch's task has left it.
    pub(crate) fn keep_as_cleaned(&mut self, branch: &str, commit: &ObjectId, tip: &ObjectId) {
        self.0 += &format!("update {} {tip}\n", cleaned_ref(branch, commit));
    }

    /// Returns the name of the ref that keeps the tip.
    pub(crate) fn keep_as_replaced(&mut self, branch: &str, tip: &ObjectId) -> String {
        let name = replaced_ref(branch, tip);
        self.0 += &format!("update {name} {tip}\n");
        name
    }

    /// Removes the refs that only keep what a journal says of the branch.
    pub(crate) fn forget(&mut self, branch: &str, commit: &ObjectId) {
        self.0 += &format!(
            "delete {}\ndelete {}\n",
            cleaned_ref(branch, commit),
            repaired_ref(branch)
        );
    }

    #[cfg(feature = "forge")]
    pub(super) fn keep_as_pushed(&mut self, remote: &str, branch: &str, tip: &ObjectId) {
        self.0 += &format!("update {} {tip}\n", pushed_ref(remote, branch, tip));
    }

    #[cfg(feature = "forge")]
    pub(super) fn forget_pushed(&mut self, remote: &str, branch: &str, tip: &ObjectId) {
        self.0 += &format!("delete {}\n", pushed_ref(remote, branch, tip));
    }

    pub(crate) async fn make_in(self, repository: &Repository) -> Result<()> {
        let git = repository
            .git
            .args(["update-ref", "--no-deref", "--stdin"])
            .input(self.0);
        git.run(&repository.programs).await.map(drop)
    }
}
