//! A commit that has all that it takes to go on with a task.
//!
//! Its files are the brief, the images, a copy of each of the task's threads and at last its end. Its
//! parents are the parcel before it and the commits that those files name.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::journal::ThreadCopy;
use crate::tasks::git::{Files, ObjectId, Repository};
use crate::tasks::spec::Task;
use crate::tasks::store::{Progress, parse_part};
use crate::{Error, ErrorKind, Result};

pub(super) const BRIEF: &str = "brief.json";
/// The ids of the prompts that were steered into finished turns.
pub(super) const STEERED: &str = "steered.json";
pub(super) const END: &str = "end.json";

pub(super) struct Parcel {
    repository: Repository,
    files: Files,
    /// Those of the next commit.
    parents: Vec<ObjectId>,
}

impl Parcel {
    pub(super) fn new(repository: Repository) -> Self {
        Self {
            repository,
            files: Files::new(),
            parents: Vec::new(),
        }
    }

    pub(super) async fn open(repository: Repository, commit: &ObjectId) -> Result<Self> {
        Ok(Self {
            files: repository.files_of(commit).await?,
            parents: vec![commit.clone()],
            repository,
        })
    }

    /// For the same repository with other settings.
    pub(super) fn in_repository(self, repository: Repository) -> Self {
        Self { repository, ..self }
    }

    pub(super) async fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self.files.get(name) {
            Some(blob) => self.repository.read_blob(blob).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(bytes) = self.read(name).await? else {
            return Ok(None);
        };
        serde_json::from_slice(&bytes).map_err(|cause| damaged(name, cause))
    }

    /// As [`read_json`](Self::read_json), for a file that has to be there.
    pub(super) async fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let value = self.read_json(name).await?;
        value.ok_or_else(|| damaged(name, "it is missing"))
    }

    /// The copy of one of the task's threads. It is from another machine, so all of it that can become
    /// an argument of Git's is checked.
    pub(super) async fn read_thread(&self, name: &str, task: &Task) -> Result<Option<ThreadCopy>> {
        let thread: Option<ThreadCopy> = self.read_json(name).await?;
        if let Some(thread) = &thread {
            check_names(&thread.progress, task).map_err(|cause| damaged(name, cause))?;
        }
        Ok(thread)
    }

    pub(super) async fn steered_prompts(&self) -> Result<Vec<u64>> {
        Ok(self.read_json(STEERED).await?.unwrap_or_default())
    }

    /// Returns whether the file has changed.
    pub(super) async fn write(&mut self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let blob = self.repository.write_blob(bytes).await?;
        let earlier = self.files.insert(name.to_owned(), blob.clone());
        Ok(earlier != Some(blob))
    }

    /// Has the commit travel with the parcel.
    pub(super) fn add_parent(&mut self, commit: ObjectId) {
        if !self.parents.contains(&commit) {
            self.parents.push(commit);
        }
    }

    /// As [`add_parent`](Self::add_parent) for the thread's work. No branch keeps a candidate's commit,
    /// so Git may have pruned it.
    pub(super) async fn add_work_of(&mut self, thread: &ThreadCopy) -> Result<()> {
        for commit in commits_of(&progress_of(thread)?) {
            if self.repository.has_commit(&commit).await? {
                self.add_parent(commit);
            }
        }
        Ok(())
    }

    pub(super) async fn commit(&mut self) -> Result<ObjectId> {
        let repository = &self.repository;
        let commit = repository
            .commit_files(&self.files, &self.parents, "Parcel of a task")
            .await?;
        self.parents = vec![commit.clone()];
        Ok(commit)
    }
}

/// The name of each of the task's threads, and of its file. The task's own comes first.
pub(super) fn thread_files(task: &Task) -> Vec<(String, String)> {
    let mut names = vec![task.name.clone()];
    if task.candidate_count() > 1 {
        names.extend(task.thread_names());
    }
    let with_file = |(position, name)| (name, format!("thread-{position}.json"));
    names.into_iter().enumerate().map(with_file).collect()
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

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|cause| Error::invalid_input(format!("the task cannot be sent: {cause}")))
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    let message = format!("the task's {name} on the remote cannot be read: {cause}");
    Error::new(ErrorKind::Protocol, message)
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
