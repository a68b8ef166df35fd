//! What all threads of one client share.

use std::sync::Arc;

use crate::budget::Account;
use crate::delivery::Subscribers;
use crate::error::{Error, Result};
use crate::group::Groups;
use crate::options::CodexOptions;
use crate::runtime::{Admission, Runtime};
use crate::transport::Connector;
use crate::turn::OpenTurns;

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
