//! One of the user's own remotes, such as `origin`. Git runs in their checkout, with their credentials.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use super::command::{Git, git_error, text_of};
use super::filters::LFS;
use super::object_id::ObjectId;
use super::refs::{HEADS, full_name, pushed_refs};
use super::removal::RefChanges;
use super::repository::Repository;
use super::transfer::{FETCH, PUSH, WITHOUT_COLLECTION};
use crate::Result;
use crate::secrets::without_logins;

const LIST_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct NamedRemote {
    repository: Repository,
    name: String,
    /// Where pushes go. It may have a login in it.
    url: String,
    /// What Git is told to read from: the name, unless that fetches from another place than it pushes to.
    source: String,
    /// The tip of each branch, as it was listed or as we have pushed it since.
    tips: HashMap<String, ObjectId>,
    default_branch: Option<String>,
    /// By branch, the commits that we have set out to push while nobody else had pushed to it. Refs keep them, and not
    /// the journal, so that they outlast a fresh start.
    own_tips: HashMap<String, Vec<ObjectId>>,
}

impl NamedRemote {
    /// It only reads the config.
    pub(crate) async fn find(repository: Repository, name: &str) -> Result<Self> {
        let (git, programs) = (
            repository.plain_git.args(["remote", "get-url"]),
            &repository.programs,
        );
        let no_remote = |_| {
            git_error(format!(
                "the repository {:?} has no remote {:?}: name one with PublishOptions::remote",
                repository.git_dir,
                without_logins(name)
            ))
        };
        let url = text_of(
            &git.args(["--push", "--", name])
                .run(programs)
                .await
                .map_err(no_remote)?,
        );
        let fetch_url = text_of(&git.args(["--", name]).run(programs).await?);
        Ok(Self {
            source: if fetch_url == url {
                name.to_owned()
            } else {
                url.clone()
            },
            name: name.to_owned(),
            url,
            tips: HashMap::new(),
            default_branch: None,
            own_tips: HashMap::new(),
            repository,
        })
    }

