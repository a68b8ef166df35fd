//! How to talk to Codex. The rest of the crate sees only the types that this module exports.
//!
//! An attempt gives its [`Output`] as batches of normalized events, the last of which holds a
//! neutral [`AttemptEnd`]. A separate [`Control`] stops it. Each enum here has one variant for each
//! of the CLI's protocols.

#[cfg(feature = "app-server")]
mod app_server;
mod attempt;
mod cli;
mod exec;
mod facts;
mod findings;
#[cfg(feature = "tasks")]
mod instructions;
#[cfg(feature = "cluster")]
pub(crate) mod portable;
mod rollout;
mod running_total;
mod saved_instructions;
#[cfg(feature = "tasks")]
mod sessions;
#[cfg(feature = "tasks")]
mod shell;
mod wording;

use std::sync::Arc;
use std::time::Instant;

use crate::error::Result;
#[cfg(feature = "app-server")]
use crate::options::Transport;
use crate::options::{CodexOptions, ThreadOptions, TurnOptions};
use crate::process::{ProcessTree, Watchdog};
use cli::Cli;

#[cfg(feature = "app-server")]
pub(crate) use app_server::{Controls, Links, Requester, SessionGrants};
pub(crate) use attempt::{
    AttemptEnd, AttemptRequest, Batch, CleanupGuard, Cost, Notice, ThreadTarget,
};
pub(crate) use running_total::UsageMeter;
#[cfg(feature = "tasks")]
pub(crate) use {
    cli::Permissions,
    instructions::InstructionSources,
    sessions::Sessions,
    shell::{Sandbox, SandboxSyntax, Shell, writable_folders},
    wording::{is_about_connection, retry_after},
};
#[cfg(feature = "journal")]
pub(crate) use {findings::Findings, wording::resets_total};

/// Starts the attempts of one client.
pub(crate) struct Connector {
    cli: Arc<Cli>,
    #[cfg(feature = "app-server")]
    app_servers: app_server::Client,
}

impl Connector {
    /// It refuses options that no turn could start with. The watchdog has to be kept alive.
    pub(crate) fn start(options: &CodexOptions) -> Result<(Self, Watchdog)> {
        PreparedTurn::new(options, &ThreadOptions::new(), &TurnOptions::new())?;
        let (cli, watchdog) = Cli::start(options)?;
        let cli = Arc::new(cli);
        let connector = Self {
            #[cfg(feature = "app-server")]
            app_servers: app_server::Client::new(&cli, options),
            cli,
        };
        Ok((connector, watchdog))
    }

    /// Ends the processes that outlast turns. No turn may run any more.
    pub(crate) async fn shut_down(&self) {
        #[cfg(feature = "app-server")]
        self.app_servers.shut_down().await;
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
                #[cfg(feature = "app-server")]
                app_server::release(&request.target).await;
                let (output, tree) =
                    exec::start_attempt(&self.cli, invocation.clone(), request, cleanup_guard)
                        .await?;
                Ok((Output::Exec(output), Control::Exec(tree)))
            }
            #[cfg(feature = "app-server")]
            PreparedTurn::AppServer(plan) => {
                let start = self.app_servers.start_attempt(plan, request, cleanup_guard);
                let (output, control) = start.await?;
                Ok((Output::AppServer(output), Control::AppServer(control)))
            }
        }
    }
}

#[cfg(feature = "app-server")]
impl Connector {
    /// Must run on an arbiter.
    pub(crate) fn requester(&self, settings: &PreparedTurn) -> Result<Requester> {
        match settings {
            PreparedTurn::Exec(_) => {
                Err(crate::Error::needs_app_server("requests other than turns"))
            }
            PreparedTurn::AppServer(plan) => Ok(self.app_servers.requester(plan)),
        }
    }

    pub(crate) fn notifications(&self) -> crate::notifications::Notifications {
        self.app_servers.notifications()
    }
}

/// For programs other than turns, which are marked and swept in the same way.
#[cfg(feature = "tasks")]
impl Connector {
    pub(crate) fn cli_path(&self) -> &std::path::Path {
        self.cli.launcher.program()
    }

