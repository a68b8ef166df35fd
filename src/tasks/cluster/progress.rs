//! Reads and changes the progress in a thread's copy, which the journal knows only as JSON.

use serde_json::{Value, json};

use crate::journal::ThreadCopy;
use crate::tasks::git::ObjectId;
use crate::tasks::spec::Task;
use crate::tasks::store::{Progress, parse_part};
use crate::{Error, ErrorKind, Result};

/// The commit that has a thread's work, and that of its latest repair.
pub(super) fn commits_of(progress: &Progress) -> Vec<ObjectId> {
    let of_repair = progress
        .repairs
        .last()
        .and_then(|it| it.progress.change.as_ref());
    let changes = progress.change.iter().chain(of_repair);
    changes.map(|change| change.commit.clone()).collect()
}

/// What a worker that is lost did after its last parcel, and what that cost, is not known.
pub(super) fn mark_taken_over(thread: &mut ThreadCopy) -> Result<()> {
    let mut progress = progress_of(thread)?;
    progress.was_taken_over = true;
    thread.progress = json!(progress);
    thread.mark_cost_unknown();
    Ok(())
}

/// What has not been committed stays on the worker.
pub(super) fn leave_out_edits(thread: &mut ThreadCopy) -> Result<()> {
    let mut progress = progress_of(thread)?;
    progress.has_edits = false;
    for repair in &mut progress.repairs {
        repair.progress.has_edits = false;
    }
    thread.progress = json!(progress);
    Ok(())
}

pub(super) fn progress_of(thread: &ThreadCopy) -> Result<Progress> {
    parse_progress(&thread.progress)
}

fn parse_progress(json: &Value) -> Result<Progress> {
    parse_part("its progress", json.clone()).map_err(|cause| Error::new(ErrorKind::Protocol, cause))
}

/// Reading the progress checks the ids of its commits.
pub(super) fn check_names(progress: &Value, task: &Task) -> Result<()> {
    let progress = parse_progress(progress)?;
    let has_other_branch = progress.branch.is_some() && progress.branch != task.branch_name();
    if has_other_branch
        || progress
            .repairs
            .iter()
            .any(|it| it.progress.branch.is_some())
    {
        return Err(Error::invalid_input(
            "it names another branch than the task's",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_progress_may_name_only_commits_and_the_tasks_own_branch() {
        let task = Task::new("a", "go").worktree(true);
        let id = "1".repeat(40);
        let change = json!({"git-dir": "", "base": id, "start": id, "commit": id, "files": []});
        let mut good = json!(Progress::default());
        good["branch"] = json!("codex/a");
        good["change"] = change;
        assert!(check_names(&good, &task).is_ok());
        for pointer in ["/branch", "/change/base", "/change/start", "/change/commit"] {
            let mut bad = good.clone();
            *bad.pointer_mut(pointer).unwrap() = json!("--output=file");
            assert!(check_names(&bad, &task).is_err(), "{pointer}");
        }
    }
}
