//! Tells the run of a task's tokens as they are used, so that its budget stops the tasks on other workers too.

use std::time::Duration;

use tokio::time::sleep;

use super::lease::Lease;
use crate::Group;

/// A response can be charged with no event to wait for.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Meter {
    /// It is the task's alone.
    pub(super) group: Group,
    /// The group has begun with these.
    pub(super) tokens_of_others: u64,
}

impl Meter {
    /// It never returns.
    pub(super) async fn keep_telling(&self, lease: &Lease) {
        loop {
            let tokens = self
                .group
                .spend()
                .usage
                .total_tokens()
                .saturating_sub(self.tokens_of_others);
            if tokens != lease.details().tokens {
                lease.note(|details| details.tokens = tokens);
                lease.confirm().await;
            }
            sleep(PAUSE).await;
        }
    }
}
