//! What a turn's actors, handles and observers share.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use actix::{Message, Recipient};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::snapshot::{Stage, TurnStatus};
use super::stop::StopReason;
use crate::error::Result;
use crate::outcome::{Turn, TurnId};
use crate::protocol::ThreadId;

/// Asks whichever actor has the turn to end it.
pub(crate) struct Cancel {
    pub(crate) turn: TurnId,
    pub(crate) why: StopReason,
}

impl Message for Cancel {
    type Result = ();
}

pub(crate) struct TurnShared {
    pub(crate) id: TurnId,
    pub(crate) label: Option<Arc<str>>,
    issued: Instant,
    status: Mutex<Status>,
    stop: SetOnce<Box<StopReason>>,
    outcome: OnceLock<Result<Turn>>,
    ended: SetOnce<()>,
}

pub(crate) struct Status {
    pub(crate) stage: Stage,
    pub(crate) attempt: u32,
    pub(crate) thread_id: Option<ThreadId>,
    pub(crate) process_id: Option<u32>,
    pub(crate) last_event: Option<Instant>,
    /// The outcome is on its way to the callbacks.
    pub(crate) decided: bool,
    cancel_recipient: Option<Recipient<Cancel>>,
}

impl TurnShared {
    pub(crate) fn new(thread_id: Option<ThreadId>, label: Option<Arc<str>>) -> Self {
        let status = Status {
            stage: Stage::Waiting,
            attempt: 0,
            thread_id,
            process_id: None,
            last_event: None,
            decided: false,
            cancel_recipient: None,
        };
        Self {
            id: TurnId::next(),
            label,
            issued: Instant::now(),
            status: Mutex::new(status),
            stop: SetOnce::new(),
            outcome: OnceLock::new(),
            ended: SetOnce::new(),
        }
    }

    pub(crate) fn status<T>(&self, access: impl FnOnce(&mut Status) -> T) -> T {
        access(&mut self.status.lock())
    }

    /// `None` once the turn has ended.
    pub(super) fn describe(&self) -> Option<TurnStatus> {
        let status = self.status.lock();
        (!status.decided).then(|| TurnStatus {
            turn_id: self.id,
            thread_id: status.thread_id.clone(),
            label: self.label.as_deref().map(str::to_owned),
            stage: status.stage,
            attempt: status.attempt,
            process_id: status.process_id,
            age: self.issued.elapsed(),
            since_last_event: status.last_event.as_ref().map(Instant::elapsed),
        })
    }

    /// Only the first call counts.
    pub(crate) fn cancel(&self, why: StopReason) {
        if self.stop.set(Box::new(why)).is_ok() {
            self.tell(&self.status.lock());
        }
    }

    /// Names the actor that has the turn now, and passes on a cancel that came before.
    pub(crate) fn send_cancel_to(&self, cancel_recipient: Option<Recipient<Cancel>>) {
        let mut status = self.status.lock();
        status.cancel_recipient = cancel_recipient;
        self.tell(&status);
    }

    fn tell(&self, status: &Status) {
        if let Some((cancel_recipient, why)) =
            status.cancel_recipient.as_ref().zip(self.cancel_reason())
        {
            cancel_recipient.do_send(Cancel { turn: self.id, why });
        }
    }

    pub(crate) fn cancel_reason(&self) -> Option<StopReason> {
        self.stop.get().map(|why| StopReason::clone(why))
    }

    pub(crate) async fn cancelled(&self) -> StopReason {
        StopReason::clone(self.stop.wait().await)
    }

    /// Only the first call counts.
    pub(crate) fn resolve(&self, outcome: Result<Turn>) {
        self.status(|status| (status.decided, status.cancel_recipient) = (true, None));
        let _ = self.outcome.set(outcome);
        let _ = self.ended.set(());
    }

    pub(crate) fn is_resolved(&self) -> bool {
        self.ended.initialized()
    }

    pub(super) async fn outcome(&self) -> Result<Turn> {
        self.ended.wait().await;
        self.outcome_blocking()
    }

    pub(super) fn outcome_blocking(&self) -> Result<Turn> {
        self.outcome.wait().clone()
    }
}
