//! The commits of one repository.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::checkout::Checkout;
use super::command::Git;
use super::object_id::ObjectId;
use super::queries::{ask_files_changed, ask_has_object, ask_is_ancestor, paths_in};
use crate::Result;
use crate::tasks::host::Programs;

#[derive(Clone)]
pub(crate) struct Repository {
    pub(crate) git_dir: PathBuf,
    /// The commit from which the run's tasks start.
    pub(crate) base: ObjectId,
    /// It is not yet tied to the repository or to a worktree.
    pub(crate) plain_git: Git,
    pub(crate) git: Git,
    pub(crate) programs: Programs,
    /// It is held to change a branch or the list of worktrees. Git reads that list without a lock,
    /// and fails at an entry that is half made or half removed.
    pub(crate) lock: Arc<Mutex<()>>,
}

impl Repository {
    pub(crate) fn new(
        checkout: &Checkout,
        base: ObjectId,
        programs: Programs,
        lock: Arc<Mutex<()>>,
    ) -> Self {
        Self {
            git_dir: checkout.git_dir.clone(),
            base,
            plain_git: checkout.git.clone(),
            git: checkout.git.in_git_dir(&checkout.git_dir),
            programs,
            lock,
        }
    }

    /// How a [`Change`] names this repository.
    pub(crate) fn git_dir_as_text(&self) -> String {
        self.git_dir.to_string_lossy().into_owned()
    }

    pub(crate) async fn has_commit(&self, commit: &ObjectId) -> Result<bool> {
        let answer = ask_has_object(&self.git, commit).try_run(&self.programs);
        Ok(answer.await?.is_some())
    }

    pub(crate) async fn is_ancestor(&self, earlier: &ObjectId, later: &ObjectId) -> Result<bool> {
        let answer = ask_is_ancestor(&self.git, earlier, later).try_run(&self.programs);
        Ok(answer.await?.is_some())
    }

    /// The first parents from `to` back to what `from` has too, the newest first.
    pub(crate) async fn commits_between(
        &self,
        from: &ObjectId,
        to: &ObjectId,
    ) -> Result<Vec<ObjectId>> {
        let git = self
            .git
            .args(["rev-list", "--first-parent", &format!("{from}..{to}"), "--"]);
        ObjectId::all_from_output(&git.run(&self.programs).await?)
    }

    pub(crate) async fn tree_of(&self, commit: &ObjectId) -> Result<ObjectId> {
        let git = self
            .git
            .args(["rev-parse", "--verify", &format!("{commit}^{{tree}}")]);
        ObjectId::from_output(&git.run(&self.programs).await?)
    }

    pub(crate) async fn commit_tree(
        &self,
        tree: &ObjectId,
        parents: &[&ObjectId],
        message: &str,
    ) -> Result<ObjectId> {
        let mut git = self
            .git
            .args(["commit-tree", "--no-gpg-sign", tree.as_str()]);
        for parent in parents {
            git = git.args(["-p", parent.as_str()]);
        }
        let output = git
            .input(format!("{message}\n"))
            .run(&self.programs)
            .await?;
        ObjectId::from_output(&output)
    }

    pub(crate) async fn files_changed(
        &self,
        from: &ObjectId,
        to: &ObjectId,
    ) -> Result<Vec<String>> {
        if from == to {
            return Ok(Vec::new());
        }
        let output = ask_files_changed(&self.git, from, to).run(&self.programs);
        Ok(paths_in(&output.await?))
    }
}