    /// Asks the CLI which permissions it gives a new thread with these options. `None` if it cannot
    /// tell. Must run on an arbiter.
    pub(crate) async fn ask_permissions(
        &self,
        client: &CodexOptions,
        thread: &ThreadOptions,
    ) -> Option<Permissions> {
        app_server::ask_permissions(&self.cli, client, thread).await
    }

    pub(crate) async fn spawn(
        &self,
        command: std::process::Command,
        cleanup_guard: CleanupGuard,
    ) -> Result<(ProcessTree, crate::process::ChildPipes)> {
        self.cli.spawn(command, cleanup_guard).await
    }
}

/// The secrets that a thread with these options would know of. It blocks.
#[cfg(feature = "journal")]
pub(crate) fn known_secrets(
    client: &CodexOptions,
    thread: &ThreadOptions,
) -> Result<crate::secrets::Secrets> {
    Ok(cli::Settings::read_with_extra_args(client, thread)?.secrets)
}

/// A turn's options, in the form that its transport needs.
pub(crate) enum PreparedTurn {
    Exec(Arc<exec::Invocation>),
    #[cfg(feature = "app-server")]
    AppServer(Arc<app_server::Plan>),
}

impl PreparedTurn {
    /// Checks a turn's options, and works out what all its attempts have in common.
    pub(crate) fn new(
        client: &CodexOptions,
        thread: &ThreadOptions,
        turn: &TurnOptions,
    ) -> Result<Self> {
        #[cfg(feature = "app-server")]
        {
            app_server::check_support(client, thread, turn)?;
            if client.transport != Transport::Exec {
                let plan = app_server::Plan::new(client, thread, turn)?;
                return Ok(Self::AppServer(Arc::new(plan)));
            }
        }
        let invocation = exec::Invocation::new(client, thread, turn)?;
        Ok(Self::Exec(Arc::new(invocation)))
    }

    /// Refuses input that the transport would have to ignore.
    #[cfg(feature = "app-server")]
    pub(crate) fn check_input(&self, input: &crate::Input) -> Result<()> {
        match self {
            Self::Exec(_) => app_server::check_input_for_exec(input),
            Self::AppServer(_) => Ok(()),
        }
    }
}

/// What a running attempt produces.
pub(crate) enum Output {
    Exec(Box<exec::Output>),
    #[cfg(feature = "app-server")]
    AppServer(app_server::Output),
}

impl Output {
    /// Waits for events, a warning, a fault or the end. It never waits to fill a batch.
    pub(crate) async fn read(&mut self) -> Batch {
        match self {
            Self::Exec(output) => output.read().await,
            #[cfg(feature = "app-server")]
            Self::AppServer(output) => output.read().await,
        }
    }
}

/// Stops a running attempt. Dropping it ends whatever the attempt has left running.
pub(crate) enum Control {
    Exec(ProcessTree),
    #[cfg(feature = "app-server")]
    AppServer(app_server::Control),
}

impl Control {
    pub(crate) fn process_id(&self) -> u32 {
        match self {
            Self::Exec(tree) => tree.process_id(),
            #[cfg(feature = "app-server")]
            Self::AppServer(control) => control.process_id(),
        }
    }

    /// Whether the attempt is over, even if its output has yet to be read.
    pub(crate) fn has_ended(&self) -> bool {
        match self {
            Self::Exec(tree) => tree.has_exited(),
            #[cfg(feature = "app-server")]
            Self::AppServer(control) => control.has_ended(),
        }
    }

    /// Asks the attempt to stop, and leaves it until `kill_at` to do so.
    pub(crate) fn interrupt(&mut self, kill_at: Option<Instant>) {
        match self {
            // SIGINT is the only graceful stop that all versions of the CLI have.
            Self::Exec(tree) => tree.interrupt(kill_at),
            #[cfg(feature = "app-server")]
            Self::AppServer(control) => control.interrupt(),
        }
    }

    pub(crate) fn kill(&self) {
        match self {
            Self::Exec(tree) => tree.kill(),
            #[cfg(feature = "app-server")]
            Self::AppServer(control) => control.kill(),
        }
    }

    /// Lets go of an attempt that has ended, and leaves its background processes running.
    pub(crate) fn spare_background_processes(self) {
        match self {
            Self::Exec(tree) => tree.spare(),
            #[cfg(feature = "app-server")]
            Self::AppServer(control) => control.spare(),
        }
    }
}
