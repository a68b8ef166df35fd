//! A task's branch. [`Branch::move_tip`] is the only code that moves one.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::branch_state::{BranchState, read_branch_state};
use super::change::Change;
use super::checked_out::check_is_free;
use super::command::{Git, git_error};
use super::object_id::ObjectId;
use super::queries::{ask_checkout_of, ask_cleaned_tip, ask_tip};
use super::refs::{cleaned_ref, full_name, repaired_ref, replaced_ref};
use super::repository::Repository;
use crate::Result;

/// It begins as the message of `git commit` does, so that a later run knows where the commit was made.
const REFLOG_MESSAGE: &str = "commit: codex-supervisor";
/// It is a little below `core.filesRefLockTimeout`.
const STALE_LOCK_AGE: Duration = Duration::from_secs(4);

pub(crate) struct Branch<'a> {
    repository: &'a Repository,
    name: &'a str,
    git: &'a Git,
}

impl<'a> Branch<'a> {
    pub(crate) fn new(repository: &'a Repository, name: &'a str) -> Self {
        Self {
            repository,
            name,
            git: &repository.git,
        }
    }

    /// Has its moves made by a worktree's Git, so that they show in that worktree's reflog.
    pub(crate) fn moved_by(self, git: &'a Git) -> Self {
        Self { git, ..self }
    }

    pub(crate) fn name(&self) -> &str {
        self.name
    }

    pub(crate) async fn tip(&self) -> Result<Option<ObjectId>> {
        let output = ask_tip(self.git, self.name)
            .try_run(&self.repository.programs)
            .await?;
        output.as_deref().map(ObjectId::from_output).transpose()
    }

    /// The tip that it had when it was cleaned up, if it was since a task left it at that commit.
    pub(crate) async fn cleaned_tip(&self, commit: &ObjectId) -> Result<Option<ObjectId>> {
        let output = ask_cleaned_tip(self.git, self.name, commit)
            .try_run(&self.repository.programs)
            .await?;
        output.as_deref().map(ObjectId::from_output).transpose()
    }

    /// Makes a branch that was cleaned up again, as it was, unless another has its name by now.
    pub(crate) async fn bring_back(&self, commit: &ObjectId) -> Result<()> {
        let tip = self.cleaned_tip(commit).await?;
        self.move_tip(None, tip.as_ref().unwrap_or(commit)).await?;
        let git = self.git.args([
            "update-ref",
            "--no-deref",
            "-d",
            &cleaned_ref(self.name, commit),
        ]);
        git.run(&self.repository.programs).await.map(drop)
    }

    /// For a branch that is gone: where a remote has it, if that has all of this commit. A new clone has
    /// only such copies, and they may have commits of the user's.
    pub(crate) async fn tip_on_remote(&self, commit: &ObjectId) -> Result<Option<ObjectId>> {
        let list = self.git.args([
            "for-each-ref",
            "--format=%(objectname)",
            "--contains",
            commit.as_str(),
        ]);
        let list = list.args([format!("refs/remotes/*/{}", self.name)]);
        Ok(ObjectId::all_from_output(&list.run(&self.repository.programs).await?)?.pop())
    }

    /// What has become of it since a task left it with that change.
    pub(crate) async fn state(&self, change: &Change) -> Result<BranchState> {
        if self.tip().await?.as_ref() == Some(&change.commit) {
            return Ok(BranchState::InPlace);
        }
        let (git, name, change) = (self.git.clone(), self.name.to_owned(), change.clone());
        let read = move || read_branch_state(&git, &name, &change);
        self.repository.programs.run_blocking(read).await
    }

    /// Moves it by compare-and-swap: Git refuses unless the tip is `expected` at that very moment.
    /// `None` expects that the branch does not exist.
    pub(crate) async fn move_tip(&self, expected: Option<&ObjectId>, new: &ObjectId) -> Result<()> {
        let expected = expected.map_or("", ObjectId::as_str);
        let arguments = [
            "update-ref",
            "--no-deref",
            "-m",
            REFLOG_MESSAGE,
            &full_name(self.name),
            new.as_str(),
            expected,
        ];
        let _lock = self.repository.lock.lock().await;
        self.git
            .args(arguments)
            .run(&self.repository.programs)
            .await
            .map(drop)
    }

    /// Fails if a checkout is on it, or is rebasing it. Moving it would then change that checkout.
    pub(crate) async fn check_is_free(&self) -> Result<()> {
        let _lock = self.repository.lock.lock().await;
        let checkout = ask_checkout_of(self.git, self.name).run(&self.repository.programs);
        check_is_free(&self.repository.git_dir, self.name, &checkout.await?)
    }

    /// Fails if a redo could not set it back now.
    pub(crate) async fn check_can_be_set_back(&self) -> Result<()> {
        if self.tip().await?.is_none() {
            return Ok(());
        }
        self.check_is_free().await.map_err(|cause| {
            git_error(format!(
                "the redo has to wait until its branch can be set back: {cause}"
            ))
        })
    }

    /// Keeps the tip under a ref of its own, unless the commit that is to replace it leads to it.
    pub(crate) async fn keep_replaced(&self, tip: &ObjectId, new: &ObjectId) -> Result<()> {
        if self.repository.is_ancestor(tip, new).await? {
            return Ok(());
        }
        let name = self.name;
        let reference = replaced_ref(name, tip);
        let git = self
            .git
            .args(["update-ref", "--no-deref", &reference, tip.as_str()]);
        git.run(&self.repository.programs).await?;
        tracing::info!("{name} is set back for a redo; it was at {tip}, which {reference} keeps");
        Ok(())
    }

    /// Keeps Git from pruning a repair of its work, which no branch leads to.
    pub(crate) async fn keep_repair(&self, commit: &ObjectId) -> Result<()> {
        let reference = repaired_ref(self.name);
        let git = self
            .git
            .args(["update-ref", "--no-deref", &reference, commit.as_str()]);
        git.run(&self.repository.programs).await.map(drop)
    }

    /// Whether it has been locked for longer than Git waits for a lock.
    pub(crate) fn has_stale_lock(&self) -> bool {
        let locked_at = fs::metadata(self.lock_file()).and_then(|lock| lock.modified());
        locked_at.is_ok_and(|time| time.elapsed().is_ok_and(|age| age >= STALE_LOCK_AGE))
    }

    /// Removes what a Git that was killed while it moved this branch has left.
    pub(crate) fn unlock(&self) {
        let _ = fs::remove_file(self.lock_file());
    }

    fn lock_file(&self) -> PathBuf {
        self.repository.git_dir.join(full_name(self.name) + ".lock")
    }
}
