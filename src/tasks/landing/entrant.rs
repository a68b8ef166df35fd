//! Finds out what of a completed task's work has yet to land.

use std::collections::{HashMap, HashSet};

use crate::tasks::error::StepResult;
use crate::tasks::git::{Change, ObjectId, Repository, git_error};
use crate::tasks::store::{LandedCommit, Repair};
use crate::tasks::work::Job;

pub(super) struct Entrant {
    /// The work on the task's branch, without what the base has already.
    pub(super) own: Change,
    /// That work as its latest repair has left it.
    pub(super) repaired: Option<Change>,
    /// The commit by which the base has all of it, if that is known.
    pub(super) found_in: Option<ObjectId>,
}

impl Entrant {
    pub(super) fn change(&self) -> &Change {
        self.repaired.as_ref().unwrap_or(&self.own)
    }
}

/// The commit that a landing starts from, and what that has gained since the tasks began.
pub(super) struct Onto<'a> {
    repository: &'a Repository,
    commit: &'a ObjectId,
    /// The tasks' bases whose gains are known.
    bases: HashSet<ObjectId>,
    gained: HashSet<ObjectId>,
    gained_by_tree: HashMap<ObjectId, ObjectId>,
}

impl<'a> Onto<'a> {
    pub(super) fn new(repository: &'a Repository, commit: &'a ObjectId) -> Self {
        Self {
            repository,
            commit,
            bases: HashSet::new(),
            gained: HashSet::new(),
            gained_by_tree: HashMap::new(),
        }
    }

    /// `landed` are the commits that earlier landings have made of the task.
    pub(super) async fn admit(
        &mut self,
        job: &Job,
        landed: &[LandedCommit],
    ) -> StepResult<Entrant> {
        let (store, name) = (&job.run.store, &job.task.name);
        let change = store.open(name).await?.record().progress.change.clone();
        let mut own =
            change.ok_or_else(|| git_error(format!("the task {name:?} has no commit")))?;
        let mut found_in = None;
        if let Some((task_commit, holder)) = self.merged_part(&own, landed).await? {
            found_in = (task_commit == own.commit).then_some(holder);
            own.start = task_commit;
        }

        let thread = store.open_kept_thread(name).await?;
        let is_of_this_work = |it: &&Repair| {
            (&it.order.task_start, &it.order.task_commit) == (&own.start, &own.commit)
        };
        let repairs = thread
            .record()
            .progress
            .repairs
            .iter()
            .filter(is_of_this_work);
        let mut repaired = repairs
            .filter_map(Repair::repaired_change)
            .next_back()
            .cloned();
        if let Some(change) = &repaired
            && !self.repository.has_commit(&change.commit).await?
        {
            repaired = None;
        }
        Ok(Entrant {
            own,
            repaired,
            found_in,
        })
    }

    /// The newest of the task's commits that the user has merged, and the commit that has it. To merge that work
    /// again could double it, or bring back what has been reverted since.
    async fn merged_part(
        &mut self,
        own: &Change,
        landed: &[LandedCommit],
    ) -> crate::Result<Option<(ObjectId, ObjectId)>> {
        if own.base == *self.commit {
            return Ok(None);
        }
        if self.bases.insert(own.base.clone()) {
            for (commit, tree) in self.repository.history(&own.base, self.commit).await? {
                self.gained.insert(commit.clone());
                self.gained_by_tree.insert(tree, commit);
            }
        }
        let holder_of = |task_commit: &ObjectId| {
            let made = || {
                landed
                    .iter()
                    .filter(|made| made.task_commit == *task_commit)
            };
            let merged = self.gained.get(task_commit);
            let merged = merged.or_else(|| made().find_map(|made| self.gained.get(&made.id)));
            merged
                .or_else(|| made().find_map(|made| self.gained_by_tree.get(&made.tip_tree)))
                .cloned()
        };
        let commits = self
            .repository
            .commits_between(&own.start, &own.commit)
            .await?;
        Ok(commits
            .into_iter()
            .find_map(|commit| holder_of(&commit).map(|holder| (commit, holder))))
    }
}
