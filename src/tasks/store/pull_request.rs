//! What a task's result shows of its pull request.

use serde::{Deserialize, Serialize};

use super::landing::LandingPart;
use super::result::{PullRequestState, Review, TaskResult};

/// The kind of the entries that only `publish` reads. A run stores them for it, whatever its own features.
pub(crate) const PUBLICATION_KIND: &str = "publication";

/// A task's own pull request.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct PullRequestLink {
    pub(crate) url: String,
    pub(crate) state: PullRequestState,
}

/// The pull request of a landing that has a task's work.
#[derive(Serialize, Deserialize)]
pub(crate) struct LandedLink(pub(crate) PullRequestLink);

impl LandingPart for PullRequestLink {
    const KIND: &str = "pull-request";
}

impl LandingPart for LandedLink {
    const KIND: &str = "landed-pull-request";
}

/// A task's own pull request goes before that of a landing, which drops the task once it is rejected.
pub(super) fn show_pull_request(
    own: Option<PullRequestLink>,
    landed: Option<LandedLink>,
    result: &mut TaskResult,
) {
    let landed = landed.filter(|_| result.review != Some(Review::Rejected));
    let link = own.or(landed.map(|landed| landed.0));
    result.pull_request_state = link.as_ref().map(|link| link.state);
    result.pull_request = link.map(|link| link.url);
}
