//! The repositories of a run, and the folder that has its worktrees.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, io};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::checkpoint::RunRecord;
use super::git::{Repository, Worktree, WorktreeFolder};
use super::programs::Programs;
use super::repositories::{Place, Repositories};
use super::task::Task;

pub(super) struct Worktrees {
    programs: Programs,
    /// It is made for the first task that has a worktree.
    folder: Option<WorktreeFolder>,
    repositories: Vec<Repository>,
    lock: Arc<tokio::sync::Mutex<()>>,
    /// By the position of each task that has a worktree.
    places: BTreeMap<usize, Place>,
}

/// Where one task's worktrees come from, and where they go.
pub(super) struct Site {
    pub(super) repository: Repository,
    pub(super) folder: WorktreeFolder,
    /// The task's working directory, from the repository's root.
    pub(super) subfolder: PathBuf,
}

impl Site {
    pub(super) fn worktree_for(&self, thread_name: &str, branch: Option<String>) -> Worktree {
        Worktree::new(
            self.repository.clone(),
            &self.folder,
            thread_name,
            &self.subfolder,
            branch,
        )
    }
}

impl Worktrees {
    pub(super) fn new(programs: Programs) -> Self {
        Self {
            programs,
            folder: None,
            repositories: Vec::new(),
            lock: Arc::default(),
            places: BTreeMap::new(),
        }
    }

    /// Takes in the tasks from that position on. It blocks while it removes what a killed run has left.
    ///
    /// The record has to be on disk before their first worktree is made, or a later run could not find that.
    pub(super) fn add(
        &mut self,
        found: Repositories,
        first_index: usize,
        record: &mut RunRecord,
        state: Option<&Path>,
    ) -> Result<()> {
        if found.places.is_empty() {
            return Ok(());
        }
        let folder = match self.folder.clone() {
            Some(folder) => folder,
            None => create_folder(&found, record, state)
                .context("cannot make a folder for the worktrees")?,
        };
        for (index, mut place) in found.places {
            place.checkout += self.repositories.len();
            self.places.insert(first_index + index, place);
        }
        for (checkout, base) in found.checkouts {
            // In a repository that is in use, a worktree that is half made is no leftover.
            if self
                .repositories
                .iter()
                .all(|known| known.git_dir != checkout.git_dir)
            {
                folder.recover(&checkout.git_dir);
            }
            let programs = self.programs.clone();
            self.repositories.push(Repository::new(
                &checkout,
                base,
                programs,
                self.lock.clone(),
            ));
        }
        self.folder = Some(folder);
        Ok(())
    }

    pub(super) fn git_dir_of(&self, index: usize) -> Option<&Path> {
        Some(&self.repositories[self.places.get(&index)?.checkout].git_dir)
    }

    pub(super) fn site_of(&self, index: usize) -> Option<Site> {
        let place = self.places.get(&index)?;
        Some(Site {
            repository: self.repositories[place.checkout].clone(),
            folder: self.folder.clone()?,
            subfolder: place.subfolder.clone(),
        })
    }

    /// Sentences on the worktrees that a killed run has left for tasks that are no longer listed.
    pub(super) fn notes_on_strays(&self, tasks: &[Task]) -> Vec<String> {
        let note = |path| {
            format!(
                "the worktree {path:?} is that of a task which has left the list, and may hold \
                 edits: list the task again, or use `git worktree remove --force`"
            )
        };
        let Some(folder) = &self.folder else {
            return Vec::new();
        };
        let strays = folder.others_than(tasks.iter().flat_map(Task::thread_names));
        strays.into_iter().map(note).collect()
    }

    /// Removes the worktrees that no later run could take up.
    pub(super) fn discard(&self) {
        if let Some(folder) = &self.folder {
            for repository in &self.repositories {
                folder.discard(&repository.git_dir);
            }
        }
    }

    pub(super) fn remove_folder(&self) {
        if let Some(folder) = &self.folder {
            folder.remove_if_empty();
        }
    }
}

fn create_folder(
    found: &Repositories,
    record: &mut RunRecord,
    state: Option<&Path>,
) -> io::Result<WorktreeFolder> {
    let is_new = record.id.is_none();
    let id = record
        .id
        .get_or_insert_with(|| format!("{:08x}", fastrand::u32(..)));
    if is_new && state.is_some_and(|state| found.contain(state)) {
        record.worktree_folder = folder_outside_checkout(id);
    }
    let path = match (&record.worktree_folder, state) {
        (Some(folder), _) => PathBuf::from(folder),
        (None, Some(state)) => state.join("worktrees"),
        (None, None) => TempDir::with_prefix("codex-worktrees-")?.keep(),
    };
    WorktreeFolder::create(&path, id)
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

pub(super) fn users_state_folder() -> io::Result<PathBuf> {
    match (env::var_os("XDG_STATE_HOME"), env::home_dir()) {
        (Some(folder), _) if Path::new(&folder).is_absolute() => Ok(folder.into()),
        (_, Some(home)) if home.is_absolute() => Ok(home.join(".local/state")),
        _ => Err(io::Error::other("there is no home folder")),
    }
}
