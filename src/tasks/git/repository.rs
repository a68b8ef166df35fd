//! The branches and commits of one repository.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::checkout::Checkout;
use super::command::{Git, fields, text_of};
use super::object_id::ObjectId;
use crate::tasks::host::Programs;
use crate::{Error, ErrorKind, Result};

/// How many files a conflict names.
const MAX_NAMED_FILES: usize = 50;

/// The work of a completed task, from which a later one starts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) branch: String,
    pub(crate) commit: ObjectId,
}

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

    pub(crate) async fn tip_of(&self, branch: &str) -> Result<Option<ObjectId>> {
        let git = self
            .git
            .args(["rev-parse", "--verify", "--quiet", &full_name(branch)]);
        let output = git.try_run(&self.programs).await?;
        output.as_deref().map(ObjectId::from_output).transpose()
    }

    pub(crate) async fn has_commit(&self, commit: &ObjectId) -> Result<bool> {
        let git = self.git.args(["cat-file", "-e", commit.as_str()]);
        Ok(git.try_run(&self.programs).await?.is_some())
    }

    #[cfg(feature = "cluster")]
    pub(crate) async fn is_ancestor(&self, earlier: &ObjectId, later: &ObjectId) -> Result<bool> {
        let git = self.git.args([
            "merge-base",
            "--is-ancestor",
            earlier.as_str(),
            later.as_str(),
        ]);
        Ok(git.try_run(&self.programs).await?.is_some())
    }

    /// Git refuses if a checkout has the branch, or if it exists and `may_exist` is false.
    pub(crate) async fn set_branch(
        &self,
        branch: &str,
        commit: &ObjectId,
        may_exist: bool,
    ) -> Result<()> {
        let force = if may_exist { "--force" } else { "--no-force" };
        let git = self
            .git
            .args(["branch", force, "--no-track", "--", branch, commit.as_str()]);
        let _lock = self.lock.lock().await;
        git.run(&self.programs).await.map(drop)
    }

    /// Fails if Git would refuse to move the branch. Otherwise it says where the branch is now.
    pub(crate) async fn prepare_to_set_back(&self, branch: &str) -> Result<()> {
        let Some(tip) = self.tip_of(branch).await? else {
            return Ok(());
        };
        self.set_branch(branch, &tip, true).await.map_err(|cause| {
            Error::new(
                ErrorKind::Git,
                format!("the redo has to wait until its branch can be set back: {cause}"),
            )
        })?;
        tracing::info!("{branch} is set back for a redo; it was at {tip}");
        Ok(())
    }

    /// Removes what a Git that was killed while it moved this branch has left.
    pub(crate) fn unlock_branch(&self, branch: &str) {
        let _ = std::fs::remove_file(self.git_dir.join(full_name(branch) + ".lock"));
    }

    /// A commit that has the work of them all, or the base if there are none.
    pub(crate) async fn merge(&self, sources: &[Source]) -> Result<ObjectId> {
        let mut tips = Vec::new();
        for source in sources {
            // The user may have added to the branch, to settle a conflict, or may have deleted it.
            let tip = self.tip_of(&source.branch).await?;
            tips.push((&source.branch, tip.unwrap_or_else(|| source.commit.clone())));
        }
        let mut tips = tips.into_iter();
        let Some((_, mut merged)) = tips.next() else {
            return Ok(self.base.clone());
        };
        for (branch, tip) in tips {
            merged = self.merge_two(merged, tip, branch).await?;
        }
        Ok(merged)
    }

    async fn merge_two(
        &self,
        ours: ObjectId,
        theirs: ObjectId,
        their_branch: &str,
    ) -> Result<ObjectId> {
        let common = self
            .git
            .args(["merge-base", ours.as_str(), theirs.as_str()])
            .run(&self.programs)
            .await?;
        let common = ObjectId::from_output(&common)?;
        if common == theirs {
            return Ok(ours);
        }
        if common == ours {
            return Ok(theirs);
        }

        let git = self.git.without_drivers(&self.programs).await?;
        let git = git.args([
            "merge-tree",
            "--write-tree",
            "--name-only",
            "--no-messages",
            "-z",
            ours.as_str(),
            theirs.as_str(),
        ]);
        let captured = git.capture(&self.programs).await?;
        if captured.exit_code() == Some(1) && !captured.stdout.is_empty() {
            return Err(conflict(
                their_branch,
                fields(&captured.stdout).skip(1).map(text_of).collect(),
            ));
        }
        let tree = fields(&git.output_of(captured)?)
            .map(text_of)
            .collect::<String>();
        self.commit_tree(
            &tree.try_into()?,
            &[&ours, &theirs],
            &format!("Merge branch '{their_branch}'"),
        )
        .await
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
        let git = self.git.args([
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            "--no-renames",
            "--end-of-options",
            from.as_str(),
            to.as_str(),
        ]);
        let output = git.run(&self.programs).await?;
        Ok(fields(&output)
            .map(|path| String::from_utf8_lossy(path).into_owned())
            .collect())
    }
}

pub(crate) fn full_name(branch: &str) -> String {
    format!("refs/heads/{branch}")
}

/// The error for a task's branch that has commits which are neither the task's nor known to it.
pub(crate) fn changed_by_another(branch: &str, commit: &ObjectId) -> Error {
    let message = format!(
        "someone else has changed the branch {branch:?}: rename it, to make way for {commit}"
    );
    Error::new(ErrorKind::Git, message)
}

fn conflict(branch: &str, mut files: Vec<String>) -> Error {
    let others = files.len().saturating_sub(MAX_NAMED_FILES);
    if others > 0 {
        files.truncate(MAX_NAMED_FILES);
        files.push(format!("and {others} more"));
    }
    let message = format!(
        "the branch {branch:?} conflicts with those named before it in `after`, in: {}",
        files.join(", ")
    );
    Error::new(ErrorKind::MergeConflict, message)
}
