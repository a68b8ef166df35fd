//! What the journal keeps of landings. Each entry has a kind and a name.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::result::{TaskResult, TaskStatus};
use crate::journal::LandingEntry;
use crate::tasks::git::ObjectId;

pub(crate) trait LandingPart: Serialize + DeserializeOwned {
    const KIND: &str;

    fn stored_as(&self, name: &str) -> LandingEntry {
        LandingEntry {
            value: Some(json!(self)),
            ..Self::removal_of(name)
        }
    }

    fn removal_of(name: &str) -> LandingEntry {
        LandingEntry {
            kind: Self::KIND,
            name: name.to_owned(),
            value: None,
        }
    }
}

/// What the runs of a check on one tree have come to. Its name tells the tree, the check and the set-up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct TreeVerdict {
    pub(crate) has_passed: bool,
    pub(crate) failures: u32,
    /// How often the check has timed out or was killed, which says nothing of the tree.
    pub(crate) lapses: u32,
    /// How the last run went that has not passed, such as "failed with exit code 1".
    pub(crate) problem: String,
    pub(crate) output: String,
    /// The way out, if the output shows one.
    pub(crate) advice: Option<String>,
}

/// Where a landing has left its branch in one repository.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct LandedBranch {
    pub(crate) git_dir: String,
    pub(crate) name: String,
    pub(crate) tip: Option<ObjectId>,
    /// It is stored before the branch is moved there, so that a later run knows either tip for its own.
    pub(crate) next_tip: Option<ObjectId>,
    /// The name of the commit that it has started from.
    pub(crate) onto: Option<String>,
    /// The check that its tip has passed, unless that seems to hold a secret.
    pub(crate) check: Option<String>,
}

/// The latest commits that landings have made of one task's work. The newest comes last.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LandedCommits(pub(crate) Vec<LandedCommit>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct LandedCommit {
    pub(crate) id: ObjectId,
    /// The tip of the task's branch at the time.
    pub(crate) task_commit: ObjectId,
    /// A hash of all that the commit was made from.
    pub(crate) recipe: String,
    /// A rebased copy of the commit has the first of these, and a squash of the whole branch the second.
    pub(crate) fingerprint: Option<String>,
    pub(crate) fingerprint_of_branch: Option<String>,
}

/// What the latest landing has decided about one task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Decision {
    pub(crate) git_dir: String,
    /// It holds only while the task's branch is here.
    pub(crate) task_commit: ObjectId,
    pub(crate) landed: Option<ObjectId>,
    pub(crate) error: Option<String>,
    /// The commit that the landing began from, if it was the check that has kept the task out.
    pub(crate) breaks_check_on: Option<ObjectId>,
}

impl LandingPart for TreeVerdict {
    const KIND: &str = "verdict";
}

impl LandingPart for LandedBranch {
    const KIND: &str = "branch";
}

impl LandingPart for LandedCommits {
    const KIND: &str = "commits";
}

impl LandingPart for Decision {
    const KIND: &str = "decision";
}

impl Decision {
    pub(crate) fn write_to(self, result: &mut TaskResult) {
        let is_of_this_commit = result.commit.as_deref() == Some(self.task_commit.as_str());
        if result.status == TaskStatus::Completed && is_of_this_commit {
            result.landed = self.landed.map(|commit| commit.to_string());
            result.landing_error = self.error;
        }
    }
}

impl LandedBranch {
    /// Why a landing must not move the branch that has this tip, if it must not. `known` has the branches
    /// of all repositories, since this one may have been moved.
    pub(crate) fn objection<'a>(
        known: impl Iterator<Item = &'a Self>,
        (git_dir, name): (&str, &str),
        tip: &ObjectId,
    ) -> Option<String> {
        let named: Vec<_> = known.filter(|branch| branch.name == name).collect();
        let mut own_tips = named
            .iter()
            .flat_map(|it| it.tip.iter().chain(&it.next_tip));
        if own_tips.any(|own| own == tip) {
            return None;
        }
        let here = named.iter().find(|branch| branch.git_dir == git_dir);
        Some(match here.and_then(|branch| branch.tip.as_ref()) {
            Some(left_at) => format!(
                "the branch {name:?} has been moved since this state folder left it at {left_at}: rename or delete it, \
                 or name another with RunOptions::land"
            ),
            None => format!(
                "the branch {name:?} exists and is not this state folder's: give RunOptions::land a new name, and merge \
                 that branch yourself"
            ),
        })
    }
}

pub(super) fn parse_entries<T: LandingPart>(
    entries: Vec<(String, Value)>,
) -> Result<BTreeMap<String, T>, String> {
    let parse_one = |(name, value)| match serde_json::from_value(value) {
        Ok(value) => Ok((name, value)),
        Err(cause) => Err(format!(
            "the landing's {} {name:?} cannot be read: {cause}",
            T::KIND
        )),
    };
    entries.into_iter().map(parse_one).collect()
}
