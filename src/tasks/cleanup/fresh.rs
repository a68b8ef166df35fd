//! Has a state folder forget its runs. The journal goes last, so that a start which is cut off can be repeated.

use std::path::Path;

use super::survey::{OwnBranch, OwnBranches, Survey, lock};
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::{Branch, RefChanges};
use crate::tasks::host::with_programs;
use crate::tasks::workspace::discard_leftovers;

/// Removes the folder's worktrees, its branches and its journal. It blocks.
pub(crate) fn start_afresh(folder: &Path) -> Result<()> {
    let (editor, state) = lock(folder)?;
    for name in state.task_names()? {
        refuse_unless!(
            !state.record(&name)?.assignment.is_open,
            "the task {name:?} may still be with a worker: run the list without RunOptions::fresh, to finish or stop it"
        );
    }
    let kept_refs = with_programs(async move |programs| {
        let repositories = Survey::of(&state, &programs).await?.repositories;
        // The branch of an unfinished task is checked out in that task's own worktree, until that is discarded.
        check_are_free(&repositories, |branch| !branch.is_unfinished).await?;
        let git_dirs = repositories
            .iter()
            .map(|own| own.repository.git_dir.as_path());
        discard_leftovers(&state.run_record, folder, git_dirs).map_err(Error::refused)?;
        check_are_free(&repositories, |branch| branch.is_unfinished).await?;

        let mut kept_refs = Vec::new();
        for own in repositories {
            kept_refs.extend(remove_branches(own).await?);
        }
        Ok(kept_refs)
    })?;
    editor.delete_journal()?;
    if let Some(first) = kept_refs.first() {
        tracing::info!(
            "branches that were not merged: {}; each is kept under a ref such as {first}",
            kept_refs.len()
        );
    }
    Ok(())
}

async fn check_are_free(
    repositories: &[OwnBranches],
    is_meant: fn(&OwnBranch) -> bool,
) -> Result<()> {
    for own in repositories {
        for branch in own
            .branches
            .iter()
            .filter(|branch| branch.present_tip().is_some() && is_meant(branch))
        {
            Branch::new(&own.repository, &branch.name)
                .check_is_free()
                .await
                .map_err(Error::refused)?;
        }
    }
    Ok(())
}

/// Returns the refs that keep the work which is not merged, also that of a branch which was cleaned up by force.
async fn remove_branches(mut own: OwnBranches) -> Result<Vec<String>> {
    own.find_merged(None).await?;
    let (mut kept_refs, mut changes) = (Vec::new(), RefChanges::default());
    for branch in &own.branches {
        if let Some(tip) = branch.present_tip() {
            changes.remove_branch(&branch.name, tip);
        }
        if let Some(tip) = branch.tip.as_ref().filter(|_| !branch.is_merged) {
            kept_refs.push(changes.keep_as_replaced(&branch.name, tip));
        }
        changes.forget(&branch.name, &branch.commit);
    }
    changes.make_in(&own.repository).await?;
    Ok(kept_refs)
}
