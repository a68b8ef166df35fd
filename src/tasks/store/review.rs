//! What the journal keeps of a task's review.

use serde::{Deserialize, Serialize};

use super::landing::LandingPart;
use super::result::{Review, TaskResult};

/// It is kept with the entries of landings, which go by it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct ReviewedCommit {
    pub(crate) commit: String,
    pub(crate) review: Review,
}

impl LandingPart for ReviewedCommit {
    const KIND: &str = "review";
}

impl ReviewedCommit {
    /// A review says nothing of any other commit than the one that was read.
    pub(crate) fn of_commit(&self, commit: &str) -> Option<Review> {
        (self.commit == commit).then_some(self.review)
    }

    pub(super) fn write_to(&self, result: &mut TaskResult) {
        result.review = result
            .commit
            .as_deref()
            .and_then(|commit| self.of_commit(commit));
    }
}
