//! Whether a branch can be moved without changing one of the user's checkouts.

use std::fs;
use std::path::Path;

use super::command::{git_error, text_of};
use super::refs::full_name;
use crate::Result;

/// `checkout` is the answer to [`ask_checkout_of`](super::queries::ask_checkout_of).
pub(super) fn check_is_free(git_dir: &Path, name: &str, checkout: &[u8]) -> Result<()> {
    let checkout = text_of(checkout);
    if !checkout.is_empty() {
        return Err(git_error(format!(
            "the branch {name:?} is checked out in {checkout:?}: switch to another branch there"
        )));
    }
    if is_being_rebased(git_dir, &full_name(name)) {
        return Err(git_error(format!(
            "the branch {name:?} is being rebased: finish that, or abort it"
        )));
    }
    Ok(())
}

/// A checkout that is rebasing a branch is on none, and names it only in these files.
fn is_being_rebased(git_dir: &Path, reference: &str) -> bool {
    let linked = fs::read_dir(git_dir.join("worktrees"))
        .into_iter()
        .flatten()
        .flatten();
    let checkouts = linked.map(|entry| entry.path()).chain([git_dir.to_owned()]);
    let mut files = checkouts.flat_map(|it| {
        ["rebase-merge", "rebase-apply"].map(|kind| it.join(kind).join("head-name"))
    });
    files.any(|file| fs::read_to_string(file).is_ok_and(|text| text.trim_end() == reference))
}
