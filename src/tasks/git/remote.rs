//! The repository through which a run and its workers exchange commits.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path};

use super::command::{Git, io_error};
use super::objects::ObjectId;
use super::repository::Repository;
use crate::Result;

/// No repository has a ref below this, so pruning against it removes all that the remote has.
const NO_REFS: &str = "refs/codex-supervisor-none";
/// With this code, `git ls-remote` says that the remote lacks a ref.
const NO_SUCH_REF: i32 = 2;

/// The flags that keep the user's config from making a push or a fetch do more than it is asked.
const PUSH: [&str; 5] = [
    "push",
    "--quiet",
    "--no-follow-tags",
    "--no-signed",
    "--recurse-submodules=no",
];
const FETCH: [&str; 8] = [
    "fetch",
    "--quiet",
    "--no-tags",
    "--no-prune",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--no-auto-maintenance",
    "--refmap=",
];
/// A remote that is a folder is served by a child of ours. A collection that it started would be killed
/// with it, and would leave its locks.
const WITHOUT_COLLECTION: &str = "--receive-pack=git -c receive.autogc=false receive-pack";

#[derive(Clone)]
pub(in crate::tasks) struct Remote {
    url: OsString,
    is_folder: bool,
}

impl Remote {
    pub(in crate::tasks) fn new(url: &str) -> Self {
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

    /// Fails unless the remote answers and takes pushes. `scratch` is an empty folder. It blocks.
    pub(in crate::tasks) fn check_access(&self, scratch: &Path) -> Result<()> {
        fs::create_dir_all(scratch).map_err(|cause| io_error("cannot make", scratch, &cause))?;
        let git = Git::find(scratch)?.in_git_dir(scratch);
        git.args(["init", "--bare", "--template="]).run_blocking()?;
        let push = self.push_with(&git, &["--dry-run"]);
        let push = push.args([format!(":{NO_REFS}/none")]);
        push.run_blocking().map(drop)
    }

    fn push_with(&self, git: &Git, flags: &[&str]) -> Git {
        let mut git = git.args(PUSH).args(flags);
        if self.is_folder {
            git = git.args([WITHOUT_COLLECTION]);
        }
        git.args(["--"]).args([&self.url])
    }

    /// As [`push`](Self::push) for the repository's base, but it blocks.
    pub(in crate::tasks) fn push_base(&self, from: &Repository, reference: &str) -> Result<()> {
        let push = self.push_with(&from.git, &[]);
        let push = push.args([format!("+{}:{reference}", from.base)]);
        push.run_blocking().map(drop)
    }

    pub(in crate::tasks) async fn push(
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
    /// has removed the others.
    pub(in crate::tasks) async fn push_beside(
        &self,
        from: &Repository,
        commit: &ObjectId,
        reference: &str,
        (guard_commit, guard): (&ObjectId, &str),
    ) -> Result<()> {
        let condition = format!("--force-with-lease={guard}:{guard_commit}");
        let push = self.push_with(&from.git, &["--atomic", &condition]).args([
            format!("{guard_commit}:{guard}"),
            format!("+{commit}:{reference}"),
        ]);
        push.run(&from.programs).await.map(drop)
    }

    /// Fetches a ref's objects, and makes no ref for them. Those that `known` leads to are not sent.
    /// Returns false if the remote has no such ref.
    pub(in crate::tasks) async fn fetch(
        &self,
        into: &Repository,
        reference: &str,
        known: &str,
    ) -> Result<bool> {
        let fetch = into.git.args(FETCH).args(["--negotiation-tip", known]);
        self.run_fetch(into, fetch, reference, reference).await
    }

    /// Fetches the repository's base from that ref and keeps it, unless it has been kept before. Only
    /// one such call may run at a time. Returns false if the remote has no such ref.
    pub(in crate::tasks) async fn fetch_base(
        &self,
        into: &Repository,
        reference: &str,
    ) -> Result<bool> {
        let branch = format!("base-{}", into.base);
        if into.tip_of(&branch).await?.is_some() {
            return Ok(true);
        }
        into.unlock_branch(&branch);
        let refspec = format!("+{reference}:refs/heads/{branch}");
        self.run_fetch(into, into.git.args(FETCH), reference, &refspec)
            .await
    }

    async fn run_fetch(
        &self,
        into: &Repository,
        fetch: Git,
        reference: &str,
        refspec: &str,
    ) -> Result<bool> {
        let fetch = fetch.args(["--"]).args([&self.url]).args([refspec]);
        let Err(error) = fetch.run(&into.programs).await else {
            return Ok(true);
        };
        let list = into.git.args(["ls-remote", "--exit-code", "--"]);
        let list = list.args([&self.url]).args([reference]);
        match list.capture(&into.programs).await?.exit_code() {
            Some(NO_SUCH_REF) => Ok(false),
            _ => Err(error),
        }
    }

    /// Removes the remote's refs below that one.
    pub(in crate::tasks) async fn remove_refs(
        &self,
        from: &Repository,
        prefix: &str,
    ) -> Result<()> {
        let push = self.push_with(&from.git, &["--prune"]);
        let push = push.args([format!("{NO_REFS}/*:{prefix}/*")]);
        push.run(&from.programs).await.map(drop)
    }
}
