//! How to talk to Codex. The rest of the crate sees only the types that this module exports.
//!
//! An attempt gives its [`Output`] as batches of normalized events, the last of which holds a
//! neutral [`AttemptEnd`]. A separate [`Control`] stops it. Each enum here has one variant for each
//! transport.

mod attempt;
mod cli;
mod exec;
mod facts;
mod findings;
mod wording;

use std::sync::Arc;
use std::time::Instant;

use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions, TurnOptions};
use crate::process::{ProcessTree, Watchdog};
use cli::Cli;

pub(crate) use attempt::{
    AttemptEnd, AttemptRequest, Batch, CleanupGuard, Cost, Notice, ThreadTarget,
};
pub(crate) use exec::UsageMeter;
#[cfg(feature = "journal")]
pub(crate) use findings::Findings;

/// Starts the attempts of one client.
pub(crate) struct Connector {
    cli: Arc<Cli>,
}

impl Connector {
    /// It refuses options that no turn could start with. The watchdog has to be kept alive.
    pub(crate) fn start(options: &CodexOptions) -> Result<(Self, Watchdog)> {
        PreparedTurn::new(options, &ThreadOptions::new(), &TurnOptions::new())?;
        let (cli, watchdog) = Cli::start(options)?;
        Ok((Self { cli: Arc::new(cli) }, watchdog))
    }

    /// An error means that the model was not asked.
    pub(crate) async fn start_attempt(
        &self,
        turn: &PreparedTurn,
        request: AttemptRequest,
        cleanup_guard: CleanupGuard,
    ) -> Result<(Output, Control)> {
        match turn {
            PreparedTurn::Exec(invocation) => {
                let (output, tree) =
                    exec::start_attempt(&self.cli, invocation.clone(), request, cleanup_guard)
                        .await?;
                Ok((Output::Exec(output), Control::Exec(tree)))
            }
        }
    }
}

/// A turn's options, in the form that its transport needs.
pub(crate) enum PreparedTurn {
    Exec(Arc<exec::Invocation>),
}

impl PreparedTurn {
    /// Checks a turn's options, and works out what all its attempts have in common.
    pub(crate) fn new(
        client: &CodexOptions,
        thread: &ThreadOptions,
        turn: &TurnOptions,
    ) -> Result<Self> {
        let invocation = exec::Invocation::new(client, thread, turn)?;
        Ok(Self::Exec(Arc::new(invocation)))
    }
}

/// What a running attempt produces.
pub(crate) enum Output {
    Exec(Box<exec::Output>),
}

impl Output {
    /// Waits for events, a warning, a fault or the end. It never waits to fill a batch.
    pub(crate) async fn read(&mut self) -> Batch {
        match self {
            Self::Exec(output) => output.read().await,
        }
    }
}

/// Stops a running attempt. Dropping it ends whatever the attempt has left running.
pub(crate) enum Control {
    Exec(ProcessTree),
}

impl Control {
    pub(crate) fn process_id(&self) -> u32 {
        match self {
            Self::Exec(tree) => tree.process_id(),
        }
    }

    /// Whether the attempt is over, even if its output has yet to be read.
    pub(crate) fn has_ended(&self) -> bool {
        match self {
            Self::Exec(tree) => tree.has_exited(),
        }
    }

    /// Asks the attempt to stop, and leaves it until `kill_at` to do so.
    pub(crate) fn interrupt(&mut self, kill_at: Option<Instant>) {
        match self {
            // SIGINT is the only graceful stop that all versions of the CLI have.
            Self::Exec(tree) => tree.interrupt(kill_at),
        }
    }

    pub(crate) fn kill(&self) {
        match self {
            Self::Exec(tree) => tree.kill(),
        }
    }

    /// Lets go of an attempt that has ended, and leaves its background processes running.
    pub(crate) fn spare_background_processes(self) {
        match self {
            Self::Exec(tree) => tree.spare(),
        }
    }
}
