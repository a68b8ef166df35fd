//! Makes a landing's commits, and moves its branch. It is only ever given a tip that has passed.

use std::collections::{BTreeMap, HashSet};

use super::lineup::Lineup;
use crate::journal::LandingEntry;
use crate::tasks::error::StepResult;
use crate::tasks::git::{Branch, Committer, ObjectId, git_error};
use crate::tasks::store::{LandedBranch, LandedCommit, LandedCommits, LandingPart};

/// The user may merge an earlier build of the branch than the latest, but hardly one that is this old.
const COMMITS_KEPT: usize = 10;

pub(super) struct BranchBuilder<'a> {
    lineup: &'a Lineup,
    committer: Committer<'a>,
    branch: Branch<'a>,
    storable_check: Option<String>,
    /// Where the branch is.
    branch_tip: Option<ObjectId>,
    /// The commits that it had when this landing began. One that would come out the same is used again.
    reusable: HashSet<ObjectId>,
    /// By the names of their tasks.
    commits: BTreeMap<String, LandedCommits>,
    /// The tasks that have a commit in this landing, and those commits.
    landed: Vec<(String, ObjectId)>,
    /// How many of those are stored.
    stored: usize,
    /// The commit with all that has landed, and its tree.
    pub(super) tip: ObjectId,
    pub(super) tip_tree: ObjectId,
}

impl<'a> BranchBuilder<'a> {
    pub(super) async fn open(lineup: &'a Lineup, onto: &ObjectId) -> StepResult<Self> {
        let (repository, options) = (&lineup.site.repository, &lineup.options);
        let store = &lineup.trial.run.store;
        let branch = Branch::new(repository, &options.branch);
        let known = store.landing_entries::<LandedBranch>(None).await?;
        let branch_tip = branch.tip().await?;
        let mut reusable = HashSet::new();
        if let Some(tip) = &branch_tip {
            let place = (&*repository.git_dir_as_text(), branch.name());
            if let Some(objection) = LandedBranch::objection(known.values(), place, tip) {
                return Err(git_error(objection).into());
            }
            reusable.extend(repository.commits_between(onto, tip).await?);
        }
        if known
            .values()
            .any(|it| it.name == options.branch && it.next_tip.is_some())
        {
            // A run was killed while it moved the branch.
            branch.unlock();
        }
        let secrets = lineup.trial.run.options.secrets()?;
        Ok(Self {
            storable_check: Some(lineup.check().to_owned())
                .filter(|check| !secrets.may_be_in(check)),
            committer: Committer::new(repository, options.signs, options.signs_off).await?,
            commits: store.landing_entries(None).await?,
            landed: Vec::new(),
            stored: 0,
            tip: onto.clone(),
            tip_tree: repository.tree_of(onto).await?,
            lineup,
            branch,
            branch_tip,
            reusable,
        })
    }

    pub(super) fn has_branch(&self) -> bool {
        self.branch_tip.is_some()
    }

    /// The commits that earlier landings have made of that task.
    pub(super) fn commits_of(&self, name: &str) -> &[LandedCommit] {
        self.commits.get(name).map_or(&[], |commits| &commits.0)
    }

    /// Makes that tree the tip's, by a commit for the task whose branch is at `task_commit`.
    pub(super) async fn add_commit(
        &mut self,
        (name, task_commit): (&str, &ObjectId),
        tree: ObjectId,
        message: &str,
    ) -> crate::Result<()> {
        let recipe = self.committer.recipe(&tree, &self.tip, message);
        let commits = &mut self.commits.entry(name.to_owned()).or_default().0;
        let same = commits
            .iter()
            .position(|it| it.recipe == recipe && self.reusable.contains(&it.id));
        let id = match same {
            Some(index) => commits[index].id.clone(),
            None => self.committer.commit(&tree, &self.tip, message).await?,
        };
        // An earlier build with the same commit stays known, since the user may have squashed that one.
        commits.dedup();
        commits.drain(..commits.len().saturating_sub(COMMITS_KEPT - 1));
        commits.push(LandedCommit {
            id: id.clone(),
            task_commit: task_commit.clone(),
            recipe,
            fingerprint: None,
            fingerprint_of_branch: None,
        });
        self.landed.push((name.to_owned(), id.clone()));
        (self.tip, self.tip_tree) = (id, tree);
        Ok(())
    }

    /// Whether the tip has all that the branch has.
    pub(super) async fn is_ahead(&self) -> crate::Result<bool> {
        match &self.branch_tip {
            Some(branch_tip) => {
                self.lineup
                    .site
                    .repository
                    .is_ancestor(branch_tip, &self.tip)
                    .await
            }
            None => Ok(true),
        }
    }

    /// Moves the branch to a tip to which nothing more will be added.
    pub(super) async fn finish(&mut self, onto: &ObjectId) -> StepResult {
        self.move_branch().await?;
        let repository = &self.lineup.site.repository;
        let fingerprint = repository.fingerprint_between(onto, &self.tip).await?;
        let mut entries = Vec::new();
        for (name, _) in &self.landed {
            let note = |it: &mut LandedCommit| it.fingerprint_of_branch.clone_from(&fingerprint);
            entries.extend(change_newest(&mut self.commits, name, note));
        }
        Ok(self.lineup.trial.run.store.store_landing(entries).await?)
    }

    /// Moves the branch to the tip.
    pub(super) async fn move_branch(&mut self) -> StepResult {
        let (names, ids): (Vec<_>, Vec<_>) = self.landed[self.stored..].iter().cloned().unzip();
        let fingerprints = self.lineup.site.repository.fingerprints(&ids).await?;
        let mut entries = Vec::new();
        for (name, fingerprint) in names.iter().zip(fingerprints) {
            entries.extend(change_newest(&mut self.commits, name, |it| {
                it.fingerprint = fingerprint
            }));
        }
        self.stored = self.landed.len();
        let store = &self.lineup.trial.run.store;
        if self.branch_tip.as_ref() != Some(&self.tip) {
            self.branch.check_is_free().await?;
            entries.push(self.entry_of_branch(Some(self.tip.clone())));
            store.store_landing(std::mem::take(&mut entries)).await?;
            self.branch
                .move_tip(self.branch_tip.as_ref(), &self.tip)
                .await?;
            self.branch_tip = Some(self.tip.clone());
        }
        entries.push(self.entry_of_branch(None));
        Ok(store.store_landing(entries).await?)
    }

    fn entry_of_branch(&self, next_tip: Option<ObjectId>) -> LandingEntry {
        let branch = LandedBranch {
            git_dir: self.lineup.site.repository.git_dir_as_text(),
            name: self.branch.name().to_owned(),
            tip: self.branch_tip.clone(),
            next_tip,
            onto: Some(self.lineup.onto.clone()),
            check: self.storable_check.clone(),
        };
        branch.stored_as(&format!("{} {}", branch.name, branch.git_dir))
    }
}

/// Changes the newest commit of that task, and returns what is to be stored.
fn change_newest(
    all: &mut BTreeMap<String, LandedCommits>,
    name: &str,
    change: impl FnOnce(&mut LandedCommit),
) -> Option<LandingEntry> {
    let commits = all.get_mut(name)?;
    change(commits.0.last_mut()?);
    Some(commits.stored_as(name))
}
