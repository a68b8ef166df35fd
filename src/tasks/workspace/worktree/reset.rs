//! Brings a worktree to a commit, with what its set-up made and nothing else.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use super::create::give_index_to_agent;
use super::overlay::Audience;
use super::{NEW_OWNER, Worktree};
use crate::Result;
use crate::tasks::git::{Change, Git, fields, full_name, path_of};
use crate::tasks::workspace::aside::Aside;
use crate::tasks::workspace::copies::Copies;
use crate::tasks::workspace::files::{remove_all, write_whole};
use crate::tasks::workspace::manifest::Manifest;
use crate::tasks::workspace::restore::{Restoration, undo_setup};
use crate::tasks::workspace::slot::Slot;
use crate::tasks::workspace::traces::TracesOfSetup;
use crate::tasks::workspace::work::Work;

/// Git's record of a worktree needs these. All else in it is what an agent's Git has left, such as a
/// merge that is under way.
const LASTING_GIT_FILES: [&str; 10] = [
    "HEAD",
    "commondir",
    "config.worktree",
    "git-crypt",
    "gitdir",
    "info",
    "logs",
    "modules",
    "refs",
    "reftable",
];

/// What becomes of the files that an agent has left outside its commit.
#[derive(Clone, Copy)]
enum Leftovers {
    PutAside,
    Removed,
}

impl Worktree {
    /// Makes it the present task's, with nothing of an earlier one's. It is then ready for a turn.
    pub(crate) async fn reset_for_new_owner(&self, thread: &str, change: &Change) -> Result<()> {
        self.with_slot("cannot reset", Aside::discard).await?;
        self.reset(change, Leftovers::Removed).await?;
        // Until now, a later run would have to take what is in it for another task's.
        let owner = self.site.owner_for(thread);
        self.with_slot("cannot take", move |slot| {
            write_whole(&slot.owner_file(), owner.as_bytes())
        })
        .await?;
        self.set_head(&change.commit, NEW_OWNER).await?;
        self.lay_project_files(change, Audience::Agent).await
    }

    /// The check is to judge the commit, so what the agent has left beside that is put aside.
    pub(crate) async fn reset_for_check(&self, change: &Change) -> Result<()> {
        self.reset(change, Leftovers::PutAside).await?;
        self.restore_head(change).await?;
        self.lay_project_files(change, Audience::Check).await
    }

    /// Takes back what a check has done, and gives the agent back what it had left beside its commit.
    pub(crate) async fn reset_for_turn(&self, change: &Change) -> Result<()> {
        self.reset(change, Leftovers::PutAside).await?;
        self.restore_head(change).await?;
        self.with_slot("cannot reset", Aside::put_back).await?;
        self.lay_project_files(change, Audience::Agent).await
    }

    async fn reset(&self, change: &Change, leftovers: Leftovers) -> Result<()> {
        let diff = self.diff(&change.base, &change.commit).await?;
        let caches = self.caches.clone();
        let restoration = self.with_slot("cannot reset", move |slot| {
            let copies = Copies::of(slot)?;
            let aside = match leftovers {
                Leftovers::PutAside if !copies.were_cut_off() => Aside::begin(slot)?,
                _ => None,
            };
            copies.lift()?;
            Restoration::begin(slot, diff, &caches, aside)
        });
        let restoration = restoration.await?;

        let git = self.git_for_writing().await?;
        self.load_index(&git, &change.commit).await?;
        self.write_tracked_files(&git, &restoration.tracked).await?;
        self.fill_submodules(restoration.new_submodules()).await?;
        self.with_slot("cannot reset", move |slot| {
            clear_git_dir(slot)?;
            give_index_to_agent(slot)?;
            slot.link()?;
            restoration.finish(slot)
        })
        .await
    }

    /// An agent with no sandbox may have switched to another branch, and a candidate's `HEAD` does not
    /// follow a branch.
    async fn restore_head(&self, change: &Change) -> Result<()> {
        let wanted = match &self.branch {
            Some(branch) => format!("ref: {}\n", full_name(branch)),
            None => format!("{}\n", change.commit),
        };
        if fs::read_to_string(self.slot.git_dir.join("HEAD")).is_ok_and(|head| head == wanted) {
            return Ok(());
        }
        self.set_head(&change.commit, "codex-supervisor: reset")
            .await
    }

    async fn write_tracked_files(&self, git: &Git, paths: &[PathBuf]) -> Result<()> {
        self.run_on_paths(git.args(["checkout-index", "--force", "--index"]), paths)
            .await
    }

    /// Leaves it as a fresh clone would be before its set-up. It has to have been reset for a check.
    pub(crate) async fn undo_setup(&self) -> Result<()> {
        let tracked = self.with_slot("cannot reset", undo_setup).await?;
        self.write_tracked_files(&self.git_for_writing().await?, &tracked)
            .await
    }

    /// What its set-up has made, as far as that bears on these files.
    pub(crate) async fn traces_of_setup(&self, paths: &[String]) -> Result<TracesOfSetup> {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        self.with_slot("cannot read", move |slot| TracesOfSetup::find(slot, &paths))
            .await
    }

    /// The files of the commit that a check has changed.
    pub(crate) async fn changed_by_check(&self) -> Result<Vec<PathBuf>> {
        let caches = self.caches.clone();
        let touched = self.with_slot("cannot read", move |slot| {
            let manifest = Manifest::load(&slot.manifest_file())?;
            let work = Work::find(slot, &manifest, &caches)?;
            let touched = work.modified.into_iter().chain(work.removed);
            Ok(BTreeSet::from_iter(
                touched.filter(|path| !manifest.has_pristine_file(path)),
            ))
        });
        let touched = touched.await?;
        if touched.is_empty() {
            return Ok(Vec::new());
        }
        // A formatter writes many files as they were.
        let git = self.git_for_reading().await?;
        git.args(["update-index", "-q", "--ignore-submodules", "--refresh"])
            .run(self.programs())
            .await?;
        let list = git.args(["diff-files", "-z", "--name-only", "--ignore-submodules=all"]);
        let output = list.run(self.programs()).await?;
        Ok(fields(&output)
            .map(path_of)
            .filter(|path| touched.contains(path))
            .collect())
    }

    /// Some of the files in each folder, and each single file, that the check was not shown.
    pub(crate) async fn files_put_aside(&self, max_each: usize) -> Result<Vec<Vec<PathBuf>>> {
        self.with_slot("cannot read", move |slot| Aside::files(slot, max_each))
            .await
    }
}

fn clear_git_dir(slot: &Slot) -> io::Result<()> {
    for entry in fs::read_dir(&slot.git_dir)? {
        let entry = entry?;
        if !LASTING_GIT_FILES
            .iter()
            .any(|name| entry.file_name() == *name)
        {
            remove_all(&entry.path())?;
        }
    }
    Ok(())
}
