//! What the journal keeps for `publish`. It blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::head::Head;
use super::options::Forge;
use crate::tasks::control::{Controller, NewLink, PublicationEdit};
use crate::tasks::error::Result;
use crate::tasks::git::ObjectId;
use crate::tasks::store::{
    LandingPart, PUBLICATION_KIND, PullRequestLink, PullRequestState, StateReader,
};

/// The name of each other entry has a space in it.
const NAME_OF_SETTINGS: &str = "settings";

/// What one call has been told, and later ones go on with.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Settings {
    pub(super) title: Option<String>,
    pub(super) body: Option<String>,
    /// By the keys of the remotes' addresses.
    pub(super) forges: BTreeMap<String, Forge>,
}

/// How far one branch has got on one remote.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Publication {
    /// The latest commit that the branch has had both here and there.
    pub(super) commit: Option<ObjectId>,
    /// Somebody else has pushed to it at some time, so no push may replace its tip.
    pub(super) has_commits_of_others: bool,
    pub(super) pull: Option<KnownPull>,
    /// The tasks that have a commit on it, if it is a landing's branch.
    pub(super) landed_tasks: Vec<String>,
    pub(super) taken_feedback: BTreeSet<FeedbackId>,
    /// It is stored together with the ids of its feedback, and dropped once the task has it.
    pub(super) unsent: Option<Unsent>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct KnownPull {
    pub(super) number: u64,
    pub(super) link: PullRequestLink,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum FeedbackId {
    Review(u64),
    Comment(u64),
    LineComment(u64),
    /// A job that is run again on one commit, and fails again, is no news.
    Failure {
        commit: String,
        job: String,
        /// On GitHub, several workflows may have a job of one name.
        suite: Option<u64>,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Unsent {
    /// A task takes a prompt with the same id only once.
    pub(super) id: u64,
    /// How many remarks the prompt has.
    pub(super) count: usize,
    pub(super) prompt: String,
}

impl LandingPart for Settings {
    const KIND: &str = PUBLICATION_KIND;
}

impl LandingPart for Publication {
    const KIND: &str = PUBLICATION_KIND;
}

impl Settings {
    pub(super) fn read(state: &StateReader) -> Result<Self> {
        read(state, NAME_OF_SETTINGS)
    }

    pub(super) fn store(&self, folder: &Path) -> Result<()> {
        Controller::new(folder).store_publication(PublicationEdit {
            name: NAME_OF_SETTINGS.to_owned(),
            value: json!(self),
            link: None,
        })
    }
}

impl Publication {
    pub(super) fn read(state: &StateReader, remote_key: &str, branch: &str) -> Result<Self> {
        read(state, &name_of(remote_key, branch))
    }

    pub(super) fn state(&self) -> Option<PullRequestState> {
        Some(self.pull.as_ref()?.link.state)
    }

    pub(super) fn store(&self, folder: &Path, remote_key: &str, head: &Head) -> Result<()> {
        let link = self.pull.as_ref().map(|pull| NewLink {
            link: pull.link.clone(),
            is_of_landing: head.is_landing,
            tasks: if head.is_landing {
                self.landed_tasks.clone()
            } else {
                vec![head.name.clone()]
            },
        });
        Controller::new(folder).store_publication(PublicationEdit {
            name: name_of(remote_key, &head.branch),
            value: json!(self),
            link,
        })
    }
}

fn name_of(remote_key: &str, branch: &str) -> String {
    format!("{branch} {remote_key}")
}

fn read<T: LandingPart + Default>(state: &StateReader, name: &str) -> Result<T> {
    Ok(state
        .landing_entries(Some(name))?
        .remove(name)
        .unwrap_or_default())
}
