//! The repository through which a run and its workers exchange commits.

use std::ffi::OsString;
use std::path;
use std::time::Duration;

use super::branch::Branch;
use super::command::{Git, git_error, text_of};
use super::loose::Files;
use super::object_id::ObjectId;
use super::repository::Repository;
use super::transfer::{FETCH, PUSH, WITHOUT_COLLECTION};
use crate::Result;

/// No repository has a ref below this, so pruning against it removes all that the remote has.
const NO_REFS: &str = "refs/codex-supervisor-none";

const KEPT_BRANCH: &str = "base";
/// For the calls that carry no objects.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Remote {
    url: OsString,
    is_folder: bool,
}

impl Remote {
    pub(crate) fn new(url: &str) -> Self {
        // Git is run in other folders than the one that a relative path starts from.
        match path::absolute(url) {
            Ok(folder) if folder.is_dir() => Self {
                url: folder.into(),
                is_folder: true,
            },
            _ => Self {
                url: url.into(),
                is_folder: url.starts_with("file:"),
            },
        }
    }

    /// Tries each thing that a run and its workers will ask of the remote.
    pub(crate) async fn check_access(&self, from: &Repository) -> Result<()> {
        let mut knock = self
            .push_with(&from.git, &["--dry-run"])
            .args([format!(":{NO_REFS}/none")]);
        knock.timeout = ANSWER_TIMEOUT;
        knock.run(&from.programs).await?;

        let commit = from.commit_files(Files::new(), Vec::new(), "Probe").await?;
        let refs = format!("refs/codex-supervisor/probe-{:016x}", fastrand::u64(..));
        let (first, second) = (format!("{refs}/1"), format!("{refs}/2"));
        self.push(from, &commit, &first).await?;
        let tried = async {
            let is_pushed = self
                .push_beside(from, &commit, &second, (&commit, &first))
                .await?;
            Ok(is_pushed && self.fetch(from, &second, &commit).await?)
        };
        let tried: Result<bool> = tried.await;
        let removed = self.remove_refs(from, &refs).await;
        if !tried? {
            return Err(git_error(format!("it hides the refs below {refs}")));
        }
        removed
            .map_err(|cause| git_error(format!("the refs below {refs} cannot be removed: {cause}")))
    }

    fn push_with(&self, git: &Git, flags: &[&str]) -> Git {
        let mut git = git.args(PUSH).args(flags);
        if self.is_folder {
            git = git.args([WITHOUT_COLLECTION]);
        }
        git.args(["--"]).args([&self.url])
    }

    pub(crate) async fn push(
        &self,
        from: &Repository,
        commit: &ObjectId,
        reference: &str,
    ) -> Result<()> {
        let push = self.push_with(&from.git, &[]);
        let push = push.args([format!("+{commit}:{reference}")]);
        push.run(&from.programs).await.map(drop)
    }

    /// Pushes only if the remote still has `guard` at its commit, so that no ref is made after the run
    /// has removed the others. Returns false if that ref is gone.
    pub(crate) async fn push_beside(
        &self,
        from: &Repository,
        commit: &ObjectId,
        reference: &str,
        (guard_commit, guard): (&ObjectId, &str),
    ) -> Result<bool> {
        let condition = format!("--force-with-lease={guard}:{guard_commit}");
        let push = self.push_with(&from.git, &["--atomic", &condition]).args([
            format!("{guard_commit}:{guard}"),
            format!("+{commit}:{reference}"),
        ]);
        self.run_unless_missing(from, push, guard).await
    }

    /// Fetches a ref's objects, and makes no ref for them. Those that `known` leads to are not sent.
    /// Returns false if the remote has no such ref.
    pub(crate) async fn fetch(
        &self,
        into: &Repository,
        reference: &str,
        known: &ObjectId,
    ) -> Result<bool> {
        let fetch = into
            .git
            .args(FETCH)
            .args(["--negotiation-tip", known.as_str()]);
        let fetch = fetch.args(["--"]).args([&self.url]).args([reference]);
        self.run_unless_missing(into, fetch, reference).await
    }

    /// Fetches a ref, and keeps it in place of the one that was kept before. Only one such call may
    /// run at a time. Returns its commit, unless the remote has no such ref.
    pub(crate) async fn fetch_and_keep(
        &self,
        into: &Repository,
        reference: &str,
    ) -> Result<Option<ObjectId>> {
        let kept = Branch::new(into, KEPT_BRANCH);
        kept.unlock();
        let fetch = into.git.args(FETCH).args(["--"]).args([&self.url]);
        let fetch = fetch.args([format!("+{reference}:refs/heads/{KEPT_BRANCH}")]);
        match self.run_unless_missing(into, fetch, reference).await? {
            true => kept.tip().await,
            false => Ok(None),
        }
    }

    /// Returns false if the command has failed and the remote lacks that ref.
    async fn run_unless_missing(
        &self,
        repository: &Repository,
        git: Git,
        reference: &str,
    ) -> Result<bool> {
        let Err(error) = git.run(&repository.programs).await else {
            return Ok(true);
        };
        match self.list(repository, reference).await {
            Ok(refs) if refs.is_empty() => Ok(false),
            _ => Err(error),
        }
    }

    /// The name and the commit of each of the remote's refs that matches the pattern.
    pub(crate) async fn list(
        &self,
        from: &Repository,
        pattern: &str,
    ) -> Result<Vec<(String, ObjectId)>> {
        let mut list = from
            .git
            .args(["ls-remote", "--"])
            .args([&self.url])
            .args([pattern]);
        list.timeout = ANSWER_TIMEOUT;
        let mut refs = Vec::new();
        for line in text_of(&list.run(&from.programs).await?).lines() {
            if let Some((commit, name)) = line.split_once('\t') {
                refs.push((name.to_owned(), commit.to_owned().try_into()?));
            }
        }
        Ok(refs)
    }

    /// Removes the remote's refs below that one.
    pub(crate) async fn remove_refs(&self, from: &Repository, prefix: &str) -> Result<()> {
        let mut push = self.push_with(&from.git, &["--prune"]);
        push.timeout = ANSWER_TIMEOUT;
        let push = push.args([format!("{NO_REFS}/*:{prefix}/*")]);
        push.run(&from.programs).await.map(drop)
    }
}
