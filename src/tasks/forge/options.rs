//! What to publish, and where.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A service that has pull requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Forge {
    /// GitHub, or a GitHub Enterprise Server.
    GitHub,
    /// A Gitea server.
    Gitea,
}

impl fmt::Display for Forge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::GitHub => "GitHub",
            Self::Gitea => "Gitea",
        })
    }
}

/// What [`publish`](super::publish) does.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PublishOptions {
    pub(super) patterns: Vec<String>,
    pub(super) is_for_landing: bool,
    remote: Option<String>,
    pub(super) forge: Option<Forge>,
    pub(super) target: Option<String>,
    pub(super) title: Option<String>,
    pub(super) body: Option<String>,
    pub(super) takes_feedback: bool,
    pub(super) max_open: Option<usize>,
    pub(super) pace: Option<Duration>,
    pub(super) is_dry_run: bool,
}

impl PublishOptions {
    /// One draft pull request for each task that has completed and is not rejected.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a task's name, or a glob. With any, only the tasks that match are published.
    pub fn select(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Publishes the branch of the [landing](crate::tasks::Landing), in place of those of the tasks.
    pub fn landed(mut self, is_for_landing: bool) -> Self {
        self.is_for_landing = is_for_landing;
        self
    }

    /// The name of the Git remote. The default is `origin`.
    pub fn remote(mut self, name: impl Into<String>) -> Self {
        self.remote = Some(name.into());
        self
    }

    /// Which forge the remote is. By default its address tells, or the server does. Later calls remember it.
    pub fn forge(mut self, forge: Forge) -> Self {
        self.forge = Some(forge);
        self
    }

    /// The remote's branch that new pull requests go into. By default that is the one that the work has started from.
    pub fn target(mut self, branch: impl Into<String>) -> Self {
        self.target = Some(branch.into());
        self
    }

    /// The template of a title. It can have `{name}`, `{subject}`, `{prompt}`, `{summary}`, `{check}`, `{branch}` and
    /// `{commit}`. The default is `{subject}`. Later calls remember it.
    pub fn title(mut self, template: impl Into<String>) -> Self {
        self.title = Some(template.into());
        self
    }

    /// The template of a body, with the placeholders of a [title](Self::title). By default it has the prompt, the
    /// summary and the check. Later calls remember it.
    pub fn body(mut self, template: impl Into<String>) -> Self {
        self.body = Some(template.into());
        self
    }

    /// [Sends](crate::tasks::Controller::send) each task the new reviews, comments and failed statuses of its open pull
    /// request. Only people who can write to the repository are heard.
    pub fn take_feedback(mut self, takes_feedback: bool) -> Self {
        self.takes_feedback = takes_feedback;
        self
    }

    /// Opens no pull request while this many of the state folder's are open in that repository.
    pub fn max_open(mut self, count: usize) -> Self {
        self.max_open = Some(count);
        self
    }

    /// The least time between two calls that write to the forge. The default is a second for GitHub, and none for Gitea.
    pub fn pace(mut self, pause: Duration) -> Self {
        self.pace = Some(pause);
        self
    }

    /// Only says what would be done. It reads from the remote and the forge, and changes no branch and no record.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.is_dry_run = is_dry_run;
        self
    }

    pub(super) fn remote_name(&self) -> &str {
        self.remote.as_deref().unwrap_or("origin")
    }
}
