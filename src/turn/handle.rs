//! The user's handle on a turn.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::decide::StopReason;
use super::shared::TurnShared;
use crate::delivery::in_callback;
use crate::error::{CancelledBy, Error, Result};
use crate::outcome::{Turn, TurnId};

/// A turn that has been asked for. Await it for the outcome; clones may do so too.
///
/// Dropping the last clone cancels the turn, unless one was [detached](Self::detach).
///
/// The outcome comes once the turn's processes and files are gone and its last callback has
/// returned. After a cancel, or an `on_event` that outlasts the `timeout`, a callback that blocks
/// is given one second.
#[derive(Clone)]
#[must_use = "dropping the last TurnHandle cancels the turn: await it, or call detach()"]
pub struct TurnHandle(Arc<CancelOnDrop>);

/// What the clones of a handle share.
struct CancelOnDrop {
    shared: Arc<TurnShared>,
    is_detached: AtomicBool,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if !*self.is_detached.get_mut() {
            self.shared.cancel(StopReason::Cancelled(CancelledBy::Drop));
        }
    }
}

impl TurnHandle {
    pub(crate) fn new(shared: Arc<TurnShared>) -> Self {
        Self(Arc::new(CancelOnDrop {
            shared,
            is_detached: AtomicBool::new(false),
        }))
    }

    /// A handle whose drop cancels nothing, for someone who has not asked for the turn.
    pub(crate) fn detached(shared: Arc<TurnShared>) -> Self {
        Self(Arc::new(CancelOnDrop {
            shared,
            is_detached: AtomicBool::new(true),
        }))
    }

    /// The turn's id, as in its deliveries.
    pub fn id(&self) -> TurnId {
        self.0.shared.id
    }

    /// The pid of the CLI while it runs the turn. A shared server has other turns too, so stop a
    /// turn with [`cancel`](Self::cancel) and not with a signal.
    pub fn process_id(&self) -> Option<u32> {
        self.0.shared.status().process_id
    }

    /// Whether the turn has yet to end. A turn that waits for a slot or a retry counts as running.
    pub fn is_running(&self) -> bool {
        !self.0.shared.status().has_ended
    }

    /// Asks the turn to stop, and returns at once. It ends as
    /// [`Cancelled`](crate::ErrorKind::Cancelled) unless the CLI has already exited and `on_event`
    /// has returned for its last event. A second call does nothing.
    pub fn cancel(&self) {
        self.0
            .shared
            .cancel(StopReason::Cancelled(CancelledBy::Caller));
    }

    /// Adds a correction to the running turn, and returns once the agent has it. It needs an
    /// app-server [transport](crate::CodexOptions::transport).
    ///
    /// It cuts the model's response short, but waits for a running command, and for a turn or a
    /// response that has yet to begin. Corrections arrive in the order in which their futures were first polled. Dropping
    /// the future withdraws a correction that has not been sent.
    ///
    /// # Errors
    ///
    /// [`TurnEnded`](crate::ErrorKind::TurnEnded) if the turn ended first: send the input as the
    /// next turn. [`InvalidInput`](crate::ErrorKind::InvalidInput) if the input cannot be used, or
    /// the transport is `Exec`.
    #[cfg(feature = "app-server")]
    pub async fn steer(&self, input: impl Into<crate::Input>) -> Result<()> {
        if !self.0.shared.can_be_steered {
            return Err(Error::needs_app_server("steering"));
        }
        self.0.shared.controls.steering.steer(input.into()).await
    }

    /// The requests that the turn waits to have decided, oldest first.
    #[cfg(feature = "app-server")]
    pub fn pending_approvals(&self) -> Vec<crate::PendingApproval> {
        self.0.shared.controls.approvals.pending()
    }

    /// Decides the request with that [id](crate::PendingApproval::id), in place of the thread's handler.
    /// Returns false if it is not pending. See [`hold_approvals`](crate::ThreadOptions::hold_approvals).
    #[cfg(feature = "app-server")]
    pub fn decide(&self, approval_id: &str, decision: crate::Decision) -> bool {
        self.0
            .shared
            .controls
            .approvals
            .decide(approval_id, decision)
    }

    /// Blocks the calling thread until the turn ends. For code without an async runtime.
    ///
    /// # Errors
    ///
    /// The turn's error. From within a callback, where it could wait for itself, it returns
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) at once and leaves the turn alone.
    pub fn wait_blocking(&self) -> Result<Turn> {
        if in_callback() {
            return Err(Error::invalid_input(
                "wait_blocking cannot be called from a callback: use on_complete",
            ));
        }
        self.0.shared.outcome_blocking()
    }

    /// Lets the turn run on with no handle. A shutdown still cancels it.
    pub fn detach(self) {
        self.0.is_detached.store(true, Ordering::Relaxed);
    }
}

impl IntoFuture for TurnHandle {
    type Output = Result<Turn>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<Turn>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.0.shared.outcome().await })
    }
}

impl fmt::Debug for TurnHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TurnHandle")
            .field("id", &self.id())
            .field("is_running", &self.is_running())
            .finish()
    }
}
