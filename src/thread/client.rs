//! What all threads of one client share, and what a turn that it has accepted carries.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tracing::Span;

use crate::brake::Probe;
use crate::budget::Account;
use crate::delivery::{CallbackQueue, Subscribers};
use crate::error::{Error, ErrorKind, Result};
use crate::group::{GroupShared, Groups, NamedGroup};
use crate::input::Input;
use crate::options::{CodexOptions, TurnOptions};
use crate::outcome::Turn;
use crate::runtime::{Admission, Runtime};
use crate::transport::{Connector, PreparedTurn};
use crate::turn::{OpenTurns, TurnShared};
#[cfg(feature = "app-server")]
use crate::{
    runtime::QueueEntry,
    transport::{Links, SessionGrants},
};

pub(crate) struct ClientShared {
    pub(crate) options: CodexOptions,
    pub(crate) open_turns: OpenTurns,
    pub(crate) subscribers: Arc<Subscribers>,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) connector: Connector,
}

impl ClientShared {
    pub(crate) fn start(options: CodexOptions) -> Result<Self> {
        if options.max_running_turns == 0 {
            return Err(Error::invalid_input(
                "max_running_turns is 0, so no turn could run",
            ));
        }
        let account = Account::new(options.token_budget, options.prior_usage);
        let (connector, watchdog) = Connector::start(&options)?;
        let runtime = Runtime::start(watchdog).map_err(Error::cannot_start_helpers)?;
        let admission = Admission::new(options.max_running_turns, options.max_waiting_turns);
        Ok(Self {
            options,
            open_turns: OpenTurns::default(),
            subscribers: Arc::default(),
            runtime: Arc::new(runtime),
            admission: Arc::new(admission),
            groups: Groups::new(account),
            connector,
        })
    }
}

/// A turn that has passed its checks, with all that is needed to run it.
pub(super) struct AcceptedTurn {
    pub(super) client: Arc<ClientShared>,
    pub(super) group: Arc<GroupShared>,
    /// It is let go of before the outcome is published, so that whoever has that finds the name free.
    pub(super) named_group: Mutex<Option<Arc<NamedGroup>>>,
    pub(super) shared: Arc<TurnShared>,
    pub(super) input: Arc<Input>,
    pub(super) prepared: PreparedTurn,
    /// The model that the options name.
    pub(super) model: Option<String>,
    pub(super) is_ephemeral: bool,
    pub(super) keep_background_processes: bool,
    pub(super) options: TurnOptions,
    pub(super) callbacks: Option<Arc<CallbackQueue>>,
    #[cfg(feature = "app-server")]
    pub(super) session_grants: Arc<SessionGrants>,
    pub(super) span: Span,
    /// It is held while the turn is the one that tries the service during an outage.
    pub(super) probe: Mutex<Option<Probe>>,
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
            session_grants: self.session_grants.clone(),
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

    /// Gives the outcome to the turn's handles.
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
