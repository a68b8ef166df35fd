//! A worktree that one task, or one of its candidates, has from the pool.

mod commit;
mod create;
mod filters;
mod find_work;
mod hold_back;
mod overlay;
mod reset;

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::aside::Aside;
use super::site::Site;
use super::slot::Slot;
use crate::Result;
use crate::options::CopyOfCheckout;
use crate::tasks::git::{
    Branch, Git, ObjectId, Repository, TreeDiff, fields, full_name, git_error, io_error, text_of,
    with_nuls,
};
use crate::tasks::host::Programs;
use crate::tasks::spec::{Globs, Task};

/// In a worktree's reflog, it parts the present task's entries from those of earlier ones.
const NEW_OWNER: &str = "codex-supervisor: a task has taken the worktree";

/// What a commit may say of itself.
pub(crate) struct Message {
    pub(crate) with_prompt: String,
    /// A commit of a file that a filter may encrypt says only this, since the prompt may quote that file.
    pub(crate) without_prompt: String,
}

/// An agent's edits as a commit, which no branch has yet.
pub(crate) struct EditsCommit {
    /// It is the parent's id, if there was no work.
    pub(crate) id: ObjectId,
    pub(crate) message: String,
    /// It has a file that a filter may encrypt.
    pub(crate) may_be_encrypted: bool,
    /// Whether it removes a file.
    pub(crate) removes_files: bool,
    /// Git ignores these new files, perhaps because the agent has changed what is ignored.
    pub(crate) hidden: Vec<PathBuf>,
    /// Clauses on the edits that were held back, and are still in the worktree.
    pub(crate) held_back: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Worktree {
    site: Site,
    slot: Slot,
    /// Where the agent works: the same place as its working directory is in the user's checkout.
    pub(crate) directory: PathBuf,
    /// A candidate's worktree is on no branch.
    branch: Option<String>,
    caches: Globs,
    /// It has the worktree's own index, which is the agent's to use.
    git: Git,
}

impl Worktree {
    /// The worktree that this thread has had since an earlier run, if it has one.
    pub(crate) fn find(site: &Site, thread: &str, task: &Task) -> Option<Self> {
        let slot = site
            .pool
            .find(&site.owner_for(thread), &site.repository.git_dir)?;
        Some(Self::new(site, slot, task))
    }

    /// Takes a worktree with that key from the pool. Returns whether it has been set up already.
    pub(crate) async fn take(
        site: &Site,
        thread: &str,
        task: &Task,
        key: String,
    ) -> Result<(Self, bool)> {
        let (pool, owner, git_dir) = (
            site.pool.clone(),
            site.owner_for(thread),
            site.repository.git_dir.clone(),
        );
        let take = move || {
            let lease = pool.take(&owner, &key, &git_dir);
            lease.map_err(|cause| io_error("cannot take a worktree in", pool.path(), &cause))
        };
        let lease = site.repository.programs.run_blocking(take).await?;
        if let Some(evicted) = lease.evicted {
            // What is left of it goes when the run ends.
            let _ = Self::new(site, evicted, task).remove().await;
        }
        Ok((Self::new(site, lease.slot, task), lease.is_warm))
    }

