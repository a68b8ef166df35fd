//! The repositories of a run, and the folder that has its worktrees.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::checkouts::{FoundCheckout, Place, Repositories};
use super::placement::{LASTING_TEMP_FOLDER, UnfitFolders, users_state_folder};
use super::pool::Pool;
use super::project_files::ProjectFiles;
use super::site::{CONDITION_OWNERS, LANDING_OWNERS, Site};
use crate::tasks::git::Repository;
use crate::tasks::host::Programs;
use crate::tasks::spec::Task;
use crate::tasks::store::RunRecord;

const FOLDER_IN_STATE: &str = "worktrees";

pub(crate) struct Worktrees {
    programs: Programs,
    /// It is made for the first task that has a worktree.
    pool: Option<Pool>,
    /// An earlier run has left worktrees where a sandbox may now write, and they have to be finished.
    is_folder_unfit: bool,
    repositories: Vec<Repository>,
    /// The project files of each repository's checkout.
    project_files: Vec<Arc<ProjectFiles>>,
    lock: Arc<tokio::sync::Mutex<()>>,
    /// By the position of each task that has a worktree.
    places: BTreeMap<usize, Place>,
}

impl Worktrees {
    pub(crate) fn new(programs: Programs) -> Self {
        Self {
            programs,
            pool: None,
            is_folder_unfit: false,
            repositories: Vec::new(),
            project_files: Vec::new(),
            lock: Arc::default(),
            places: BTreeMap::new(),
        }
    }

    /// Takes in the tasks from that position on. It blocks while it removes what a killed run has left.
    ///
    /// The record has to be on disk before their first worktree is made, or a later run could not find that.
    pub(crate) fn add(
        &mut self,
        found: Repositories,
        first_index: usize,
        record: &mut RunRecord,
        state: Option<&Path>,
    ) -> Result<()> {
        if let Some(folder) = &self.pool
            && !self.is_folder_unfit
            && let Some(unfit) = found.unfit_folders.around(folder.path())
        {
            bail!("the run's worktrees are in {unfit:?}, where an added task could write");
        }
        if found.places.is_empty() {
            return Ok(());
        }
        let folder = match self.pool.clone() {
            Some(folder) => folder,
            None => create_folder(&found.unfit_folders, record, state)?,
        };
        self.is_folder_unfit = found.unfit_folders.around(folder.path()).is_some();
        for (index, mut place) in found.places {
            place.checkout += self.repositories.len();
            self.places.insert(first_index + index, place);
        }
        for FoundCheckout {
            checkout,
            base,
            project_files,
        } in found.checkouts
        {
            self.project_files.push(Arc::new(project_files));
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
        self.pool = Some(folder);
        Ok(())
    }

    pub(crate) fn git_dir_of(&self, index: usize) -> Option<&Path> {
        Some(&self.repositories[self.places.get(&index)?.checkout].git_dir)
    }

    pub(crate) fn site_of(&self, index: usize) -> Option<Site> {
        let place = self.places.get(&index)?;
        Some(Site {
            repository: self.repositories[place.checkout].clone(),
            pool: self.pool.clone()?,
            origin: self.project_files[place.checkout]
                .checkout
                .display()
                .to_string(),
            owner_prefix: String::new(),
            has_own_repository: false,
            subfolder: place.subfolder.clone(),
            project_files: Some(self.project_files[place.checkout].clone()),
        })
    }

    /// Sentences on the worktrees that a killed run has left for tasks that are no longer listed.
    pub(crate) fn notes_on_strays(&self, tasks: &[Task]) -> Vec<String> {
        let note = |path| {
            format!(
                "the worktree {path:?} is that of a task which has left the list, and may hold \
                 edits: list the task again, or use `git worktree remove --force`"
            )
        };
        let Some(folder) = &self.pool else {
            return Vec::new();
        };
        let of_the_run = folder
            .owners()
            .into_iter()
            .filter(|it| it.starts_with(LANDING_OWNERS) || it.starts_with(CONDITION_OWNERS));
        let strays =
            folder.others_than(tasks.iter().flat_map(Task::thread_names).chain(of_the_run));
        strays.into_iter().map(note).collect()
    }

    pub(crate) fn has_pool(&self) -> bool {
        self.pool.is_some()
    }

    /// Removes the worktrees that no later run could take up. [`clear`](Self::clear) has to follow.
    pub(crate) fn discard(&self) {
        if let Some(pool) = &self.pool {
            pool.discard("");
        }
    }

    /// Removes what is left of repairs that no landing will take up any more. It blocks.
    pub(crate) fn discard_those_of_landings(&self) {
        if let Some(pool) = &self.pool {
            pool.discard(LANDING_OWNERS);
        }
    }

    /// Removes the pool, but for the worktrees that tasks have kept. It blocks.
    pub(crate) fn clear(&self) {
        if let Some(pool) = &self.pool {
            pool.discard(CONDITION_OWNERS);
            pool.clear(self.repositories.iter().map(|it| it.git_dir.as_path()));
        }
    }
}

/// Removes all worktrees that earlier runs have left, with whatever was not committed in them. It blocks.
pub(crate) fn discard_leftovers<'a>(
    record: &RunRecord,
    state: &Path,
    git_dirs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let folder = record
        .worktree_folder
        .as_ref()
        .map_or_else(|| state.join(FOLDER_IN_STATE), PathBuf::from);
    if let Some(id) = &record.id {
        let pool = Pool::open(&folder, id)?;
        pool.discard("");
        pool.clear(git_dirs);
    }
    Ok(())
}

/// Takes the first of the usual places that is fit, unless an earlier run has left work in another.
fn create_folder(
    unfit: &UnfitFolders,
    record: &mut RunRecord,
    state: Option<&Path>,
) -> Result<Pool> {
    let new_id = || format!("{:08x}", fastrand::u32(..));
    let id = record.id.get_or_insert_with(new_id).clone();
    let in_state = state.map(|state| state.join(FOLDER_IN_STATE));
    let recorded = record.worktree_folder.as_ref().map(PathBuf::from);
    if let Some(earlier) = recorded.or(in_state.clone())
        && Pool::has_worktrees(&earlier)
    {
        return Ok(Pool::open(&earlier, &id)?);
    }

    let in_users_state = users_state_folder().ok();
    let places = [
        in_state.clone(),
        in_users_state.map(|it| it.join(format!("codex-supervisor/worktrees-{id}"))),
        Some(Path::new(LASTING_TEMP_FOLDER).join(format!("codex-worktrees-{id}"))),
    ];
    let mut obstacles = Vec::new();
    for place in places.into_iter().flatten() {
        let is_in_state = Some(&place) == in_state.as_ref();
        let created = match unfit.around(&place) {
            Some(folder) => Err(format!(
                "it is in {folder:?}, which is a checkout or open to agents"
            )),
            None if !is_in_state && place.to_str().is_none() => Err("it is not UTF-8".to_owned()),
            None => Pool::open(&place, &id).map_err(|cause| cause.to_string()),
        };
        match created {
            Ok(folder) => {
                // One in the state folder is not recorded, so that it can move with that.
                record.worktree_folder = place.to_str().filter(|_| !is_in_state).map(str::to_owned);
                return Ok(folder);
            }
            Err(obstacle) => obstacles.push(format!("{place:?}: {obstacle}")),
        }
    }
    bail!(
        "there is no place for the worktrees: name a RunOptions::state folder that is outside your checkout, \
         and in which no agent may write\n{}",
        obstacles.join("\n")
    )
}
