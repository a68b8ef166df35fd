//! The commits of one repository.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};

use super::change::Base;
use super::checkout::Checkout;
use super::command::{Git, text_of};
use super::filters::Filters;
use super::object_id::ObjectId;
use super::queries::{ask_files_changed, ask_has_object, ask_is_ancestor, paths_in};
use crate::Result;
use crate::tasks::host::Programs;

#[derive(Clone)]
pub(crate) struct Repository {
    pub(crate) git_dir: PathBuf,
    /// The commit from which the run's tasks start.
    pub(crate) base: ObjectId,
    /// The full name of the branch whose tip that was, unless it was none's.
    pub(crate) base_branch: Option<String>,
    /// It is not yet tied to the repository or to a worktree.
    pub(crate) plain_git: Git,
    pub(crate) git: Git,
    pub(crate) programs: Programs,
    /// It is held to change a branch or the list of worktrees. Git reads that list without a lock,
    /// and fails at an entry that is half made or half removed.
    pub(crate) lock: Arc<Mutex<()>>,
    pub(super) filters: Arc<OnceCell<Filters>>,
    /// The folder to which new objects go.
    #[cfg(feature = "cluster")]
    pub(super) objects: PathBuf,
}

impl Repository {
    pub(crate) fn new(
        checkout: &Checkout,
        base: Base,
        programs: Programs,
        lock: Arc<Mutex<()>>,
    ) -> Self {
        Self {
            git_dir: checkout.git_dir.clone(),
            base: base.commit,
            base_branch: base.branch,
            plain_git: checkout.git.clone(),
            git: checkout.git.in_git_dir(&checkout.git_dir),
            programs,
            lock,
            filters: Arc::default(),
            #[cfg(feature = "cluster")]
            objects: checkout.git_dir.join("objects"),
        }
    }

    /// How a [`Change`] names this repository.
    pub(crate) fn git_dir_as_text(&self) -> String {
        self.git_dir.to_string_lossy().into_owned()
    }

    /// The config is read once.
    pub(crate) async fn filters(&self) -> Result<&Filters> {
        self.filters
            .get_or_try_init(|| Filters::read(&self.git, &self.programs))
            .await
    }

    /// A file as it is stored in that commit, if the commit has it.
    pub(crate) async fn read_file(
        &self,
        commit: &ObjectId,
        path: &Path,
    ) -> Result<Option<Vec<u8>>> {
        let mut object = OsString::from(format!("{commit}:"));
        object.push(path);
        let look_up = self
            .git
            .args(["rev-parse", "--verify", "--quiet"])
            .args([object]);
        let Some(id) = look_up.try_run(&self.programs).await? else {
            return Ok(None);
        };
        let read = self
            .git
            .args(["cat-file", "-p"])
            .args([ObjectId::from_output(&id)?]);
        read.run(&self.programs).await.map(Some)
    }

    /// The files of `from` that `to` lacks, each with its new name if it has been renamed.
    pub(crate) async fn files_gone(
        &self,
        from: &ObjectId,
        to: &ObjectId,
    ) -> Result<Vec<(String, Option<String>)>> {
        let flags = [
            "-r",
            "-z",
            "--name-status",
            "--find-renames",
            "--diff-filter=DR",
        ];
        let git = self.git.args(["diff-tree"]).args(flags).args([from, to]);
        let mut words = paths_in(&git.run(&self.programs).await?).into_iter();
        let mut gone = Vec::new();
        while let (Some(status), Some(path)) = (words.next(), words.next()) {
            let new_name = status.starts_with('R').then(|| words.next());
            gone.push((path, new_name.flatten()));
        }
        Ok(gone)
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

    /// Each commit that `to` leads to and `from` does not, the newest first.
    pub(crate) async fn history(&self, from: &ObjectId, to: &ObjectId) -> Result<Vec<ObjectId>> {
        let git = self.git.args(["rev-list", &format!("{from}..{to}"), "--"]);
        ObjectId::all_from_output(&git.run(&self.programs).await?)
    }

    /// Whether that commit leads to one that is no merge, and that none of the others leads to.
    #[cfg(feature = "forge")]
    pub(crate) async fn has_work_beyond(
        &self,
        commit: &ObjectId,
        others: &[&ObjectId],
    ) -> Result<bool> {
        let others: String = others.iter().map(|other| format!("^{other}\n")).collect();
        let git = self.git.args([
            "rev-list",
            "--no-merges",
            "--max-count=1",
            "--ignore-missing",
            "--stdin",
        ]);
        Ok(!git
            .input(format!("{commit}\n{others}"))
            .run(&self.programs)
            .await?
            .is_empty())
    }

    /// The commit that a name stands for in the user's checkout, if any.
    pub(crate) async fn resolve(&self, reference: &str) -> Result<Option<ObjectId>> {
        let ask = self
            .plain_git
            .args(["rev-parse", "--verify", "--quiet", "--end-of-options"]);
        // Two steps, because a suffix would become part of a search such as `:/fix`.
        let Some(object) = ask.args([reference]).try_run(&self.programs).await? else {
            return Ok(None);
        };
        let commit = format!("{}^{{commit}}", ObjectId::from_output(&object)?);
        let commit = ask.args([commit]).try_run(&self.programs).await?;
        commit.as_deref().map(ObjectId::from_output).transpose()
    }

    /// The full names of the upstreams that these branches have. They are given by their full names too.
    pub(crate) async fn upstreams_of(&self, branches: &[String]) -> Result<Vec<String>> {
        if branches.is_empty() {
            return Ok(Vec::new());
        }
        let git = self
            .git
            .args(["for-each-ref", "--format=%(upstream)"])
            .args(branches);
        let output = text_of(&git.run(&self.programs).await?);
        Ok(output.split_whitespace().map(str::to_owned).collect())
    }

    /// The newest commit that both lead to, if there is one.
    pub(crate) async fn merge_base(
        &self,
        one: &ObjectId,
        other: &ObjectId,
    ) -> Result<Option<ObjectId>> {
        let output = self
            .git
            .args(["merge-base"])
            .args([one, other])
            .try_run(&self.programs)
            .await?;
        output.as_deref().map(ObjectId::from_output).transpose()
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

    /// Makes a commit with the author, the time and the message of another, as a rebase would.
    #[cfg(feature = "forge")]
    pub(crate) async fn commit_like(
        &self,
        original: &ObjectId,
        tree: &ObjectId,
        parent: &ObjectId,
    ) -> Result<ObjectId> {
        let flags = [
            "--max-count=1",
            "--no-commit-header",
            "--date=raw",
            "--format=%an%n%ae%n%ad%n%B",
        ];
        let text = text_of(
            &self
                .git
                .args(["rev-list"])
                .args(flags)
                .args([original])
                .run(&self.programs)
                .await?,
        );
        let mut parts = text.splitn(4, '\n');
        let mut git = self
            .git
            .args(["commit-tree", "--no-gpg-sign", "-p"])
            .args([parent, tree]);
        for variable in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"] {
            git = git.env(variable, parts.next().unwrap_or_default());
        }
        ObjectId::from_output(
            &git.input(parts.next().unwrap_or_default())
                .run(&self.programs)
                .await?,
        )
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
