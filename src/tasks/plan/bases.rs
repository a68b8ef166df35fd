//! Decides from which commit the tasks of a checkout start.
//!
//! A state folder keeps that commit, so that all tasks of a list start alike however long the list
//! takes, and wherever the repository is by then.

use std::path::Path;

use super::changes::EarlierRuns;
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::{Base, Checkout, ObjectId};
use crate::tasks::options::RunOptions;

/// Whether the user means the base that the options name, and not the one that is kept. The same
/// command again does not, even if that name has moved since, unless it follows a redo.
pub(super) fn asks_for_new_base(options: &RunOptions, earlier: &EarlierRuns) -> bool {
    let kept_name = earlier.run_record.base_name.as_ref();
    let is_new_name = |name| kept_name.is_some_and(|kept| kept != name);
    options
        .base
        .as_ref()
        .is_some_and(|name| earlier.has_redo || is_new_name(name))
}

/// Returns the base, and notes it in the run's record. `former_directory` is where one of the
/// checkout's tasks has run, if that was somewhere else.
pub(super) fn choose_base(
    checkout: &Checkout,
    former_directory: Option<&str>,
    (options, is_new_asked_for): (&RunOptions, bool),
    earlier: &mut EarlierRuns,
) -> Result<Base> {
    let root = checkout.root.to_string_lossy().into_owned();
    let name = options.base.as_deref().unwrap_or("HEAD");
    let named = checkout.resolve(name).map_err(Error::refused);
    let kept = match earlier.run_record.bases.get(&root) {
        Some(kept) => Some(kept.clone()),
        None => take_base_of_former_root(checkout, former_directory, earlier)?,
    };

    let base = match kept {
        None => named.clone()?,
        Some(kept) if named.as_ref().ok() == Some(&kept) => kept,
        Some(kept) => {
            let is_missing = !checkout.has_commit(&kept).map_err(Error::refused)?;
            refuse_unless!(
                !is_missing || options.base.is_some(),
                "the repository {root:?} lacks the commit {kept}, from which the tasks of this state \
                 folder start: fetch that commit, name another with RunOptions::base, or use another state folder"
            );
            if is_missing || is_new_asked_for {
                let base = named.clone()?;
                earlier.notes.push(format!(
                    "tasks that begin or are redone now start from {base}; the others keep the base that they began with"
                ));
                base
            } else {
                earlier.notes.push(format!(
                    "tasks still start from {kept}, which this state folder has kept as its base, though {name:?} is another commit"
                ));
                kept
            }
        }
    };
    let record = &mut earlier.run_record;
    if named.as_ref().is_ok_and(|named| *named == base) {
        record.base_name = Some(name.to_owned());
    }
    if record
        .bases
        .insert(root.clone(), base.clone())
        .is_some_and(|kept| kept != base)
    {
        record.base_branches.remove(&root);
    }
    // An earlier release has kept no branch, and the one that is named may have moved on since.
    if !record.base_branches.contains_key(&root)
        && named.is_ok_and(|named| named == base || checkout.is_ancestor(&base, &named))
        && let Some(branch) = checkout.branch_named(name)
    {
        record.base_branches.insert(root.clone(), branch);
    }
    Ok(Base {
        commit: base,
        branch: record.base_branches.get(&root).cloned(),
    })
}

/// As [`choose_base`], for the tasks that name this base themselves. Only a redo resolves it anew.
pub(super) fn choose_own_base(
    checkout: &Checkout,
    name: &str,
    earlier: &mut EarlierRuns,
) -> Result<Base> {
    let root = checkout.root.to_string_lossy().into_owned();
    let all = &mut earlier.run_record.own_bases;
    // A root that is gone may be where this repository was before it was moved.
    let is_here = |(place, _): &(&String, _)| **place == root || !Path::new(place).exists();
    let mut kept = all
        .iter()
        .filter(is_here)
        .filter_map(|(place, bases)| Some((*place == root, bases.get(name)?)))
        .collect::<Vec<_>>();
    kept.retain(|(_, commit)| !earlier.has_redo && checkout.has_commit(commit).unwrap_or(false));
    let commit = match kept
        .into_iter()
        .max_by_key(|(is_this_root, _)| *is_this_root)
    {
        Some((_, commit)) => commit.clone(),
        None => checkout.resolve(name).map_err(Error::refused)?,
    };
    all.entry(root)
        .or_default()
        .insert(name.to_owned(), commit.clone());
    Ok(Base {
        commit,
        branch: checkout.branch_named(name),
    })
}

/// The base that was kept for this repository before it was moved or cloned, if it was.
fn take_base_of_former_root(
    checkout: &Checkout,
    former_directory: Option<&str>,
    earlier: &mut EarlierRuns,
) -> Result<Option<ObjectId>> {
    let mut former_root = None;
    // The roots are sorted, so of two that are nested the inner one wins.
    for (root, base) in &earlier.run_record.bases {
        let is_former = match former_directory {
            Some(directory) => Path::new(directory).starts_with(root),
            None => {
                !Path::new(root).exists() && checkout.has_commit(base).map_err(Error::refused)?
            }
        };
        if is_former {
            former_root = Some(root.clone());
        }
    }
    let Some(former_root) = former_root else {
        return Ok(None);
    };
    earlier.notes.push(format!(
        "earlier runs had the repository at {former_root:?}, and this one has it at {:?}",
        checkout.root
    ));
    let record = &mut earlier.run_record;
    if let Some(branch) = record.base_branches.remove(&former_root) {
        let root = checkout.root.to_string_lossy().into_owned();
        record.base_branches.insert(root, branch);
    }
    Ok(record.bases.remove(&former_root))
}
