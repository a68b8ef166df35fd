//! Turns on `codex app-server`, which speaks JSON-RPC on its stdin and stdout.
//!
//! A [`Server`] is one process, owned by an actor. It is either an attempt's own or one of a
//! [`Pool`]. Its router sorts what it prints into an inbox for each loaded thread. An [`Attempt`] is
//! a task that opens a thread, follows the turn in that inbox, and cleans up. It never waits for a
//! subscriber, so budgets and approvals work however slowly its [`Output`] is read.

mod approval_request;
mod approvals;
#[cfg(feature = "tasks")]
mod ask;
mod attempt;
mod calls;
mod config;
mod extra_usage;
mod handlers;
mod idle;
mod inbox;
mod items;
mod layers;
mod links;
mod notifications;
mod output;
mod plan;
mod pool;
mod queries;
mod reasons;
mod replies;
mod requester;
mod requests;
mod router;
mod rules;
mod server;
mod steering;
mod support;
mod switchboard;
mod thread;
mod translate;
mod turn;
mod usage;
mod wire;

use std::sync::Arc;

use tokio::sync::watch;

use super::attempt::{AttemptRequest, CleanupGuard, ThreadTarget};
use super::cli::Cli;
use crate::budget::Overrun;
use crate::error::Result;
use crate::notifications::Notifications;
use crate::options::{CodexOptions, Transport};
use attempt::{Attempt, Place};
use pool::Pool;
use rules::RulesChecker;
use server::{Server, Tenancy};
use switchboard::Switchboard;
use turn::LiveTurn;

pub(crate) use approvals::SessionGrants;
#[cfg(feature = "tasks")]
pub(super) use ask::ask_permissions;
pub(crate) use links::{Controls, Links};
pub(crate) use output::Output;
pub(crate) use plan::Plan;
pub(crate) use requester::Requester;
pub(super) use support::{check_input_for_exec, check_support};

/// What the attempts of one client share.
pub(super) struct Client {
    cli: Arc<Cli>,
    switchboard: Arc<Switchboard>,
    /// The user's requests go to it on either transport.
    pool: Pool,
    /// Otherwise each attempt has a server of its own.
    turns_share_servers: bool,
    rules: Arc<RulesChecker>,
}

impl Client {
    pub(super) fn new(cli: &Arc<Cli>, options: &CodexOptions) -> Self {
        let switchboard = Arc::<Switchboard>::default();
        Self {
            cli: cli.clone(),
            pool: Pool::new(cli.clone(), switchboard.clone(), options.threads_per_server),
            switchboard,
            turns_share_servers: options.transport == Transport::SharedAppServer,
            rules: Arc::default(),
        }
    }

    /// Must run on an arbiter.
    pub(super) fn requester(&self, plan: &Plan) -> Requester {
        Requester {
            seat: self.pool.take_seat(&plan.server, None, false),
            switchboard: self.switchboard.clone(),
            secrets: plan.secrets.clone(),
        }
    }

    pub(super) fn notifications(&self) -> Notifications {
        self.switchboard.listeners.add()
    }

    /// Returns once the server's process exists. Must run on an arbiter.
    pub(super) async fn start_attempt(
        &self,
        plan: &Arc<Plan>,
        request: AttemptRequest,
        cleanup_guard: CleanupGuard,
    ) -> Result<(Output, Control)> {
        plan.budget
            .check(&request.links.account)
            .map_err(Overrun::to_error)?;
        let checks = {
            let plan = plan.clone();
            let input = request.input.clone();
            move || {
                input.check_images()?;
                plan.check_working_directory()
            }
        };
        self.cli.run_blocking(checks).await?;
        let input = wire::input(&request.input)?;

        let (server, place) = self.find_server(plan, &request, cleanup_guard);
        let process_id = server.process_id().await?;
        let (outbox, output) = output::channel();
        let (stop, stop_request) = watch::channel(false);
        let is_compaction = request.input.is_compaction;
        let turn = LiveTurn::new(plan, &server, &request.links, outbox, is_compaction);
        let attempt = Attempt {
            plan: plan.clone(),
            server: server.clone(),
            rules: self.rules.clone(),
            place,
            target: request.target,
            input,
            controls: request.links.controls.clone(),
            stop_request,
            turn,
        };
        actix::spawn(attempt.run());
        let control = Control {
            server,
            process_id,
            stop,
        };
        Ok((output, control))
    }

    fn find_server(
        &self,
        plan: &Plan,
        request: &AttemptRequest,
        cleanup_guard: CleanupGuard,
    ) -> (Arc<Server>, Place) {
        if !self.turns_share_servers {
            let tenancy = Tenancy::Own {
                cleanup_guard,
                may_be_spared: request.keep_background_processes,
            };
            let server = Server::start(
                &self.cli,
                &self.switchboard,
                &plan.server,
                tenancy,
                request.is_alone,
            );
            return (server, Place::Own);
        }
        let preferred = match &request.target {
            ThreadTarget::Resume(id) => idle::server_of(id),
            ThreadTarget::New | ThreadTarget::Fork(_) => None,
        };
        let seat = self
            .pool
            .take_seat(&plan.server, preferred.as_ref(), request.is_alone);
        let server = seat.server().clone();
        let place = Place::Shared {
            seat,
            _cleanup_guard: cleanup_guard,
        };
        (server, place)
    }

    pub(super) async fn shut_down(&self) {
        self.pool.shut_down().await;
        self.switchboard.listeners.close();
    }
}

/// Has a shared server let go of a thread that it keeps loaded, so that another process can open it.
pub(super) async fn release(target: &ThreadTarget) {
    if let ThreadTarget::Resume(id) = target
        && let Some(thread) = idle::claim(id).await
    {
        thread.unload().await;
    }
}

/// Dropping it stops the attempt, and kills a server that is the attempt's own.
pub(crate) struct Control {
    server: Arc<Server>,
    process_id: u32,
    stop: watch::Sender<bool>,
}

impl Control {
    pub(super) fn process_id(&self) -> u32 {
        self.process_id
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stop.is_closed()
    }

    pub(super) fn interrupt(&self) {
        self.stop.send_replace(true);
    }

    /// One turn's impatience must not end its neighbours, so a shared server is killed only if it
    /// does not answer.
    pub(super) fn kill(&self) {
        if self.server.is_shared() {
            self.server.suspect();
        } else {
            self.server.kill();
        }
    }

    pub(super) fn spare(self) {
        self.server.spare();
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if !self.server.is_shared() {
            self.server.kill();
        }
    }
}
