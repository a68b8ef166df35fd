//! The parts of a forge's replies that we read. GitHub and Gitea spell most of them alike.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::tasks::store::PullRequestState;

#[derive(Deserialize)]
pub(super) struct Version {
    pub(super) version: String,
}

#[derive(Default, Deserialize)]
pub(super) struct Refusal {
    message: Option<String>,
    /// Each is a text, or an object that may have one.
    errors: Option<Vec<Value>>,
}

impl Refusal {
    pub(super) fn messages(&self) -> impl Iterator<Item = &str> {
        let details = self
            .errors
            .iter()
            .flatten()
            .filter_map(|error| error.as_str().or(error["message"].as_str()));
        self.message
            .as_deref()
            .into_iter()
            .chain(details)
            .filter(|message| !message.is_empty())
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct PullRequest {
    pub(super) number: u64,
    pub(super) html_url: String,
    pub(super) title: String,
    pub(super) body: Option<String>,
    pub(super) updated_at: String,
    pub(super) head: Side,
    pub(super) base: Side,
    state: String,
    merged_at: Option<String>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Side {
    #[serde(rename = "ref")]
    reference: String,
    label: Option<String>,
    pub(super) sha: String,
    /// A fork that has been deleted has none.
    repo: Option<Id>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(super) struct Id {
    pub(super) id: u64,
}

impl PullRequest {
    pub(super) fn state(&self) -> PullRequestState {
        match (self.state.as_str(), &self.merged_at) {
            ("open", _) => PullRequestState::Open,
            (_, Some(_)) => PullRequestState::Merged,
            (_, None) => PullRequestState::Closed,
        }
    }

    /// Anybody can give a fork's branch the name of one of ours.
    pub(super) fn is_from_fork(&self) -> bool {
        self.head.repo != self.base.repo
    }
}

impl Side {
    /// Once a branch is deleted, Gitea has its name only in the label.
    pub(super) fn branch(&self) -> &str {
        let label = self
            .label
            .as_deref()
            .filter(|_| self.reference.starts_with("refs/pull/"));
        label.unwrap_or(&self.reference)
    }
}

#[derive(Deserialize)]
pub(super) struct User {
    pub(super) login: String,
}

/// A team of a Gitea organization.
#[derive(Deserialize)]
pub(super) struct Team {
    pub(super) id: u64,
    pub(super) permission: String,
    /// Its permission for each part of a repository.
    pub(super) units_map: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub(super) struct Permission {
    pub(super) permission: String,
}

#[derive(Deserialize)]
pub(super) struct PullReview {
    pub(super) id: u64,
    /// An account that has been deleted has none.
    pub(super) user: Option<User>,
    pub(super) body: Option<String>,
    pub(super) state: ReviewState,
    /// Only Gitea has this and the next.
    #[serde(default)]
    pub(super) dismissed: bool,
    #[serde(default)]
    pub(super) comments_count: u64,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum ReviewState {
    Approved,
    #[serde(alias = "REQUEST_CHANGES")]
    ChangesRequested,
    #[serde(alias = "COMMENT")]
    Commented,
    /// The review is dismissed, is not submitted yet, or is only asked for.
    #[serde(other)]
    NotInForce,
}

/// A comment on a pull request, or on one of its lines.
#[derive(Deserialize)]
pub(super) struct Comment {
    pub(super) id: u64,
    pub(super) user: Option<User>,
    pub(super) body: Option<String>,
    pub(super) path: Option<String>,
    /// It ends with the line that is meant.
    pub(super) diff_hunk: Option<String>,
    pub(super) pull_request_review_id: Option<u64>,
    /// This is the number of the line on GitHub.
    pub(super) line: Option<u64>,
    /// This is the number of the line on Gitea. On GitHub it counts the lines of the diff.
    pub(super) position: Option<u64>,
    /// Somebody has marked the comment as resolved. Only Gitea tells.
    pub(super) resolver: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct Status {
    pub(super) id: u64,
    pub(super) context: String,
    #[serde(alias = "status")]
    pub(super) state: String,
    pub(super) description: Option<String>,
    pub(super) target_url: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct CheckRuns {
    pub(super) check_runs: Vec<CheckRun>,
}

#[derive(Deserialize)]
pub(super) struct CheckRun {
    pub(super) name: String,
    pub(super) check_suite: Option<Id>,
    pub(super) conclusion: Option<String>,
    pub(super) html_url: Option<String>,
    pub(super) output: CheckRunOutput,
}

#[derive(Deserialize)]
pub(super) struct CheckRunOutput {
    pub(super) title: Option<String>,
    pub(super) summary: Option<String>,
    pub(super) text: Option<String>,
}
