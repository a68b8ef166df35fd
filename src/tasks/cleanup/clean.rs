//! Removes the branches whose work is merged.

use std::path::Path;

use super::survey::{OwnBranch, OwnBranches, Survey, lock};
use crate::tasks::error::{Error, Result};
use crate::tasks::git::{Branch, RefChanges, Repository};
use crate::tasks::host::with_programs;

/// What [`clean`] removes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CleanOptions {
    into: Option<String>,
    is_forced: bool,
    is_dry_run: bool,
}

impl CleanOptions {
    /// Only the branches whose work is merged.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the work has to be, to count as merged. By default that is the branch that the runs started from, its
    /// upstream, `main`, `master` or `origin/HEAD`.
    pub fn merged_into(mut self, reference: impl Into<String>) -> Self {
        self.into = Some(reference.into());
        self
    }

    /// Also removes the branches whose work is not merged.
    pub fn force(mut self, is_forced: bool) -> Self {
        self.is_forced = is_forced;
        self
    }

    /// Only says what would become of each branch.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.is_dry_run = is_dry_run;
        self
    }
}

/// One branch that [`clean`] has looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CleanedBranch {
    /// The branch.
    pub name: String,
    /// The commit that it was at.
    pub tip: String,
    /// What has become of it.
    pub fate: BranchFate,
}

/// What [`clean`] has done with a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BranchFate {
    /// The branch is removed, as its work is merged or it has none.
    Merged,
    /// The branch is removed, though its work is not merged.
    Forced,
    /// The branch stays, as its work is not merged.
    NotMerged,
    /// The branch stays even by force, as its task has work that is not on it yet.
    Unfinished,
    /// The branch stays even by force, as a checkout is on it or is rebasing it.
    CheckedOut,
}

/// Removes the branches of a state folder's tasks and landings whose work is merged, also by a rebase or a squash.
/// Their tasks keep their results and their diffs, as each tip is kept below `refs/codex-supervisor/cleaned`. It blocks.
///
/// # Errors
///
/// [`Error::Journal`], also while a run is alive.
/// [`Error::Refused`] if a repository is not where the latest run had it, and
/// [`Error::Codex`] if Git fails.
pub fn clean(state: impl AsRef<Path>, options: &CleanOptions) -> Result<Vec<CleanedBranch>> {
    let (_editor, state) = lock(state.as_ref())?;
    with_programs(async move |programs| {
        let survey = Survey::of(&state, &programs).await?;
        if let Some(git_dir) = survey.missing {
            let message = format!(
                "the repository is no longer at {git_dir:?}: a run from its new place will find it"
            );
            return Err(Error::Refused(message));
        }
        let mut cleaned = Vec::new();
        for own in survey.repositories {
            cleaned.extend(clean_repository(own, options).await?);
        }
        Ok(cleaned)
    })
}

async fn clean_repository(
    mut own: OwnBranches,
    options: &CleanOptions,
) -> Result<Vec<CleanedBranch>> {
    own.branches.retain(|branch| !branch.is_cleaned);
    own.find_merged(options.into.as_deref()).await?;
    let (mut cleaned, mut changes) = (Vec::new(), RefChanges::default());
    for branch in &own.branches {
        let Some(tip) = &branch.tip else {
            continue;
        };
        let fate = fate_of(branch, &own.repository, options).await;
        if matches!(fate, BranchFate::Merged | BranchFate::Forced) {
            changes.remove_branch(&branch.name, tip);
            changes.keep_as_cleaned(&branch.name, &branch.commit, tip);
        }
        cleaned.push(CleanedBranch {
            name: branch.name.clone(),
            tip: tip.to_string(),
            fate,
        });
    }
    if !options.is_dry_run {
        changes.make_in(&own.repository).await?;
    }
    Ok(cleaned)
}

async fn fate_of(
    branch: &OwnBranch,
    repository: &Repository,
    options: &CleanOptions,
) -> BranchFate {
    if branch.is_unfinished {
        return BranchFate::Unfinished;
    }
    if !branch.is_merged && !options.is_forced {
        return BranchFate::NotMerged;
    }
    match Branch::new(repository, &branch.name).check_is_free().await {
        Err(_) => BranchFate::CheckedOut,
        Ok(()) if branch.is_merged => BranchFate::Merged,
        Ok(()) => BranchFate::Forced,
    }
}
