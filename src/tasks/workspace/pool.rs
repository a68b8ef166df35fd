//! The folder that has a run's worktrees, and who has which. It blocks.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::files::{create_parent, remove_all};
use super::slot::{STORE_SUFFIX, Slot};

/// While this many worktrees wait that a task has no use for, it takes the place of the oldest.
const MAX_UNFIT_IDLE: usize = 3;
/// The name of a worktree of format 2 ends in this many digits of a hash of its thread's name.
const FORMAT_2_DIGITS: usize = 16;

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Pool {
    path: PathBuf,
    /// The names of this run's worktrees begin with it, and no others do.
    prefix: String,
    slots: Arc<Mutex<Slots>>,
}

#[derive(Default)]
struct Slots {
    /// The name of each worktree that is in use, by its owner.
    owned: HashMap<String, String>,
    /// Each has its key. The one that has waited longest comes first.
    idle: VecDeque<(String, Slot)>,
}

/// A worktree that a thread has been given.
pub(super) struct Lease {
    pub(super) slot: Slot,
    /// It exists, and has been set up.
    pub(super) is_warm: bool,
    /// The taker has to remove this one, which the pool has no room for.
    pub(super) evicted: Option<Slot>,
}

impl Pool {
    /// Makes the folder if need be, and finds the worktrees that a killed run's threads have.
    pub(crate) fn open(path: &Path, run_id: &str) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // In a folder that is open to all, another user may have made it first.
        if fs::metadata(path)?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        // It may be inside a checkout.
        fs::write(path.join(".gitignore"), "*\n")?;
        let pool = Self {
            path: path.canonicalize()?,
            prefix: format!("codex-{run_id}-"),
            slots: Arc::default(),
        };
        for name in pool.names_in(&pool.path) {
            let slot = pool.slot_of_unknown_repository(&name);
            if slot.has_files()
                && let Ok(owner) = fs::read_to_string(slot.owner_file())
            {
                pool.slots.lock().owned.insert(owner, name);
            }
        }
        Ok(pool)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// What the path of a temporary folder may begin with. No agent can write there, and [`clear`](Self::clear)
    /// removes what a killed run has left.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.path.join(format!("{}temp-", self.prefix))
    }

    /// Whether an earlier run has left a worktree in that folder.
    pub(crate) fn has_worktrees(path: &Path) -> bool {
        let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() != ".gitignore")
    }

    /// Takes in what a killed run has left of one repository's worktrees, and removes those that are
    /// half made or half removed. What cannot be removed is reported by the task that meets it.
    pub(crate) fn recover(&self, repository: &Path) {
        for name in self.names_in(&repository.join("worktrees")) {
            let slot = Slot::new(&self.path, &name, repository);
            let mut slots = self.slots.lock();
            if !slot.is_whole() {
                slots.owned.retain(|_, owned| *owned != name);
                let _ = slot.remove_files();
                let _ = slot.remove_git_dir();
                continue;
            }
            slot.unlock();
            let _ = slot.link();
            if !slot.owner_file().exists()
                && let Ok(key) = fs::read_to_string(slot.key_file())
            {
                slots.idle.push_back((key, slot));
            }
        }
    }

    /// The worktree that this owner has, if any.
    pub(super) fn find(&self, owner: &str, repository: &Path) -> Option<Slot> {
        if let Some(name) = self.slots.lock().owned.get(owner) {
            return Some(Slot::new(&self.path, name, repository));
        }
        let slot = Slot::new(&self.path, &self.name_in_format_2(owner), repository);
        slot.has_files().then_some(slot)
    }

    fn name_in_format_2(&self, owner: &str) -> String {
        format!(
            "{}{:.FORMAT_2_DIGITS$x}",
            self.prefix,
            Sha256::digest(owner)
        )
    }

    /// Gives the owner a worktree with that key, or else the place for a new one.
    pub(super) fn take(&self, owner: &str, key: &str, repository: &Path) -> io::Result<Lease> {
        let mut slots = self.slots.lock();
        let position = slots.idle.iter().rposition(|(fit_for, _)| fit_for == key);
        let warm = position.and_then(|position| slots.idle.remove(position));
        let is_full = warm.is_none() && slots.idle.len() >= MAX_UNFIT_IDLE;
        let evicted = is_full.then(|| slots.idle.pop_front()).flatten();
        let name = match &warm {
            Some((_, slot)) => slot.name.clone(),
            None => format!("{}{:012x}", self.prefix, fastrand::u64(..1 << 48)),
        };
        slots.owned.insert(owner.to_owned(), name.clone());
        drop(slots);

        let mut slot = Slot::new(&self.path, &name, repository);
        if let Some((_, idle)) = &warm {
            slot.recent = idle.recent.clone();
        }
        fs::create_dir_all(&slot.store)?;
        match &warm {
            Some((_, parked)) if parked.git_dir != slot.git_dir => {
                create_parent(&slot.git_dir)?;
                fs::rename(&parked.git_dir, &slot.git_dir)?;
                slot.link()?;
            }
            Some(_) => {}
            None => fs::write(slot.key_file(), key)?,
        }
        Ok(Lease {
            is_warm: warm.is_some() && slot.is_whole(),
            slot,
            evicted: evicted.map(|(_, slot)| slot),
        })
    }

    /// Lets another thread have the worktree. If its repository will be gone by then, as on a worker,
    /// Git's record of it is parked in its store.
    pub(super) fn give_back(&self, mut slot: Slot, outlasts_repository: bool) -> io::Result<()> {
        let key = fs::read_to_string(slot.key_file())?;
        if outlasts_repository {
            let parked = slot.store.join("git");
            fs::rename(&slot.git_dir, &parked)?;
            slot.git_dir = parked;
        }
        remove_all(&slot.owner_file())?;
        self.forget(&slot);
        self.slots.lock().idle.push_back((key, slot));
        Ok(())
    }

    /// For a worktree that has been removed.
    pub(super) fn forget(&self, slot: &Slot) {
        self.slots.lock().owned.retain(|_, name| *name != slot.name);
    }

    pub(crate) fn owners(&self) -> Vec<String> {
        self.slots.lock().owned.keys().cloned().collect()
    }

    /// The worktrees that are in use, and by none of these owners.
    pub(crate) fn others_than(&self, owners: impl Iterator<Item = String>) -> Vec<PathBuf> {
        let mut names = self.names_in_use();
        for owner in owners {
            names.remove(&self.name_in_format_2(&owner));
            if let Some(name) = self.slots.lock().owned.get(&owner) {
                names.remove(name);
            }
        }
        names.iter().map(|name| self.path.join(name)).collect()
    }

    fn names_in_use(&self) -> BTreeSet<String> {
        let mut names = self.names_in(&self.path);
        let owned: BTreeSet<_> = self.slots.lock().owned.values().cloned().collect();
        let is_of_format_2 = |name: &String| name.len() == self.prefix.len() + FORMAT_2_DIGITS;
        names.retain(|name| {
            (owned.contains(name) || is_of_format_2(name))
                && self.slot_of_unknown_repository(name).has_files()
        });
        names
    }

    /// Removes the worktrees of the owners whose names begin so, with whatever has not been committed.
    /// Git's records of them are left to [`clear`](Self::clear), or go with their repository.
    pub(crate) fn discard(&self, start_of_owners: &str) {
        let mut slots = self.slots.lock();
        let discarded = slots
            .owned
            .extract_if(|owner, _| owner.starts_with(start_of_owners));
        let names: Vec<_> = discarded.map(|(_, name)| name).collect();
        drop(slots);
        for name in names {
            let _ = self.slot_of_unknown_repository(&name).remove_files();
        }
    }

    /// Removes all worktrees that nobody has, and then the folder itself unless one has been kept in it.
    pub(crate) fn clear<'a>(&self, repositories: impl IntoIterator<Item = &'a Path>) {
        self.slots.lock().idle.clear();
        let in_use = self.names_in_use();
        for name in self.names_in(&self.path).difference(&in_use) {
            let _ = self.slot_of_unknown_repository(name).remove_files();
        }
        // If the folder has been moved, its worktrees are still wanted at the new place.
        if !self.path.exists() {
            return;
        }
        for repository in repositories {
            for name in self
                .names_in(&repository.join("worktrees"))
                .difference(&in_use)
            {
                let _ = Slot::new(&self.path, name, repository).remove_git_dir();
            }
        }
        if fs::read_dir(&self.path).is_ok_and(|entries| entries.count() <= 1) {
            let _ = fs::remove_file(self.path.join(".gitignore"));
            let _ = fs::remove_dir(&self.path);
        }
    }

    /// Its `git_dir` leads nowhere.
    fn slot_of_unknown_repository(&self, name: &str) -> Slot {
        Slot::new(&self.path, name, &self.path)
    }

    /// The names of the run's worktrees of which that folder has a part.
    fn names_in(&self, folder: &Path) -> BTreeSet<String> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let names = names.filter(|name| name.starts_with(&self.prefix));
        names
            .map(|name| name.trim_end_matches(STORE_SUFFIX).to_owned())
            .collect()
    }
}
