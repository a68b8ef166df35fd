//! Tells whether the user has merged the work of a branch, in whichever way.

use crate::Result;
use crate::tasks::git::{Change, ObjectId, Repository, TRUNKS, replay};
use crate::tasks::landing::Gains;
use crate::tasks::store::LandedCommit;

/// The tips of the branches into which work is merged: those that the runs started from, their upstreams, and the
/// usual trunks.
pub(super) async fn usual_targets(
    repository: &Repository,
    base_branches: &[String],
    is_left_out: impl Fn(&str) -> bool,
) -> Result<Vec<ObjectId>> {
    let upstreams = repository.upstreams_of(base_branches).await?;
    let names = base_branches
        .iter()
        .chain(&upstreams)
        .map(String::as_str)
        .chain(TRUNKS);
    let mut tips = Vec::new();
    for name in names.filter(|name| !is_left_out(name)) {
        tips.extend(
            repository
                .resolve(name)
                .await?
                .filter(|tip| !tips.contains(tip)),
        );
    }
    Ok(tips)
}

pub(super) struct Target<'a> {
    repository: &'a Repository,
    tip: &'a ObjectId,
    gains: Gains<'a>,
}

impl<'a> Target<'a> {
    pub(super) fn new(repository: &'a Repository, tip: &'a ObjectId, branch_count: usize) -> Self {
        Self {
            repository,
            tip,
            gains: Gains::new(repository, tip, branch_count),
        }
    }

    /// `landed` are the commits that landings have made of that work.
    pub(super) async fn has_all_of(
        &mut self,
        work: &Change,
        landed: &[LandedCommit],
    ) -> Result<bool> {
        if self.repository.is_ancestor(&work.commit, self.tip).await? {
            return Ok(true);
        }
        let part = self.gains.merged_part(work, landed).await?;
        if part.is_some_and(|part| part.task_commit == work.commit) {
            return Ok(true);
        }
        // One commit may have the work of many branches. To merge any of them again then changes nothing.
        let again = replay(
            self.repository,
            (&work.start, &work.commit),
            self.tip,
            "Trial",
        )
        .await?;
        Ok(again.is_ok_and(|commit| commit == *self.tip))
    }
}
