//! What has become of each task of a landing. Nothing is stored or told of it before the branch shows it.

use std::collections::BTreeMap;
use std::mem;

use super::lineup::{Lineup, Services};
use crate::journal;
use crate::tasks::git::ObjectId;
use crate::tasks::store::{Decision, LandingPart};

#[derive(Clone)]
pub(super) enum Fate {
    Landed(ObjectId),
    LeftOut {
        reason: String,
        /// The commit that the landing began from, if the check is the cause.
        breaks_check_on: Option<ObjectId>,
    },
}

impl Fate {
    pub(super) fn left_out(reason: String) -> Self {
        Self::LeftOut {
            reason,
            breaks_check_on: None,
        }
    }
}

pub(super) struct Decisions<'a> {
    lineup: &'a Lineup,
    services: &'a Services,
    /// Those of earlier landings, by the names of their tasks, until this landing has replaced them.
    earlier: BTreeMap<String, Decision>,
    /// By the positions of their members.
    untold: BTreeMap<usize, Fate>,
    is_told: Vec<bool>,
    pub(super) has_left_out: bool,
}

impl<'a> Decisions<'a> {
    pub(super) async fn read(lineup: &'a Lineup, services: &'a Services) -> journal::Result<Self> {
        Ok(Self {
            earlier: lineup.trial.run.store.landing_entries(None).await?,
            untold: BTreeMap::new(),
            is_told: vec![false; lineup.members.len()],
            has_left_out: false,
            lineup,
            services,
        })
    }

    /// Whether this very work has broken the check before, in a landing from that commit.
    pub(super) fn has_broken_check(
        &self,
        name: &str,
        task_commit: &ObjectId,
        onto: &ObjectId,
    ) -> bool {
        let earlier = self.earlier.get(name);
        earlier.is_some_and(|it| {
            it.task_commit == *task_commit && it.breaks_check_on.as_ref() == Some(onto)
        })
    }

    pub(super) fn add(&mut self, position: usize, fate: Fate) {
        self.untold.insert(position, fate);
    }

    /// For a landing that cannot go on. What the branch does not have yet has not landed.
    pub(super) fn leave_out_rest(&mut self, reason: &str) {
        for (position, member) in self.lineup.members.iter().enumerate() {
            if member.is_completed && !self.is_told[position] {
                self.add(position, Fate::left_out(reason.to_owned()));
            }
        }
    }

    /// Stores the decisions so far, and then gives out their results.
    pub(super) async fn tell(&mut self) -> journal::Result<()> {
        let store = &self.lineup.trial.run.store;
        let mut decisions = Vec::new();
        for (position, fate) in mem::take(&mut self.untold) {
            self.is_told[position] = true;
            self.has_left_out |= matches!(fate, Fate::LeftOut { .. });
            let name = &self.lineup.members[position].job.task.name;
            if let Some(change) = &store.open(name).await?.record().progress.change {
                decisions.push((name, self.decision_for(fate, change.commit.clone())));
            }
        }
        let entries = decisions.iter().map(|(name, it)| it.stored_as(name));
        store.store_landing(entries.collect()).await?;
        for (name, decision) in decisions {
            let mut result = store.result_of(name).await?;
            result.is_from_this_run = self.earlier.remove(name).as_ref() != Some(&decision);
            decision.write_to(&mut result);
            (self.services.tell)(result);
        }
        Ok(())
    }

    fn decision_for(&self, fate: Fate, task_commit: ObjectId) -> Decision {
        let (landed, error, breaks_check_on) = match fate {
            Fate::Landed(commit) => (Some(commit), None, None),
            Fate::LeftOut {
                reason,
                breaks_check_on,
            } => (None, Some(reason), breaks_check_on),
        };
        Decision {
            git_dir: self.lineup.site.repository.git_dir_as_text(),
            task_commit,
            landed,
            error,
            breaks_check_on,
        }
    }

    /// For a branch that is whole. It has nothing of the tasks that have left the list, or have not completed.
    pub(super) async fn forget_others(&self) -> journal::Result<()> {
        let git_dir = self.lineup.site.repository.git_dir_as_text();
        let others = self.earlier.iter().filter(|(_, it)| it.git_dir == git_dir);
        let removals = others.map(|(name, _)| Decision::removal_of(name));
        self.lineup
            .trial
            .run
            .store
            .store_landing(removals.collect())
            .await
    }
}
