//! What a turn's actors, handles and observers share.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use actix::{Message, Recipient};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::SetOnce;

use super::decide::StopReason;
use super::snapshot::{Stage, TurnStatus};
use crate::delivery::Identity;
use crate::error::Result;
use crate::group::{GroupId, GroupShared};
use crate::options::CodexOptions;
use crate::outcome::{Turn, TurnId};
use crate::protocol::ThreadId;
#[cfg(feature = "app-server")]
use crate::transport::Controls;

/// Asks whichever actor has the turn to end it.
pub(crate) struct Cancel {
    pub(crate) turn: TurnId,
    pub(crate) reason: StopReason,
}

impl Message for Cancel {
    type Result = ();
}

pub(crate) struct TurnShared {
    pub(crate) id: TurnId,
    pub(crate) label: Option<Arc<str>>,
    /// Its key, if it is in a journal.
    pub(crate) key: Option<Arc<str>>,
    pub(super) group_id: GroupId,
    pub(crate) group_name: Option<Arc<str>>,
    #[cfg(feature = "app-server")]
    pub(crate) controls: Arc<Controls>,
    #[cfg(feature = "app-server")]
    pub(super) can_be_steered: bool,
    asked_at: Instant,
    status: Mutex<LiveStatus>,
    cancel_reason: SetOnce<Box<StopReason>>,
    /// Blocking code waits on this.
    outcome: OnceLock<Result<Turn>>,
    /// Async code waits on this, which is set just after `outcome`.
    resolved: SetOnce<()>,
}

pub(crate) struct LiveStatus {
    pub(crate) stage: Stage,
    pub(crate) attempt: u32,
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) process_id: Option<u32>,
    pub(crate) last_event: Option<Instant>,
    pub(crate) held_back_by: Option<Identity>,
    #[cfg(feature = "metrics")]
    began_at: Option<Instant>,
    /// The outcome is final, though callbacks may still be handling it.
    pub(crate) has_ended: bool,
    /// `None` while no actor has the turn, as when it waits for a slot.
    cancel_recipient: Option<Recipient<Cancel>>,
}

impl TurnShared {
    pub(crate) fn new(
        label: Option<Arc<str>>,
        key: Option<Arc<str>>,
        group: &GroupShared,
        #[cfg_attr(not(feature = "app-server"), expect(unused_variables))] client: &CodexOptions,
    ) -> Self {
        let status = LiveStatus {
            stage: Stage::Waiting,
            attempt: 0,
            thread_id: None,
            process_id: None,
            last_event: None,
            held_back_by: None,
            #[cfg(feature = "metrics")]
            began_at: None,
            has_ended: false,
            cancel_recipient: None,
        };
        Self {
            id: TurnId::next(),
            label,
            key,
            group_id: group.id,
            group_name: group.name.clone(),
            #[cfg(feature = "app-server")]
            controls: Arc::default(),
            #[cfg(feature = "app-server")]
            can_be_steered: client.has_app_server(),
            asked_at: Instant::now(),
            status: Mutex::new(status),
            cancel_reason: SetOnce::new(),
            outcome: OnceLock::new(),
            resolved: SetOnce::new(),
        }
    }

    pub(crate) fn status(&self) -> MutexGuard<'_, LiveStatus> {
        self.status.lock()
    }

    /// Only the first attempt's call counts.
    #[cfg(feature = "metrics")]
    pub(crate) fn record_start(&self) {
        let mut status = self.status();
        if status.began_at.is_none() {
            status.began_at = Some(Instant::now());
            drop(status);
            crate::metrics::turn_began(self.asked_at.elapsed());
        }
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn record_end(&self, outcome: &Result<Turn>) {
        let duration = self.status().began_at.as_ref().map(Instant::elapsed);
        crate::metrics::turn_ended(outcome, duration);
    }

    /// `None` once the turn has ended.
    pub(super) fn describe(&self) -> Option<TurnStatus> {
        let status = self.status();
        if status.has_ended {
            return None;
        }
        let description = TurnStatus {
            turn_id: self.id,
            thread_id: status.thread_id.clone(),
            label: self.label.as_deref().map(str::to_owned),
            group: self.group_name.as_deref().map(str::to_owned),
            stage: status.stage,
            attempt: status.attempt,
            process_id: status.process_id,
            age: self.asked_at.elapsed(),
            since_last_event: status.last_event.as_ref().map(Instant::elapsed),
            held_back_by: status.held_back_by.map(|it| it.to_string()),
            key: self.key.as_deref().map(str::to_owned),
            approvals: Vec::new(),
        };
        #[cfg(feature = "app-server")]
        let description = self.with_handlers(description);
        Some(description)
    }

    #[cfg(feature = "app-server")]
    fn with_handlers(&self, mut description: TurnStatus) -> TurnStatus {
        description.approvals = self.controls.approvals.pending();
        if !description.approvals.is_empty() {
            description.stage = Stage::AwaitingApproval;
        } else if self
            .controls
            .waits_for_handler
            .load(std::sync::atomic::Ordering::Relaxed)
        {
            description.stage = Stage::AwaitingHandler;
        }
        description
    }

    /// Records the reason, and sends `Cancel` to the actor that has the turn. Only the first call
    /// counts.
    pub(crate) fn cancel(&self, reason: StopReason) {
        if self.cancel_reason.set(Box::new(reason)).is_ok() {
            self.send_cancel_if_any(&self.status());
        }
    }

    /// Names the actor that has the turn now, and passes on a cancel that came before.
    pub(crate) fn set_cancel_recipient(&self, recipient: Option<Recipient<Cancel>>) {
        let mut status = self.status();
        status.cancel_recipient = recipient;
        self.send_cancel_if_any(&status);
    }

    fn send_cancel_if_any(&self, status: &LiveStatus) {
        if let Some(recipient) = &status.cancel_recipient
            && let Some(reason) = self.cancel_reason()
        {
            recipient.do_send(Cancel {
                turn: self.id,
                reason,
            });
        }
    }

    pub(crate) fn cancel_reason(&self) -> Option<StopReason> {
        self.cancel_reason
            .get()
            .map(|reason| StopReason::clone(reason))
    }

    pub(crate) async fn cancelled(&self) -> StopReason {
        StopReason::clone(self.cancel_reason.wait().await)
    }

    /// Fails the corrections that the agent has not had, and all later ones.
    #[cfg(feature = "app-server")]
    pub(crate) fn end_steering(&self) {
        self.controls.steering.close();
    }

    /// Gives the outcome to the turn's handles. Only the first call counts.
    pub(crate) fn resolve(&self, outcome: Result<Turn>) {
        self.status().has_ended = true;
        self.set_cancel_recipient(None);
        #[cfg(feature = "app-server")]
        self.end_steering();
        let _ = self.outcome.set(outcome);
        let _ = self.resolved.set(());
    }

    pub(crate) fn is_resolved(&self) -> bool {
        self.resolved.initialized()
    }

    pub(super) async fn outcome(&self) -> Result<Turn> {
        self.resolved.wait().await;
        self.outcome_blocking()
    }

    pub(super) fn outcome_blocking(&self) -> Result<Turn> {
        self.outcome.wait().clone()
    }
}
