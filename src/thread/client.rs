use std::sync::Arc;

use crate::delivery::Subscribers;
use crate::error::{Error, ErrorKind, Result};
use crate::invocation::{Invocation, find_program};
use crate::options::{CodexOptions, ThreadOptions, TurnOptions};
use crate::process::Launcher;
use crate::runtime::{Admission, Runtime};
use crate::turn::OpenTurns;

/// What all threads of one client share.
pub(crate) struct ClientShared {
    pub(crate) options: CodexOptions,
    pub(crate) open_turns: OpenTurns,
    pub(crate) subscribers: Arc<Subscribers>,
    pub(crate) runtime: Arc<Runtime>,
    pub(super) admission: Arc<Admission>,
    pub(super) launcher: Arc<Launcher>,
}

impl ClientShared {
    pub(crate) fn start(options: CodexOptions) -> Result<Self> {
        if options.max_running_turns == 0 {
            return Err(Error::invalid_input(
                "max_running_turns is 0, so no turn could run",
            ));
        }
        // Options that no turn could start with are refused now, not at each turn.
        Invocation::new(&options, &ThreadOptions::new(), &TurnOptions::new())?;

        let failed = |cause| {
            Error::new(
                ErrorKind::Spawn,
                format!("cannot start the supervisor's helpers: {cause}"),
            )
        };
        let (launcher, watchdog) = Launcher::start(find_program(&options)?).map_err(failed)?;
        Ok(Self {
            open_turns: OpenTurns::new(options.token_budget, options.prior_usage),
            subscribers: Arc::default(),
            runtime: Arc::new(Runtime::start(watchdog).map_err(failed)?),
            admission: Arc::new(Admission::new(
                options.max_running_turns,
                options.max_waiting_turns,
            )),
            launcher: Arc::new(launcher),
            options,
        })
    }
}
