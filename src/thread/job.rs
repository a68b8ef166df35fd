use std::sync::Arc;

use tracing::Span;

use super::fleet::Fleet;
use crate::delivery::CallbackQueue;
use crate::error::{Error, ErrorKind, Result};
use crate::input::Input;
use crate::invocation::Invocation;
use crate::options::{ThreadOptions, TurnOptions};
use crate::outcome::Turn;
use crate::turn::Ticket;

/// A turn that has been accepted.
pub(super) struct Job {
    pub(super) fleet: Arc<Fleet>,
    pub(super) ticket: Arc<Ticket>,
    pub(super) input: Arc<Input>,
    pub(super) invocation: Arc<Invocation>,
    pub(super) thread_options: Arc<ThreadOptions>,
    pub(super) options: TurnOptions,
    pub(super) callbacks: Option<Arc<CallbackQueue>>,
    pub(super) span: Span,
}

impl Job {
    pub(super) fn resolve(&self, outcome: Result<Turn>) {
        self.ticket.resolve(outcome);
        self.fleet.roster.strike(self.ticket.id);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Whoever waits must not wait for ever, even if the thread's actor has crashed.
        if !self.ticket.is_resolved() {
            self.resolve(Err(Error::new(
                ErrorKind::Internal,
                "the thread's actor panicked",
            )));
        }
    }
}
