//! Merges without a worktree.

use std::fmt;

use super::branch::Branch;
use super::change::Source;
use super::command::{fields, text_of};
use super::merge_rules::MergeRules;
use super::object_id::ObjectId;
use super::repository::Repository;
use crate::{Error, ErrorKind, Result};

/// How many files a conflict names.
const MAX_NAMED_FILES: usize = 50;

/// The files in which two commits conflict.
pub(crate) struct Conflict(Vec<String>);

impl Conflict {
    /// `what` is a clause such as "a conflicts with b".
    pub(crate) fn to_error(&self, what: fmt::Arguments<'_>) -> Error {
        let mut files = self.0[..self.0.len().min(MAX_NAMED_FILES)].join(", ");
        if self.0.len() > MAX_NAMED_FILES {
            files += &format!(", and {} more", self.0.len() - MAX_NAMED_FILES);
        }
        Error::new(ErrorKind::MergeConflict, format!("{what}, in: {files}"))
    }
}

pub(crate) struct MergedTree {
    /// It has markers where lines conflict.
    pub(crate) tree: ObjectId,
    /// The files that conflict. Git names none for some conflicts of folders.
    pub(crate) conflicts: Option<Vec<String>>,
}

/// A commit, or else a conflict.
pub(crate) type Merged = Result<ObjectId, Conflict>;

/// Adds the work of these tasks to `start`. Without that, it begins with the first of them, and with
/// none of them it is the base.
pub(crate) async fn merge_sources(
    repository: &Repository,
    mut start: Option<ObjectId>,
    sources: &[&Source],
) -> Result<ObjectId> {
    let is_new_start = start.is_none();
    for Source { branch, commit, .. } in sources {
        // The user may have added to the branch, to settle a conflict, or may have deleted it.
        let earlier = Branch::new(repository, branch);
        let tip = match earlier.tip().await? {
            Some(tip) if tip == *commit => tip,
            Some(tip) => earlier.cleaned_tip(commit).await?.unwrap_or(tip),
            None => earlier
                .tip_on_remote(commit)
                .await?
                .unwrap_or_else(|| commit.clone()),
        };
        let Some(ours) = start else {
            start = Some(tip);
            continue;
        };
        let merged = merge(repository, ours, tip, &format!("Merge branch '{branch}'")).await?;
        start = Some(merged.map_err(|conflict| {
            conflict.to_error(format_args!(
                "the branch {branch:?} conflicts with those named before it in `after`"
            ))
        })?);
    }

    let base = &repository.base;
    match start {
        None => Ok(base.clone()),
        Some(start) if is_new_start && sources.iter().all(|source| source.base != *base) => {
            let merged = merge(repository, start, base.clone(), "Merge the new base").await?;
            merged.map_err(|conflict| {
                conflict.to_error(format_args!(
                    "take the tasks whose work the new base has already out of `after`, and redo the others: they conflict with that base"
                ))
            })
        }
        Some(start) => Ok(start),
    }
}

/// A commit that has the work of both. It is one of them if that has the other's already.
pub(crate) async fn merge(
    repository: &Repository,
    ours: ObjectId,
    theirs: ObjectId,
    message: &str,
) -> Result<Merged> {
    let common = repository.git.args(["merge-base"]).args([&ours, &theirs]);
    let common = ObjectId::from_output(&common.run(&repository.programs).await?)?;
    if common == theirs {
        return Ok(Ok(ours));
    }
    if common == ours {
        return Ok(Ok(theirs));
    }
    match merge_trees(repository, &ours, &theirs).await? {
        Ok(tree) => Ok(Ok(repository
            .commit_tree(&tree, &[&ours, &theirs], message)
            .await?)),
        Err(conflict) => Ok(Err(conflict)),
    }
}

/// Makes the change from `parent` to `commit` once more, on top of `tip`. It is the tip itself if that
/// has the change already.
pub(crate) async fn replay(
    repository: &Repository,
    (parent, commit): (&ObjectId, &ObjectId),
    tip: &ObjectId,
    message: &str,
) -> Result<Merged> {
    // Before 2.40, Git cannot be told a merge's base. A stand-in for the tip makes that `parent`.
    let tree_of_tip = repository.tree_of(tip).await?;
    let stand_in = repository
        .commit_tree(&tree_of_tip, &[parent], "Stand-in")
        .await?;
    match merge_trees(repository, &stand_in, commit).await? {
        Ok(tree) if tree == tree_of_tip => Ok(Ok(tip.clone())),
        Ok(tree) => Ok(Ok(repository.commit_tree(&tree, &[tip], message).await?)),
        Err(conflict) => Ok(Err(conflict)),
    }
}

async fn merge_trees(
    repository: &Repository,
    ours: &ObjectId,
    theirs: &ObjectId,
) -> Result<Result<ObjectId, Conflict>> {
    let rules = MergeRules::of(repository, ours).await?;
    let merged = merge_trees_by(&rules, repository, ours, theirs).await?;
    Ok(match merged.conflicts {
        Some(files) => Err(Conflict(files)),
        None => Ok(merged.tree),
    })
}

pub(super) async fn merge_trees_by(
    rules: &MergeRules,
    repository: &Repository,
    ours: &ObjectId,
    theirs: &ObjectId,
) -> Result<MergedTree> {
    let git = rules.git.args([
        "merge-tree",
        "--write-tree",
        "--name-only",
        "--no-messages",
        "-z",
    ]);
    let git = git.args([ours, theirs]);
    let captured = git.capture(&repository.programs).await?;
    let has_conflicts = captured.exit_code() == Some(1) && !captured.stdout.is_empty();
    let output = match has_conflicts {
        true => captured.stdout,
        false => git.output_of(captured)?,
    };
    let mut fields = fields(&output);
    Ok(MergedTree {
        tree: ObjectId::from_output(fields.next().unwrap_or_default())?,
        conflicts: has_conflicts.then(|| fields.map(text_of).collect()),
    })
}