    fn new(site: &Site, slot: Slot, task: &Task) -> Self {
        Self {
            git: site
                .repository
                .plain_git
                .in_worktree(&slot.git_dir, &slot.files),
            directory: slot.files.iter().chain(&site.subfolder).collect(),
            branch: task.branch_name().filter(|_| task.candidate_count() == 1),
            caches: Globs::anchored(&task.keys.cache, &site.subfolder),
            site: site.clone(),
            slot,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.slot.files
    }

    fn repository(&self) -> &Repository {
        &self.site.repository
    }

    fn users_checkout(&self) -> Option<&Path> {
        self.site.checkout()
    }

    /// What the CLI needs to know to trust it as it does the user's checkout.
    pub(crate) fn as_copy_of_checkout(&self) -> Option<CopyOfCheckout> {
        let checkout = self.users_checkout()?.to_owned();
        Some(CopyOfCheckout {
            is_first_checkout: self.repository().git_dir == checkout.join(".git"),
            checkout,
            copy: self.path().to_owned(),
        })
    }

    /// It has to be called before an agent or a script runs in the worktree.
    pub(crate) fn expect_changes(&self) {
        self.slot.recent.lock().scan.take();
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.slot.is_whole()
    }

    /// A worktree that an earlier release has made can only be committed and removed.
    pub(crate) fn is_of_format_2(&self) -> bool {
        self.slot.is_of_format_2()
    }

    /// Whether all of that commit's files are gone but for hidden ones, as after `rm -r *`.
    pub(crate) async fn has_been_emptied(&self, commit: &ObjectId) -> Result<bool> {
        let is_visible = |name: &[u8]| !name.starts_with(b".");
        let mut entries = fs::read_dir(self.path()).into_iter().flatten().flatten();
        if entries.any(|entry| is_visible(entry.file_name().as_bytes())) {
            return Ok(false);
        }
        let list = self
            .repository()
            .git
            .args(["ls-tree", "-z", "--name-only"])
            .args([commit]);
        Ok(fields(&list.run(self.programs()).await?).any(is_visible))
    }

    /// A link in the working directory's place would move the sandbox to where it points.
    pub(crate) fn check_directory(&self) -> Result<()> {
        let directory = self.directory.canonicalize();
        if directory.is_ok_and(|directory| directory.is_dir() && directory.starts_with(self.path()))
        {
            return Ok(());
        }
        let subfolder = &self.site.subfolder;
        Err(git_error(format!(
            "the working directory {subfolder:?} is not a folder of the worktree, which has only what is committed"
        )))
    }

    /// Its branch, whose moves then count as made in this worktree. A candidate has none.
    pub(crate) fn branch(&self) -> Option<Branch<'_>> {
        let name = self.branch.as_deref()?;
        Some(Branch::new(self.repository(), name).moved_by(&self.git))
    }

    /// Has `HEAD` name its branch, or else that commit. Its files stay as they are.
    async fn set_head(&self, commit: &ObjectId, message: &str) -> Result<()> {
        let git = match &self.branch {
            Some(branch) => {
                self.git
                    .args(["symbolic-ref", "-m", message, "HEAD", &full_name(branch)])
            }
            None => self.git.args([
                "update-ref",
                "--no-deref",
                "-m",
                message,
                "HEAD",
                commit.as_str(),
            ]),
        };
        git.run(self.programs()).await.map(drop)
    }

    /// Puts it on that commit and on no branch. Its files stay as they are.
    pub(crate) async fn detach_at(&self, commit: &ObjectId) -> Result<()> {
        let git = self.git.args(["update-ref", "--no-deref", "HEAD"]);
        git.args([commit]).run(self.programs()).await.map(drop)
    }

    /// The commits that were made in it for this task, as its reflog tells. Its files have had their work, unlike
    /// that of the commits at which its `HEAD` has only pointed.
    pub(crate) async fn commits_made_here(&self) -> Result<HashSet<ObjectId>> {
        const MAKERS: [&str; 6] = ["commit", "cherry-pick", "revert", "merge", "rebase", "am"];
        let git = self.git.args([
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--format=%H %gs",
            "HEAD",
            "--",
        ]);
        let output = text_of(&git.run(self.programs()).await?);
        let is_made = |(_, message): &(&str, &str)| {
            let only_moves = message.contains("(start)") || message.ends_with("Fast-forward");
            MAKERS.iter().any(|maker| message.starts_with(maker)) && !only_moves
        };
        let entries = output.lines().filter_map(|line| line.split_once(' '));
        let entries = entries.take_while(|(_, message)| *message != NEW_OWNER);
        entries
            .filter(is_made)
            .map(|(id, _)| id.to_owned().try_into())
            .collect()
    }

