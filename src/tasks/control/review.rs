//! Reviews on their way into the journal. It does no I/O.

use serde::{Deserialize, Serialize};

use crate::journal::Edit;
use crate::tasks::error::{Result, refuse_unless};
use crate::tasks::store::{Decision, LandingPart, Review, ReviewedCommit, TaskResult, TaskStatus};

#[derive(Serialize, Deserialize)]
pub(crate) struct NewReview {
    pub(crate) name: String,
    commit: String,
    /// With none, the task is no longer reviewed.
    review: Option<Review>,
    earlier: Option<Review>,
    has_landed: bool,
}

impl NewReview {
    /// `seen` is the commit that the reviewer has read, and `present` the task as it is now.
    pub(super) fn of(
        review: Option<Review>,
        seen: Option<&str>,
        present: &TaskResult,
    ) -> Result<Self> {
        let TaskResult { name, status, .. } = present;
        let commit = present.commit.clone().unwrap_or_default();
        refuse_unless!(
            !commit.is_empty(),
            "the task {name:?} has no branch to review"
        );
        refuse_unless!(
            *status == TaskStatus::Completed || review != Some(Review::Accepted),
            "the task {name:?} is {status}, and only a completed one can be accepted"
        );
        refuse_unless!(
            seen == Some(&commit),
            "the task {name:?} has changed since it was read: it is now at {commit}"
        );
        Ok(Self {
            name: name.clone(),
            commit,
            review,
            earlier: present.review,
            has_landed: present.landed.is_some(),
        })
    }

    pub(crate) fn changes_landing(&self) -> bool {
        (self.review == Some(Review::Rejected)) != (self.earlier == Some(Review::Rejected))
    }
}

pub(crate) fn edit_for_reviews(reviews: &[NewReview]) -> Edit {
    let mut entries = Vec::new();
    for new in reviews {
        entries.push(match new.review {
            Some(review) => ReviewedCommit {
                commit: new.commit.clone(),
                review,
            }
            .stored_as(&new.name),
            None => ReviewedCommit::removal_of(&new.name),
        });
        // The reason for which a landing has left it out is no longer the one that counts.
        if new.changes_landing() && !new.has_landed {
            entries.push(Decision::removal_of(&new.name));
        }
    }
    Edit::Landing(entries)
}
