//! Decides which columns of a list set task keys. It does no I/O.
//!
//! An export often has a column with a key's name and another meaning, such as a `Priority` of words.

use std::collections::BTreeMap;

use super::defaults::Templates;

/// These decide what an agent may touch and what it starts from, so a mistake in them is always refused.
const NEVER_DATA: [&str; 3] = ["after", "sandbox", "worktree"];

/// For each column that would set a key and has a value: whether any of its values fits that key.
#[derive(Default)]
pub(super) struct KeyColumns(BTreeMap<String, bool>);

impl KeyColumns {
    /// Notes a value that is not blank. `fits` is called only while the answer matters.
    pub(super) fn note(&mut self, column: &str, fits: impl FnOnce() -> bool) {
        if self.0.get(column) != Some(&true) {
            self.0
                .insert(column.to_owned(), NEVER_DATA.contains(&column) || fits());
        }
    }

    pub(super) fn is_data(&self, column: &str, templates: &Templates) -> bool {
        templates.is_only_data(column) || self.0.get(column) == Some(&false)
    }

    /// Clauses that tell the user what has been decided.
    pub(super) fn notes(&self) -> Vec<String> {
        let with_fit = |fits| {
            self.0
                .iter()
                .filter(move |(_, it)| **it == fits)
                .map(|(name, _)| name)
        };
        let keys: Vec<_> = with_fit(true).map(|name| format!("`{name}`")).collect();
        let as_data =
            |name| format!("the column `{name}` is only data, as none of its values fits that key");
        let as_keys =
            (!keys.is_empty()).then(|| format!("these columns set keys: {}", keys.join(", ")));
        as_keys
            .into_iter()
            .chain(with_fit(false).map(as_data))
            .collect()
    }
}
