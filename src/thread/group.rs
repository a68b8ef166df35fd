//! The user's handle on a group.

use std::fmt;
use std::sync::Arc;

use super::client::ClientShared;
use crate::group::{GroupOptions, NamedGroup};
use crate::options::ThreadOptions;
use crate::outcome::Spend;

/// Threads that share limits, a budget and a rate-limit hold, such as those of one tenant. Get one
/// from [`Codex::group`](crate::Codex::group). Cheap to clone.
///
/// A free slot goes to the group with the fewest running turns, and the threads that are in none count as one
/// group. A rate limit or an outage that one group meets holds back no other.
///
/// Dropping it cancels nothing. Once its handles, threads and turns are gone, nothing of it is
/// kept, **not even its spend**: keep a handle for as long as the budget is to hold. A journal
/// keeps the spend under the group's name, also from one process to the next.
#[derive(Clone)]
pub struct Group {
    client: Arc<ClientShared>,
    named: Arc<NamedGroup>,
}

impl Group {
    pub(crate) fn open(client: &Arc<ClientShared>, name: &str, options: &GroupOptions) -> Self {
        Self {
            client: client.clone(),
            named: client.groups.get_or_create(name, options),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.named.name
    }

    /// What its turns have used, with its [`prior_usage`](GroupOptions::prior_usage).
    pub fn spend(&self) -> Spend {
        self.named.shared.account.spend()
    }

    /// Changes [`max_running_turns`](GroupOptions::max_running_turns). Turns that run go on, even if
    /// they are now too many.
    pub fn set_max_running_turns(&self, limit: usize) {
        let admission = &self.client.admission;
        admission.change_limits(&self.named.shared, |limits| limits.max_running = limit);
    }

    /// Changes [`max_waiting_turns`](GroupOptions::max_waiting_turns). Turns that wait keep their places.
    pub fn set_max_waiting_turns(&self, limit: usize) {
        let admission = &self.client.admission;
        admission.change_limits(&self.named.shared, |limits| limits.max_waiting = limit);
    }

    /// Changes the [`token_budget`](GroupOptions::token_budget), or lifts it with `None`. What has been
    /// used still counts, so on an app-server a lower budget can stop running turns.
    pub fn set_token_budget(&self, tokens: Option<u64>) {
        self.named.shared.account.set_budget(tokens);
    }

    /// Cancels its running and waiting turns, and returns at once. Later turns run as usual. Its
    /// cost grows with the number of the client's open turns.
    pub fn cancel(&self) {
        self.client.open_turns.cancel_group(self.named.shared.id);
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.name()).finish()
    }
}

impl ThreadOptions {
    /// The group that its turns are in. It must be of the same [`Codex`](crate::Codex).
    pub fn group(mut self, group: &Group) -> Self {
        self.group = Some(group.named.clone());
        self
    }
}
