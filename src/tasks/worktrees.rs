//! The repositories of a run, and the folder that has its worktrees.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use super::checkpoint::RunRecord;
use super::git::{Repository, Worktree, WorktreeFolder};
use super::options::RunOptions;
use super::programs::Programs;
use super::repositories::{Place, Repositories};
use super::task::Task;
use crate::journal::Journal;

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
        let is_new = record.id.is_none();
        let id = record
            .id
            .get_or_insert_with(|| format!("{:08x}", fastrand::u32(..)));
        if is_new
            && let Some(state) = &options.state
            && found.contain(state)
        {
            record.worktree_folder = folder_outside_checkout(id);
        }
        let path = match (&record.worktree_folder, &options.state) {
            (Some(folder), _) => Ok(PathBuf::from(folder)),
            (None, Some(state)) => Ok(state.join("worktrees")),
            (None, None) => TempDir::with_prefix("codex-worktrees-").map(TempDir::keep),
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

    pub(super) fn repository_of(&self, index: usize) -> Option<&Repository> {
        Some(&self.repositories[self.places.get(&index)?.checkout])
    }

    pub(super) fn worktree_for(
        &self,
        index: usize,
        thread_name: &str,
        branch: Option<String>,
    ) -> Option<Worktree> {
        let subfolder = &self.places.get(&index)?.subfolder;
        let repository = self.repository_of(index)?.clone();
        Some(Worktree::new(
            repository,
            &self.folder,
            thread_name,
            subfolder,
            branch,
        ))
    }

    /// Sentences on the worktrees that a killed run has left for tasks that are no longer listed.
    pub(super) fn notes_on_strays(&self, tasks: &[Task]) -> Vec<String> {
        let note = |path| {
            format!(
                "the worktree {path:?} is that of a task which has left the list, and may hold \
                 edits: list the task again, or use `git worktree remove --force`"
            )
        };
        let strays = self
            .folder
            .others_than(tasks.iter().flat_map(Task::thread_names));
        strays.into_iter().map(note).collect()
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

/// Tools such as Node and Cargo search parent folders, so a check in a worktree inside the user's
/// checkout could test that checkout's files. A temp folder would not outlast a reboot.
fn folder_outside_checkout(run_id: &str) -> Option<String> {
    let create = || {
        let path = users_state_folder()?.join(format!("codex-supervisor/worktrees-{run_id}"));
        WorktreeFolder::create(&path, run_id)?;
        let text = path.into_os_string().into_string();
        text.map_err(|_| io::Error::other("its name is not UTF-8"))
    };
    create()
        .inspect_err(|cause| {
            tracing::warn!(
                "cannot use ~/.local/state ({cause}), so the worktrees are inside your checkout, \
                 whose files a check may find: put --state outside it"
            );
        })
        .ok()
}

fn users_state_folder() -> io::Result<PathBuf> {
    match (env::var_os("XDG_STATE_HOME"), env::home_dir()) {
        (Some(folder), _) if Path::new(&folder).is_absolute() => Ok(folder.into()),
        (_, Some(home)) if home.is_absolute() => Ok(home.join(".local/state")),
        _ => Err(io::Error::other("there is no home folder")),
    }
}
