use std::sync::Arc;

use tracing::Span;

use super::client::ClientShared;
use crate::delivery::CallbackQueue;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::invocation::Invocation;
use crate::options::{ThreadOptions, TurnOptions};
use crate::outcome::Turn;
use crate::turn::TurnShared;

/// A turn that has been accepted.
pub(super) struct AcceptedTurn {
    pub(super) client: Arc<ClientShared>,
    pub(super) shared: Arc<TurnShared>,
    pub(super) input: Arc<Input>,
    pub(super) invocation: Arc<Invocation>,
    pub(super) thread_options: Arc<ThreadOptions>,
    pub(super) options: TurnOptions,
    pub(super) callbacks: Option<Arc<CallbackQueue>>,
    pub(super) span: Span,
}

impl AcceptedTurn {
    pub(super) fn resolve(&self, outcome: Result<Turn>) {
        self.shared.resolve(outcome);
        self.client.open_turns.remove(self.shared.id);
    }
}

impl Drop for AcceptedTurn {
    fn drop(&mut self) {
        // Whoever waits must not wait for ever, even if the thread's actor has crashed.
        if !self.shared.is_resolved() {
            self.resolve(Err(Error::new(
                ErrorKind::Internal,
                "the thread's actor panicked",
            )));
        }
    }
}
