//! What ties an attempt on a server to its turn, its thread and its client.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tracing::Span;

use super::approvals::{Approvals, SessionGrants};
use super::steering::Steering;
use crate::budget::Account;
use crate::outcome::TurnId;
use crate::runtime::QueueEntry;
use crate::thread_pool::ThreadPool;

/// What a turn's handles share with its attempts.
#[derive(Default)]
pub(crate) struct Controls {
    pub(crate) steering: Steering,
    pub(crate) approvals: Approvals,
    pub(crate) waits_for_handler: AtomicBool,
}

pub(crate) struct Links {
    pub(crate) turn_id: TurnId,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) key: Option<Arc<str>>,
    pub(crate) span: Span,
    pub(crate) controls: Arc<Controls>,
    pub(crate) session_grants: Arc<SessionGrants>,
    /// It is charged as the attempt runs.
    pub(crate) account: Arc<Account>,
    pub(crate) queue_entry: Arc<QueueEntry>,
    /// The user's handlers run on it.
    pub(crate) callback_pool: Arc<ThreadPool>,
}
