//! The approvals that a turn waits for, and those that a thread has been given for good.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::protocol::{Decision, PendingApproval};

/// The requests of one turn that its handles can decide, oldest first.
#[derive(Default)]
pub(crate) struct Approvals(Mutex<Vec<(PendingApproval, oneshot::Sender<Decision>)>>);

impl Approvals {
    /// The request is pending until it is decided, or the receiver is dropped.
    pub(super) fn add(&self, approval: PendingApproval) -> oneshot::Receiver<Decision> {
        let (sender, decided) = oneshot::channel();
        let mut approvals = self.0.lock();
        approvals.retain(|(_, sender)| !sender.is_closed());
        approvals.push((approval, sender));
        decided
    }

    pub(crate) fn pending(&self) -> Vec<PendingApproval> {
        let approvals = self.0.lock();
        let open = approvals.iter().filter(|(_, sender)| !sender.is_closed());
        open.map(|(approval, _)| approval.clone()).collect()
    }

    /// Returns whether the request was pending.
    pub(crate) fn decide(&self, id: &str, decision: Decision) -> bool {
        let mut approvals = self.0.lock();
        let Some(position) = approvals.iter().position(|(it, _)| it.id == id) else {
            return false;
        };
        let (_, sender) = approvals.remove(position);
        sender.send(decision).is_ok()
    }
}

/// One thing that an approval allows, such as a command in a folder, or a change to a file.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Grant(pub(super) serde_json::Value);

/// What a thread has been allowed for its session. The host keeps that, because a server forgets it with
/// each turn that it unloads.
#[derive(Default)]
pub(crate) struct SessionGrants(Mutex<HashSet<Grant>>);

impl SessionGrants {
    pub(super) fn add(&self, grants: Vec<Grant>) {
        self.0.lock().extend(grants);
    }

    #[cfg(feature = "journal")]
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn cover(&self, grants: &[Grant]) -> bool {
        let given = self.0.lock();
        !grants.is_empty() && grants.iter().all(|grant| given.contains(grant))
    }
}