    pub(crate) fn repository(&self) -> &Repository {
        &self.repository
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    pub(crate) async fn list_branches(&mut self) -> Result<()> {
        let mut list = self.git([
            "ls-remote",
            "--symref",
            "--",
            &self.source,
            "HEAD",
            "refs/heads/*",
        ]);
        list.timeout = LIST_TIMEOUT;
        for line in self.output_of(list).await?.lines() {
            let (value, name) = line.split_once('\t').unwrap_or_default();
            match (value.strip_prefix("ref: "), name.strip_prefix(HEADS)) {
                (Some(target), _) if name == "HEAD" => {
                    self.default_branch = target.strip_prefix(HEADS).map(str::to_owned)
                }
                (None, Some(branch)) => drop(
                    self.tips
                        .insert(branch.to_owned(), value.to_owned().try_into()?),
                ),
                _ => {}
            }
        }
        let prefix = pushed_refs(&self.name);
        let list = self.git(["for-each-ref", "--format=%(objectname) %(refname)", &prefix]);
        for line in self.output_of(list).await?.lines() {
            let (commit, name) = line.split_once(' ').unwrap_or_default();
            if let Some((branch, _)) = name
                .strip_prefix(&prefix)
                .and_then(|rest| rest.rsplit_once('/'))
            {
                self.own_tips
                    .entry(branch.to_owned())
                    .or_default()
                    .push(commit.to_owned().try_into()?);
            }
        }
        Ok(())
    }

    pub(crate) fn tip_of(&self, branch: &str) -> Option<&ObjectId> {
        self.tips.get(branch)
    }

    /// Whether we have pushed that tip, and nobody else had pushed to the branch before.
    pub(crate) fn is_wholly_ours(&self, branch: &str, tip: &ObjectId) -> bool {
        self.own_tips
            .get(branch)
            .is_some_and(|tips| tips.contains(tip))
    }

    /// Whether it has that branch, or we have pushed one of that name.
    pub(crate) fn may_have_had(&self, branch: &str) -> bool {
        self.tips.contains_key(branch) || self.own_tips.contains_key(branch)
    }

    pub(crate) fn has_only_our_branches(&self) -> bool {
        self.tips
            .keys()
            .all(|branch| self.own_tips.contains_key(branch))
    }

    /// The remote's branch for a local name: its namesake, its upstream, or else the default branch.
    pub(crate) async fn branch_for(&self, local: Option<&str>) -> Result<Option<String>> {
        if let Some(local) = local {
            let prefixes = [
                HEADS.to_owned(),
                format!("refs/remotes/{}/", self.name),
                format!("{}/", self.name),
            ];
            let name = prefixes
                .iter()
                .find_map(|prefix| local.strip_prefix(prefix))
                .unwrap_or(local);
            if self.tips.contains_key(name) {
                return Ok(Some(name.to_owned()));
            }
            let upstream = self.git([
                "for-each-ref",
                "--format=%(upstream:remoteref)",
                &full_name(name),
            ]);
            let upstream = self.output_of(upstream).await?;
            if let Some(name) = upstream
                .strip_prefix(HEADS)
                .filter(|name| self.tips.contains_key(*name))
            {
                return Ok(Some(name.to_owned()));
            }
        }
        Ok(self.default_branch.clone())
    }

    /// The branch's tip, once the repository has its objects. No ref is moved for it.
    pub(crate) async fn fetch_tip(&self, branch: &str) -> Result<Option<ObjectId>> {
        let Some(tip) = self.tips.get(branch) else {
            return Ok(None);
        };
        if !self.repository.has_commit(tip).await? {
            self.output_of(
                self.git(FETCH)
                    .args(["--", &self.source, &full_name(branch)]),
            )
            .await?;
        }
        Ok(Some(tip.clone()))
    }

    /// Git LFS would do this in a hook, and no hook runs.
    pub(crate) async fn push_lfs_objects(&self, start: &ObjectId, commit: &ObjectId) -> Result<()> {
        if !self.repository.filters().await?.names().contains(LFS) {
            return Ok(());
        }
        // Of all commands, only `log` is quick to tell whether any of these commits has a pointer file.
        let flags = [
            "--max-count=1",
            "--format=%H",
            "--text",
            "--no-textconv",
            "--no-show-signature",
            "-G^oid sha256:",
        ];
        let search = self
            .git(["log"])
            .args(flags)
            .args([&format!("{start}..{commit}"), "--"]);
        if !self.output_of(search).await?.is_empty() {
            self.output_of(self.git(["lfs", "push", &self.name, commit.as_str()]))
                .await?;
        }
        Ok(())
    }

    /// As [`push`](Self::push), for a branch that is new or [wholly ours](Self::is_wholly_ours). It stays so.
    pub(crate) async fn replace(&mut self, branch: &str, commit: &ObjectId) -> Result<()> {
        let mut changes = RefChanges::default();
        changes.keep_as_pushed(&self.name, branch, commit);
        changes.make_in(&self.repository).await?;
        self.own_tips
            .entry(branch.to_owned())
            .or_default()
            .push(commit.clone());
        self.push(branch, commit).await
    }

    /// The remote refuses unless the branch is still as it was listed.
    pub(crate) async fn push(&mut self, branch: &str, commit: &ObjectId) -> Result<()> {
        let (reference, listed) = (
            full_name(branch),
            self.tips.get(branch).map_or("", ObjectId::as_str),
        );
        let mut push = self
            .git(PUSH)
            .args([format!("--force-with-lease={reference}:{listed}")]);
        if self.url.starts_with("file:")
            || Path::new(&self.url).is_absolute()
            || self.url.starts_with('.')
        {
            push = push.args([WITHOUT_COLLECTION]);
        }
        self.output_of(push.args(["--", &self.name, &format!("{commit}:{reference}")]))
            .await?;
        self.tips.insert(branch.to_owned(), commit.clone());
        Ok(())
    }

    /// Removes the refs of the pushes that their branches have left behind.
    pub(crate) async fn forget_earlier_pushes(&self) -> Result<()> {
        let mut changes = RefChanges::default();
        for (branch, commits) in &self.own_tips {
            let outdated = commits
                .iter()
                .filter(|commit| self.tips.get(branch) != Some(commit));
            for commit in HashSet::<_>::from_iter(outdated) {
                changes.forget_pushed(&self.name, branch, commit);
            }
        }
        changes.make_in(&self.repository).await
    }

    fn git<const N: usize>(&self, arguments: [&str; N]) -> Git {
        self.repository.plain_git.args(arguments)
    }

    async fn output_of(&self, git: Git) -> Result<String> {
        Ok(text_of(&git.run(&self.repository.programs).await?))
    }
}
