//! A commit that has all that it takes to go on with a task.
//!
//! Its files are the brief, the images, a copy of each of the task's threads and at last its end. Its
//! parents are the snapshot before it and the commits that those files name.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::journal::ThreadCopy;
use crate::tasks::checkpoint::Checkpoint;
use crate::tasks::git::{Files, ObjectId, Repository};
use crate::tasks::task::Task;
use crate::{Error, ErrorKind, Result};

pub(super) const BRIEF: &str = "brief.json";
pub(super) const END: &str = "end.json";

pub(super) struct Snapshot {
    repository: Repository,
    files: Files,
    /// Those of the next commit.
    parents: Vec<ObjectId>,
}

impl Snapshot {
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

    /// Returns whether the file has changed.
    pub(super) async fn write(&mut self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let blob = self.repository.write_blob(bytes).await?;
        let earlier = self.files.insert(name.to_owned(), blob.clone());
        Ok(earlier != Some(blob))
    }

    /// Has the commit travel with the snapshot.
    pub(super) fn add_parent(&mut self, commit: ObjectId) {
        if !self.parents.contains(&commit) {
            self.parents.push(commit);
        }
    }

    pub(super) async fn commit(&mut self) -> Result<ObjectId> {
        let repository = &self.repository;
        let commit = repository
            .commit_files(&self.files, &self.parents, "Snapshot of a task")
            .await?;
        self.parents = vec![commit.clone()];
        Ok(commit)
    }
}

/// The name of each of the task's threads, and of its file. The task's own comes first.
pub(super) fn thread_files(task: &Task) -> Vec<(String, String)> {
    let mut names = vec![task.name.clone()];
    if task.candidates > 1 {
        names.extend(task.thread_names());
    }
    let with_file = |(position, name)| (name, format!("thread-{position}.json"));
    names.into_iter().enumerate().map(with_file).collect()
}

/// The commit that has the thread's work.
pub(super) fn commit_of(thread: &ThreadCopy) -> Result<Option<ObjectId>> {
    let change = Checkpoint::from_json(&thread.checkpoint).change;
    change.map(|change| change.commit.try_into()).transpose()
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|cause| Error::invalid_input(format!("the task cannot be sent: {cause}")))
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    let message = format!("the task's {name} on the remote cannot be read: {cause}");
    Error::new(ErrorKind::Protocol, message)
}
