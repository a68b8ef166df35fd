//! What has come of publishing one branch.

use crate::tasks::store::PullRequestState;

/// One task, or one landing, that [`publish`](super::publish) has looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The name of the task, or of the landing's branch.
    pub name: String,
    /// What has been done with it, or would be in a dry run.
    pub outcome: PublishOutcome,
    /// Why it has not been published, and what else the user should know. Each is a clause.
    pub notes: Vec<String>,
    /// The URL of its pull request, if it has one.
    pub pull_request: Option<String>,
    /// The state of that pull request.
    pub pull_request_state: Option<PullRequestState>,
    /// How many reviews, comments and failed statuses have been sent to the task.
    pub feedback: usize,
}

/// What [`publish`](super::publish) has done with a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PublishOutcome {
    /// A pull request has been opened.
    Opened,
    /// Its pull request has got a new commit, title or body.
    Updated,
    /// The branch has been pushed, and the remote is no known forge.
    Pushed,
    /// The remote has all of it already.
    Unchanged,
    /// There is nothing to publish: the task has not completed, is rejected, or has its pull request behind it.
    Skipped,
    /// A later call will publish it, after a merge or a run.
    Waiting,
    /// To publish it would not be safe, and the user has to decide.
    HeldBack,
    /// Git or the forge has failed.
    Failed,
}

/// Why the work on one branch has stopped early.
#[derive(Debug)]
pub(super) struct Halt {
    pub(super) outcome: PublishOutcome,
    pub(super) reason: String,
}

pub(super) type OrHalt<T = ()> = Result<T, Halt>;

impl PublishOutcome {
    /// Whether a later call would end in the same way, or might, unless the user does something.
    pub fn needs_user(self) -> bool {
        matches!(self, Self::HeldBack | Self::Failed)
    }

    pub(super) fn because(self, reason: impl Into<String>) -> Halt {
        Halt {
            outcome: self,
            reason: reason.into(),
        }
    }
}

impl<E: std::error::Error> From<E> for Halt {
    fn from(error: E) -> Self {
        PublishOutcome::Failed.because(error.to_string())
    }
}
