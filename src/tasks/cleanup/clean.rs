//! Removes the branches whose work is merged.

use std::path::Path;

use super::survey::{Holding, OwnBranch, survey, with_lock};
use crate::tasks::error::{Result, refuse_unless};
use crate::tasks::git::{Branch, Keepsake, Removal, Repository};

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
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BranchFate {
    /// It is removed, as its work is merged or it has none.
    Merged,
    /// It is removed, though its work is not merged.
    Forced,
    /// It stays, as its work is not merged.
    NotMerged,
    /// It stays even by force, for this reason.
    InUse(String),
}

/// Removes the branches of a state folder's tasks and landings whose work is merged, also by a rebase or a squash.
/// Their tasks keep their results and their diffs, as each tip is kept below `refs/codex-supervisor/cleaned`. It blocks.
///
/// # Errors
///
/// [`Error::Journal`](crate::tasks::Error::Journal), also while a run is alive.
/// [`Error::Refused`](crate::tasks::Error::Refused) if a repository is not where the latest run had it, and
/// [`Error::Codex`](crate::tasks::Error::Codex) if Git fails.
pub fn clean(state: impl AsRef<Path>, options: &CleanOptions) -> Result<Vec<CleanedBranch>> {
    with_lock(state.as_ref(), async |_lock, state, programs| {
        let (holdings, missing) = survey(&state, &programs).await?;
        refuse_unless!(
            missing.is_empty(),
            "the repository is no longer at {:?}: a run from its new place will find it",
            missing[0]
        );
        let mut cleaned = Vec::new();
        for holding in holdings {
            cleaned.extend(clean_repository(holding, options).await?);
        }
        Ok(cleaned)
    })
}

async fn clean_repository(
    mut holding: Holding,
    options: &CleanOptions,
) -> Result<Vec<CleanedBranch>> {
    holding.find_merged(options.into.as_deref()).await?;
    let (mut cleaned, mut removals) = (Vec::new(), Vec::new());
    for branch in holding.branches {
        let Some(tip) = branch.tip.as_ref().map(ToString::to_string) else {
            continue;
        };
        let fate = fate_of(&branch, &holding.repository, options).await;
        if matches!(fate, BranchFate::Merged | BranchFate::Forced) {
            removals.push(Removal {
                branch: branch.name.clone(),
                tip: branch.tip,
                keepsake: Keepsake::Cleaned,
            });
        }
        cleaned.push(CleanedBranch {
            name: branch.name,
            tip,
            fate,
        });
    }
    if !options.is_dry_run {
        holding.repository.remove_branches(&removals).await?;
    }
    Ok(cleaned)
}

async fn fate_of(
    branch: &OwnBranch,
    repository: &Repository,
    options: &CleanOptions,
) -> BranchFate {
    if branch.is_unfinished {
        return BranchFate::InUse("its task has work that is not on it yet".to_owned());
    }
    if !branch.is_merged && !options.is_forced {
        return BranchFate::NotMerged;
    }
    match Branch::new(repository, &branch.name).check_is_free().await {
        Err(cause) => BranchFate::InUse(cause.to_string()),
        Ok(()) if branch.is_merged => BranchFate::Merged,
        Ok(()) => BranchFate::Forced,
    }
}
