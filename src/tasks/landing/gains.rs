//! Finds the work of tasks that the user has already merged. To merge it again could double it, or bring back
//! what has been reverted since.

use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::tasks::git::{Change, ObjectId, Repository};
use crate::tasks::store::LandedCommit;

/// A copy of a task's work is looked for in as many of the newest commits as there are tasks, and this many more.
const OTHER_COMMITS_COMPARED: usize = 1000;

/// What the commit that a landing starts from has gained since the tasks began.
pub(crate) struct Gains<'a> {
    repository: &'a Repository,
    onto: &'a ObjectId,
    task_count: usize,
    /// The tasks' bases whose gains are known.
    bases: HashSet<ObjectId>,
    commits: HashSet<ObjectId>,
    by_fingerprint: HashMap<String, ObjectId>,
}

pub(crate) struct MergedPart {
    /// The newest of the task's own commits whose work has been merged.
    pub(crate) task_commit: ObjectId,
    pub(crate) merged_as: ObjectId,
}

impl<'a> Gains<'a> {
    pub(crate) fn new(repository: &'a Repository, onto: &'a ObjectId, task_count: usize) -> Self {
        Self {
            repository,
            onto,
            task_count,
            bases: HashSet::new(),
            commits: HashSet::new(),
            by_fingerprint: HashMap::new(),
        }
    }

    /// `landed` are the commits that earlier landings have made of the task.
    pub(crate) async fn merged_part(
        &mut self,
        own: &Change,
        landed: &[LandedCommit],
    ) -> Result<Option<MergedPart>> {
        if own.base == *self.onto {
            return Ok(None);
        }
        self.learn_since(&own.base).await?;
        let commits = self
            .repository
            .commits_between(&own.start, &own.commit)
            .await?;
        let newest = commits.into_iter().find_map(|task_commit| {
            let merged_as = self.holder_of(&task_commit, landed)?.clone();
            Some(MergedPart {
                task_commit,
                merged_as,
            })
        });
        if newest
            .as_ref()
            .is_some_and(|it| it.task_commit == own.commit)
        {
            return Ok(newest);
        }
        let whole = self
            .repository
            .fingerprint_between(&own.start, &own.commit)
            .await?;
        let copy = whole
            .and_then(|it| self.by_fingerprint.get(&it))
            .map(|copy| MergedPart {
                task_commit: own.commit.clone(),
                merged_as: copy.clone(),
            });
        Ok(copy.or(newest))
    }

    async fn learn_since(&mut self, base: &ObjectId) -> Result<()> {
        if !self.bases.insert(base.clone()) {
            return Ok(());
        }
        let commits = self.repository.history(base, self.onto).await?;
        let newest = &commits[..commits.len().min(self.task_count + OTHER_COMMITS_COMPARED)];
        for (fingerprint, commit) in self
            .repository
            .fingerprints(newest)
            .await?
            .into_iter()
            .zip(newest)
        {
            self.by_fingerprint
                .extend(fingerprint.map(|it| (it, commit.clone())));
        }
        self.commits.extend(commits);
        Ok(())
    }

    fn holder_of(&self, task_commit: &ObjectId, landed: &[LandedCommit]) -> Option<&ObjectId> {
        let landed = || landed.iter().filter(|it| it.task_commit == *task_commit);
        let mut fingerprints =
            landed().flat_map(|it| it.fingerprint.iter().chain(&it.fingerprint_of_branch));
        let mut ids = [task_commit].into_iter().chain(landed().map(|it| &it.id));
        let merged = ids.find_map(|id| self.commits.get(id));
        merged.or_else(|| fingerprints.find_map(|it| self.by_fingerprint.get(it)))
    }
}
