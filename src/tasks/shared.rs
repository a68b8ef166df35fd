//! What all tasks of a run share.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::checkpoint::RunRecord;
use super::git::{Repository, Source, Worktree, WorktreeFolder};
use super::options::RunOptions;
use super::programs::Programs;
use super::repositories::{Place, Repositories};
use super::scheduler::Permission;
use super::scripts::Scripts;
use super::task::Task;
use super::thread::TaskThread;
use crate::journal::Journal;
use crate::{Codex, ThreadOptions};

pub(super) struct RunShared {
    pub(super) tasks: Vec<Task>,
    pub(super) options: RunOptions,
    pub(super) codex: Codex,
    pub(super) journal: Option<Journal>,
    pub(super) scripts: Scripts,
    pub(super) interrupt: CancellationToken,
    /// `None` if no task has one.
    pub(super) worktrees: Option<Worktrees>,
}

/// One task, as the scheduler has started it.
#[derive(Clone, Copy)]
pub(super) struct Assignment<'a> {
    pub(super) run: &'a RunShared,
    pub(super) index: usize,
    pub(super) permission: Permission,
    /// The branches that it comes after, in its own repository.
    pub(super) sources: &'a [Source],
}

impl RunShared {
    pub(super) fn thread(&self, name: &str, options: ThreadOptions) -> TaskThread {
        match &self.journal {
            Some(journal) => TaskThread::Journalled(Box::new(journal.thread(name, options))),
            None => TaskThread::Plain(self.codex.start_thread(options.label(name))),
        }
    }

    /// For what is stored under a name. No turn is to run on it.
    pub(super) fn record_of(&self, name: &str) -> TaskThread {
        self.thread(name, ThreadOptions::new())
    }

    pub(super) fn repository_of(&self, index: usize) -> Option<&Repository> {
        let worktrees = self.worktrees.as_ref()?;
        Some(&worktrees.repositories[worktrees.places.get(&index)?.checkout])
    }

    pub(super) fn worktree_for(
        &self,
        index: usize,
        thread_name: &str,
        branch: Option<String>,
    ) -> Option<Worktree> {
        let worktrees = self.worktrees.as_ref()?;
        let subfolder = &worktrees.places.get(&index)?.subfolder;
        let repository = self.repository_of(index)?.clone();
        Some(Worktree::new(
            repository,
            &worktrees.folder,
            thread_name,
            subfolder,
            branch,
        ))
    }
}

pub(super) struct Worktrees {
    folder: WorktreeFolder,
    repositories: Vec<Repository>,
    places: BTreeMap<usize, Place>,
    record: RunRecord,
}

impl Worktrees {
    /// It blocks while it removes what a killed run has left.
    pub(super) fn open(
        found: Repositories,
        mut record: RunRecord,
        options: &RunOptions,
        programs: &Programs,
    ) -> Result<Option<Self>> {
        if found.places.is_empty() {
            return Ok(None);
        }
        let id = record
            .id
            .get_or_insert_with(|| format!("{:08x}", fastrand::u32(..)));
        let path = match &options.state {
            Some(state) => Ok(state.join("worktrees")),
            None => tempfile::TempDir::with_prefix("codex-worktrees-").map(tempfile::TempDir::keep),
        };
        let folder = path
            .and_then(|path| WorktreeFolder::create(&path, id))
            .context("cannot make a folder for the worktrees")?;

        let lock = Arc::default();
        let mut repositories = Vec::new();
        for (checkout, base) in found.checkouts {
            folder.recover(&checkout.git_dir);
            repositories.push(Repository::new(
                &checkout,
                base,
                programs.clone(),
                Arc::clone(&lock),
            ));
        }
        Ok(Some(Self {
            folder,
            repositories,
            places: found.places,
            record,
        }))
    }

    /// It has to be on disk before the first worktree is made, or a later run could not find that.
    pub(super) async fn store_record(&self, journal: &Journal) -> Result<()> {
        Ok(journal.set_run_record(json!(self.record)).await?)
    }

    /// Removes the worktrees that no later run could take up.
    pub(super) fn discard(&self) {
        for repository in &self.repositories {
            self.folder.discard(&repository.git_dir);
        }
    }

    pub(super) fn remove_folder(&self) {
        self.folder.remove_if_empty();
    }
}
