//! A commit that has all that it takes to go on with a task.
//!
//! Its files are the brief, the images, [those of each thread](super::thread_files) and at last the task's end. Its
//! parents are the parcel before it and the commits that those files name.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tasks::git::{Files, ObjectId, Repository};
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

    pub(super) fn files(&self) -> &Files {
        &self.files
    }

    pub(super) async fn read_all(&self) -> Result<Contents> {
        self.read_changes_since(&Files::new()).await
    }

    /// Reads only the files that are not as an earlier parcel has them.
    pub(super) async fn read_changes_since(&self, earlier: &Files) -> Result<Contents> {
        let has_changed = |(name, blob): &(&String, &ObjectId)| earlier.get(*name) != Some(blob);
        let (names, blobs): (Vec<_>, Vec<_>) = self.files.iter().filter(has_changed).unzip();
        let contents = self.repository.read_blobs(&blobs).await?;
        Ok(Contents(names.into_iter().cloned().zip(contents).collect()))
    }

    pub(super) async fn write(&mut self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.write_all(vec![(name.to_owned(), bytes)]).await
    }

    /// The parcel gets either all of these files or none.
    pub(super) async fn write_all(&mut self, files: Vec<(String, Vec<u8>)>) -> Result<()> {
        let mut written = Files::new();
        for (name, bytes) in files {
            written.insert(name, self.repository.write_blob(bytes).await?);
        }
        self.files.extend(written);
        Ok(())
    }

    /// Has the commit travel with the parcel.
    pub(super) fn add_parent(&mut self, commit: ObjectId) {
        if !self.parents.contains(&commit) {
            self.parents.push(commit);
        }
    }

    pub(super) async fn commit(&mut self) -> Result<ObjectId> {
        let (files, parents) = (self.files.clone(), self.parents.clone());
        let commit = self
            .repository
            .commit_files(files, parents, "Parcel of a task")
            .await?;
        self.parents = vec![commit.clone()];
        Ok(commit)
    }
}

/// The files that have been read from a parcel, by their names.
pub(super) struct Contents(BTreeMap<String, Vec<u8>>);

impl Contents {
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    pub(super) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.bytes(name).map(serde_json::from_slice).transpose();
        value.map_err(|cause| damaged(name, cause))
    }

    /// As [`json`](Self::json), for a file that has to be there.
    pub(super) fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.json(name)?
            .ok_or_else(|| damaged(name, "it is missing"))
    }

    pub(super) fn steered_prompts(&self) -> Result<Vec<u64>> {
        Ok(self.json(STEERED)?.unwrap_or_default())
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|cause| Error::invalid_input(format!("the task cannot be sent: {cause}")))
}

pub(super) fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    let message = format!("the task's {name} on the remote cannot be read: {cause}");
    Error::new(ErrorKind::Protocol, message)
}
