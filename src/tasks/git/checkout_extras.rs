//! Finds what a user's checkout has besides the files of its commit. It blocks.

use std::path::Path;

use super::command::{Git, fields, text_of};
use super::repository::Repository;
use crate::Result;

/// The user's Git, in the root of their checkout.
pub(crate) struct CheckoutExtras(Git);

impl CheckoutExtras {
    pub(crate) fn of(repository: &Repository, root: &Path) -> Self {
        Self(repository.plain_git.in_folder(root))
    }

    /// Each filter of the config that writes a tracked file, and the first such file.
    pub(crate) fn first_filtered_files(&self) -> Result<Vec<(String, String)>> {
        let list = self.0.args([
            "config",
            "--null",
            "--name-only",
            "--get-regexp",
            r"^filter\..+\.(smudge|process)$",
        ]);
        let keys = list.try_run_blocking()?.unwrap_or_default();
        let mut found = Vec::new();
        for key in fields(&keys).map(text_of) {
            let filter = key
                .strip_prefix("filter.")
                .and_then(|rest| rest.rsplit_once('.'))
                .unwrap_or_default()
                .0;
            let files = self
                .0
                .args(["ls-files", "-z", "--", &format!(":(attr:filter={filter})")])
                .run_blocking();
            // Git has no way to ask for a filter with an odd name.
            found.extend(
                fields(&files.unwrap_or_default())
                    .next()
                    .map(|file| (filter.to_owned(), text_of(file))),
            );
        }
        Ok(found)
    }

    pub(crate) fn has_filled_submodule(&self) -> Result<bool> {
        let list = self
            .0
            .args(["config", "--local", "--get-regexp", r"^submodule\..+\.url$"]);
        Ok(list.try_run_blocking()?.is_some())
    }
}
