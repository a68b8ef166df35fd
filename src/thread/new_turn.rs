//! A turn that has an id, and can be steered and cancelled, before a thread has taken it.

use std::sync::Arc;
use std::time::Duration;

use tracing::Span;
use tracing::field::Empty;

use super::client::ClientShared;
use crate::delivery::{CallbackQueue, Callbacks};
use crate::error::Result;
use crate::group::GroupShared;
use crate::options::{ThreadOptions, TurnOptions};
use crate::runtime::Urgency;
use crate::turn::{StopReason, TurnShared};

/// How long callbacks that block are waited for, after a cancel or a timeout.
pub(super) const CALLBACK_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct NewTurn {
    pub(super) client: Arc<ClientShared>,
    pub(super) group: Arc<GroupShared>,
    pub(crate) shared: Arc<TurnShared>,
    pub(super) callbacks: Option<Arc<CallbackQueue>>,
    pub(super) span: Span,
    pub(super) urgency: Urgency,
}

impl NewTurn {
    /// Its span is a child of the caller's.
    pub(crate) fn new(
        client: &Arc<ClientShared>,
        thread: &ThreadOptions,
        options: &TurnOptions,
        key: Option<&str>,
        callbacks: Callbacks,
    ) -> Result<Self> {
        let group = client.groups.of_thread(thread.group.as_deref())?;
        let shared = Arc::new(TurnShared::new(
            thread.label.clone(),
            key.map(Into::into),
            &group,
            &client.options,
        ));
        let span = tracing::info_span!(
            "turn",
            id = %shared.id,
            thread = Empty,
            label = shared.label.as_deref(),
            group = group.name.as_deref(),
            key,
            model = options.model.as_deref().or(thread.model.as_deref()),
            outcome = Empty,
            input_tokens = Empty,
            output_tokens = Empty,
        );
        let on_panic = {
            let shared = shared.clone();
            move || shared.cancel(StopReason::CallbackPanicked)
        };
        Ok(Self {
            client: client.clone(),
            group,
            shared,
            callbacks: CallbackQueue::new(callbacks, client.runtime.callback_pool(), on_panic),
            span,
            urgency: Urgency::of_new_turn(options.priority),
        })
    }

    /// Ends a turn that no thread has taken. Its callbacks and handles hear of that, and no subscriber.
    /// Must run on an arbiter.
    #[cfg(feature = "journal")]
    pub(crate) async fn end_without_thread(&self, outcome: Result<crate::Turn>) {
        use crate::delivery::{Backlog, Payload};

        self.shared.status().has_ended = true;
        if let Some(callbacks) = &self.callbacks {
            let payload = Payload {
                outcome: Some(outcome.clone()),
                ..Payload::empty(self.shared.id)
            };
            callbacks.deliver(&Arc::new(payload), &mut Backlog::default());
            wait_for_last_callback(&self.shared, callbacks).await;
        }
        self.client.open_turns.resolve(&self.shared, outcome);
    }
}

/// Waits until the last callback has returned, or has had its grace after a cancel.
pub(super) async fn wait_for_last_callback(turn: &TurnShared, callbacks: &CallbackQueue) {
    let grace_after_a_cancel = async {
        turn.cancelled().await;
        tokio::time::sleep(CALLBACK_GRACE).await;
    };
    tokio::select! {
        () = callbacks.caught_up() => {}
        () = grace_after_a_cancel => {}
    }
}
