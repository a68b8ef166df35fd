//! A turn that has passed its checks, with all that is needed to run it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde_json::json;
use tracing::Span;

use super::client::ClientShared;
use super::session::Session;
use crate::brake::Probe;
use crate::delivery::CallbackQueue;
use crate::error::{Error, ErrorKind, Result};
use crate::group::{GroupShared, NamedGroup};
use crate::input::Input;
use crate::options::TurnOptions;
use crate::outcome::Turn;
use crate::runtime::Urgency;
use crate::transport::PreparedTurn;
use crate::turn::TurnShared;
#[cfg(feature = "app-server")]
use crate::{runtime::QueueEntry, transport::Links};

pub(super) struct AcceptedTurn {
    pub(super) client: Arc<ClientShared>,
    pub(super) group: Arc<GroupShared>,
    pub(super) shared: Arc<TurnShared>,
    pub(super) callbacks: Option<Arc<CallbackQueue>>,
    pub(super) span: Span,
    pub(super) urgency: Urgency,
    /// It is let go of before the outcome is published, so that whoever has that finds the name free.
    pub(super) named_group: Mutex<Option<Arc<NamedGroup>>>,
    /// Dropping it lets the next turn of a journal's name begin.
    #[cfg(feature = "journal")]
    pub(super) recording: Mutex<Option<crate::delivery::Recording>>,
    /// Under a journal it is that of the thread's name, which outlasts the thread.
    pub(super) session: Arc<Session>,
    pub(super) input: Arc<Input>,
    pub(super) prepared: PreparedTurn,
    pub(super) names_model: bool,
    pub(super) is_ephemeral: bool,
    pub(super) keep_background_processes: bool,
    pub(super) options: TurnOptions,
    /// It is held while the turn is the one that tries the service during an outage.
    pub(super) probe: Mutex<Option<Probe>>,
    /// The thread has not refused it, and so owes it an outcome.
    pub(super) is_submitted: AtomicBool,
}

impl AcceptedTurn {
    #[cfg(feature = "app-server")]
    pub(super) fn links(&self, queue_entry: &Arc<QueueEntry>) -> Arc<Links> {
        Arc::new(Links {
            turn_id: self.shared.id,
            label: self.shared.label.clone(),
            group: self.shared.group_name.clone(),
            key: self.shared.key.clone(),
            span: self.span.clone(),
            controls: self.shared.controls.clone(),
            session_grants: self.session.grants.clone(),
            account: self.group.account.clone(),
            queue_entry: queue_entry.clone(),
            callback_pool: self.client.runtime.callback_pool().clone(),
        })
    }

    pub(super) fn record_in_span(&self, outcome: &Result<Turn>) {
        if self.span.is_disabled() {
            return;
        }
        let (name, usage) = match outcome {
            Ok(turn) => ("completed".into(), turn.usage()),
            Err(error) => (json!(error.kind()), Some(error.usage())),
        };
        self.span.record("outcome", name.as_str());
        if let Some(usage) = usage {
            self.span.record("input_tokens", usage.input_tokens);
            self.span.record("output_tokens", usage.output_tokens);
        }
    }

    /// Stores the outcome, if the turn is in a journal. Returns the outcome to publish.
    #[cfg(feature = "journal")]
    pub(super) async fn store(&self, outcome: Result<Turn>) -> Result<Turn> {
        let storing = match &*self.recording.lock() {
            Some(recording) => recording.recorder.finish(outcome),
            None => return outcome,
        };
        storing.await
    }
}

impl Drop for AcceptedTurn {
    fn drop(&mut self) {
        // Whoever waits must not wait for ever, even if the thread's actor has crashed.
        if *self.is_submitted.get_mut() && !self.shared.is_resolved() {
            self.client.open_turns.resolve(
                &self.shared,
                Err(Error::new(
                    ErrorKind::Internal,
                    "the thread's actor panicked",
                )),
            );
        }
    }
}
