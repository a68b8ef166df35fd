//! Picks tasks by their names, or by globs over those. It does no I/O.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use glob::Pattern;

/// The positions of the names that any pattern picks. A pattern that is a name picks that alone, and one that
/// picks nothing is an error. A `*` matches a `/` too.
pub(crate) fn select(patterns: &[impl AsRef<str>], names: &[&str]) -> Result<BTreeSet<usize>> {
    let positions: HashMap<_, _> = names.iter().copied().zip(0..).collect();
    let mut selected = BTreeSet::new();
    for pattern in patterns.iter().map(AsRef::as_ref) {
        if let Some(&position) = positions.get(pattern) {
            selected.insert(position);
            continue;
        }
        let glob = Pattern::new(pattern).ok();
        let is_match = |position: &usize| {
            glob.as_ref()
                .is_some_and(|glob| glob.matches(names[*position]))
        };
        let matches: Vec<_> = (0..names.len()).filter(is_match).collect();
        ensure!(!matches.is_empty(), "there is no task {pattern:?}");
        selected.extend(matches);
    }
    Ok(selected)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_wins_over_a_glob() {
        let names = ["app/[id].ts", "app/i.ts", "app/d.ts", "lib/[.ts"];
        let picked = |patterns: &[&str]| select(patterns, &names).map(Vec::from_iter).ok();
        assert_eq!(picked(&["app/[id].ts"]), Some(vec![0]));
        assert_eq!(picked(&["app/[di].ts"]), Some(vec![1, 2]));
        assert_eq!(picked(&["lib/[.ts", "a*d.ts"]), Some(vec![2, 3]));
        assert_eq!(picked(&["*", "typo"]), None);
    }
}
