//! A thread's files in a parcel: a copy of the thread, which is replaced, and pieces of its log, which are only added to.

use serde_json::{Value, json};

use super::parcel::{Contents, Parcel, damaged};
use crate::journal::{LogPiece, ThreadCopy};
use crate::tasks::git::{Files, ObjectId};
use crate::tasks::spec::Task;
use crate::tasks::store::{Progress, parse_part};
use crate::{Error, ErrorKind, Result};

const LOG: &str = "log-";

pub(super) struct ThreadFiles {
    /// The thread's name.
    pub(super) name: String,
    position: usize,
}

impl ThreadFiles {
    /// Those of each of the task's threads. The task's own come first.
    pub(super) fn of(task: &Task) -> Vec<Self> {
        let mut names = vec![task.name.clone()];
        if task.candidate_count() > 1 {
            names.extend(task.thread_names());
        }
        let files = |(position, name)| Self { name, position };
        names.into_iter().enumerate().map(files).collect()
    }

    pub(super) fn copy_name(&self) -> String {
        format!("thread-{}.json", self.position)
    }

    /// The pieces' names sort in the order in which they were added.
    pub(super) fn next_log_name(&self, parcel: &Parcel) -> String {
        let prefix = self.log_prefix();
        let names = parcel.files().keys();
        let count = names.filter(|name| name.starts_with(&prefix)).count();
        format!("{prefix}{count:08}.json")
    }

    fn log_prefix(&self) -> String {
        format!("{LOG}{}-", self.position)
    }

    /// The copy is from another machine, so all of it that can become an argument of Git's is checked.
    pub(super) fn read_copy(&self, contents: &Contents, task: &Task) -> Result<Option<ThreadCopy>> {
        let name = self.copy_name();
        let copy: Option<ThreadCopy> = contents.json(&name)?;
        if let Some(copy) = &copy {
            check_names(&copy.progress, task).map_err(|cause| damaged(&name, cause))?;
        }
        Ok(copy)
    }

    pub(super) fn read_log(&self, contents: &Contents) -> Result<LogPiece> {
        let prefix = self.log_prefix();
        let mut log = LogPiece::default();
        for name in contents.names().filter(|name| name.starts_with(&prefix)) {
            log.append(contents.require(name)?);
        }
        Ok(log)
    }
}

/// Whether a parcel's logs go on from those of an earlier one. They do not if its worker began from a still earlier one.
pub(super) fn continues_logs(files: &Files, earlier: &Files) -> bool {
    let mut pieces = earlier.iter().filter(|(name, _)| name.starts_with(LOG));
    pieces.all(|(name, blob)| files.get(name) == Some(blob))
}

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

pub(super) fn progress_of(thread: &ThreadCopy) -> Result<Progress> {
    parse_progress(&thread.progress)
}

fn parse_progress(json: &Value) -> Result<Progress> {
    parse_part("its progress", json.clone()).map_err(|cause| Error::new(ErrorKind::Protocol, cause))
}

/// Reading the progress checks the ids of its commits.
fn check_names(progress: &Value, task: &Task) -> Result<()> {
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
