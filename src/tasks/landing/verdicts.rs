//! Runs a landing's check, and keeps what that has said of each tree.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::lineup::Lineup;
use super::queue::Tally;
use crate::journal;
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::{Change, ObjectId};
use crate::tasks::store::{LandingPart, TreeVerdict};
use crate::tasks::work::check_commit;

pub(super) struct Verdicts<'a> {
    lineup: &'a Lineup,
    /// The set-up runs on it.
    onto: &'a ObjectId,
    /// The name of each stored verdict of this check and set-up begins with it.
    prefix: String,
    by_tree: HashMap<ObjectId, TreeVerdict>,
}

impl<'a> Verdicts<'a> {
    pub(super) async fn read(lineup: &'a Lineup, onto: &'a ObjectId) -> journal::Result<Self> {
        let keys = &lineup.trial.task.keys;
        let terms = format!("{:?}", (&keys.check, &keys.setup, &lineup.site.subfolder));
        let prefix = format!("{:.32x} ", Sha256::digest(terms));
        let stored = lineup.trial.run.store.landing_entries(None).await?;
        let of_these_terms = |(name, verdict): (String, _)| {
            let tree = name.strip_prefix(&prefix)?.to_owned().try_into().ok()?;
            Some((tree, verdict))
        };
        Ok(Self {
            by_tree: stored.into_iter().filter_map(of_these_terms).collect(),
            lineup,
            onto,
            prefix,
        })
    }

    pub(super) fn tallies(&self) -> HashMap<ObjectId, Tally> {
        let with_tally = |(tree, verdict): (&ObjectId, _)| (tree.clone(), tally_of(verdict));
        self.by_tree.iter().map(with_tally).collect()
    }

    pub(super) fn of(&self, tree: &ObjectId) -> TreeVerdict {
        self.by_tree.get(tree).cloned().unwrap_or_default()
    }

    /// Runs the check once on that commit, which has that tree.
    pub(super) async fn check(&mut self, commit: ObjectId, tree: &ObjectId) -> StepResult<Tally> {
        let change = Change {
            git_dir: self.lineup.site.repository.git_dir_as_text(),
            base: self.onto.clone(),
            start: self.onto.clone(),
            commit,
            files: Vec::new(),
            after: None,
            is_merged: false,
        };
        let end = check_commit(&self.lineup.trial, change).await;
        let end = end.map_err(as_failure_of_check)?;
        if let (None, Some(warning)) = (&end.problem, &end.warning) {
            tracing::warn!("{}: {warning}", self.lineup.trial.task.name);
        }
        let earlier = self.of(tree);
        let verdict = match end.problem {
            None => TreeVerdict {
                has_passed: true,
                ..TreeVerdict::default()
            },
            Some(problem) => TreeVerdict {
                has_passed: false,
                failures: earlier.failures + u32::from(!end.is_lapse),
                lapses: earlier.lapses + u32::from(end.is_lapse),
                problem,
                output: end.output,
                advice: end.warning,
            },
        };
        let store = &self.lineup.trial.run.store;
        store
            .store_landing(vec![verdict.stored_as(&self.name_of(tree))])
            .await?;
        let tally = tally_of(&verdict);
        self.by_tree.insert(tree.clone(), verdict);
        Ok(tally)
    }

    /// A failure may be the machine's, so it outlasts a crash but not the landing.
    pub(super) async fn forget_failures(&self) -> journal::Result<()> {
        let failed = self
            .by_tree
            .iter()
            .filter(|(_, verdict)| !verdict.has_passed);
        let removals = failed.map(|(tree, _)| TreeVerdict::removal_of(&self.name_of(tree)));
        self.lineup
            .trial
            .run
            .store
            .store_landing(removals.collect())
            .await
    }

    fn name_of(&self, tree: &ObjectId) -> String {
        format!("{}{tree}", self.prefix)
    }
}

fn tally_of(verdict: &TreeVerdict) -> Tally {
    Tally {
        has_passed: verdict.has_passed,
        failures: verdict.failures,
        lapses: verdict.lapses,
    }
}

fn as_failure_of_check(error: StepError) -> StepError {
    match error {
        StepError::Task(cause) => {
            let message = format!("the landing's check could not run: {cause}");
            crate::Error::new(cause.kind(), message).into()
        }
        error @ StepError::Journal(_) => error,
    }
}
