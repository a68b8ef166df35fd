//! Has a state folder forget its runs. The journal goes last, so that a start which is cut off can be repeated.

use std::path::Path;

use super::survey::{Holding, survey, with_lock};
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::{Branch, Keepsake, Removal};
use crate::tasks::workspace::discard_leftovers;

/// It blocks.
pub(crate) fn start_afresh(folder: &Path) -> Result<()> {
    let unmerged = with_lock(folder, async |editor, state, programs| {
        for name in state.task_names()? {
            refuse_unless!(
                !state.record(&name)?.assignment.is_open,
                "the task {name:?} may still be with a worker: run the list without RunOptions::fresh, to finish or stop it"
            );
        }
        let (mut holdings, _) = survey(&state, &programs).await?;
        for holding in &holdings {
            check_branches_are_free(holding, false).await?;
        }
        let git_dirs = holdings.iter().map(|it| it.repository.git_dir.as_path());
        discard_leftovers(&state.run_record, folder, git_dirs).map_err(Error::refused)?;

        let mut unmerged = 0;
        for holding in &mut holdings {
            check_branches_are_free(holding, true).await?;
            unmerged += remove_branches(holding).await?;
        }
        drop(state);
        editor.delete_journal()?;
        Ok(unmerged)
    })?;
    if unmerged > 0 {
        tracing::info!(
            "branches that were not merged, and are kept below refs/codex-supervisor/replaced: {unmerged}"
        );
    }
    Ok(())
}

/// The branch of an unfinished task may be checked out in that task's own worktree, until that is discarded.
async fn check_branches_are_free(holding: &Holding, are_unfinished: bool) -> Result<()> {
    for branch in holding
        .branches
        .iter()
        .filter(|it| it.tip.is_some() && it.is_unfinished == are_unfinished)
    {
        Branch::new(&holding.repository, &branch.name)
            .check_is_free()
            .await
            .map_err(Error::refused)?;
    }
    Ok(())
}

/// Returns how many had work that is not merged.
async fn remove_branches(holding: &mut Holding) -> Result<usize> {
    holding.find_merged(None).await?;
    let removals: Vec<_> = holding
        .branches
        .iter()
        .map(|branch| Removal {
            branch: branch.name.clone(),
            tip: branch.tip.clone(),
            keepsake: if branch.is_merged {
                Keepsake::Nothing
            } else {
                Keepsake::Replaced
            },
        })
        .collect();
    holding.repository.remove_branches(&removals).await?;
    Ok(holding
        .branches
        .iter()
        .filter(|it| it.tip.is_some() && !it.is_merged)
        .count())
}