    /// Lets other tasks have it. One that is not whole is removed instead.
    pub(crate) async fn give_back(&self, base: &ObjectId) -> Result<()> {
        if !self.is_whole() || self.is_of_format_2() || self.detach_at(base).await.is_err() {
            return self.remove().await;
        }
        let (pool, outlasts_repository) = (self.site.pool.clone(), self.site.has_own_repository);
        self.with_slot("cannot give back", move |slot| {
            Aside::discard(slot)?;
            pool.give_back(slot.clone(), outlasts_repository)
        })
        .await
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        self.site.pool.forget(&self.slot);
        self.with_slot("cannot remove", Slot::remove_files).await?;
        let _lock = self.repository().lock.lock().await;
        self.with_slot("cannot remove", Slot::remove_git_dir).await
    }

    /// Git with the host's own index, and with the filters for writing files.
    async fn git_for_writing(&self) -> Result<Git> {
        let filters = self.repository().filters().await?;
        Ok(filters.for_writing(&self.with_own_index(), self.place_for_filters()))
    }

    /// Git with the host's own index, and with the filters for taking files in.
    async fn git_for_reading(&self) -> Result<Git> {
        let filters = self.repository().filters().await?;
        Ok(filters.for_reading(&self.with_own_index(), self.place_for_filters()))
    }

    fn with_own_index(&self) -> Git {
        self.git
            .clone()
            .env("GIT_INDEX_FILE", self.slot.index_file())
    }

    fn place_for_filters(&self) -> &Path {
        self.users_checkout().unwrap_or(&self.repository().git_dir)
    }

    /// Has the host's index hold that commit. A note says which one it holds, until it is changed.
    async fn load_index(&self, git: &Git, commit: &ObjectId) -> Result<()> {
        let held = fs::read_to_string(self.index_note()).unwrap_or_default();
        if held == commit.as_str() {
            return Ok(());
        }
        self.note_index(None)?;
        // On a large repository, it is much cheaper to undo a task's few changes than to read all anew.
        let load = match self.recent_diff(commit, &held) {
            Some(diff) => git
                .args(["update-index", "-z", "--index-info"])
                .input(diff.reversal()),
            None => git.args(["read-tree", "--reset"]).args([commit]),
        };
        load.run(self.programs()).await?;
        self.note_index(Some(commit))
    }

    /// It remembers the latest difference between two distinct commits, since several steps in a row ask for the same one.
    pub(crate) async fn diff(&self, from: &ObjectId, to: &ObjectId) -> Result<TreeDiff> {
        if let Some(diff) = self.recent_diff(from, to.as_str()) {
            return Ok(diff);
        }
        let diff = TreeDiff::between(self.repository(), from, to).await?;
        if from != to {
            self.slot.recent.lock().diff = Some((from.clone(), to.clone(), diff.clone()));
        }
        Ok(diff)
    }

    fn recent_diff(&self, from: &ObjectId, to: &str) -> Option<TreeDiff> {
        let recent = self.slot.recent.lock();
        let (base, commit, diff) = recent.diff.as_ref()?;
        (base == from && commit.as_str() == to).then(|| diff.clone())
    }

    fn note_index(&self, commit: Option<&ObjectId>) -> Result<()> {
        let note = self.index_note();
        let written = fs::write(&note, commit.map_or("", ObjectId::as_str));
        written.map_err(|cause| io_error("cannot write", &note, &cause))
    }

    fn index_note(&self) -> PathBuf {
        self.slot.store.join("commit-in-index")
    }

    /// Runs a command that takes paths on its stdin, unless there are none.
    async fn run_on_paths<'a>(
        &self,
        git: Git,
        paths: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        let input = with_nuls(paths);
        if input.is_empty() {
            return Ok(());
        }
        git.args(["-z", "--stdin"])
            .input(input)
            .run(self.programs())
            .await
            .map(drop)
    }

    async fn with_slot<T: Send + 'static>(
        &self,
        action: &'static str,
        work: impl FnOnce(&Slot) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.slot.clone();
        let work = move || {
            work(&slot)
                .map_err(|cause| io_error(&format!("{action} the worktree"), &slot.files, &cause))
        };
        self.programs().run_blocking(work).await
    }

    fn programs(&self) -> &Programs {
        &self.repository().programs
    }
}
