//! The actor that owns a server's process, and kills it if it hangs.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture,
};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::handshake::shake_hands;
use super::pipes::{Exit, Pipes};
use super::{Server, ServerEnd, Tenancy};
use crate::error::{Error, ErrorKind, FailureReason, Result};
use crate::process::{ChildPipes, ProcessTree};
use crate::resume::Milestone;
use crate::transport::app_server::reasons;
use crate::transport::attempt::CleanupGuard;
use crate::transport::cli::exit;

/// Silence is counted in ticks, so that the time in which the host is suspended is not.
const TICK: Duration = Duration::from_secs(1);
/// After this many silent ticks, the server is asked something in order to hear from it.
const PING_TICKS: u32 = 5;
/// After this many it counts as hung.
const HUNG_TICKS: u32 = 20;
/// Hundreds of servers that start at once each take a long time.
const HUNG_AT_START_TICKS: u32 = 120;
/// A server that is suspected has this many left.
const SUSPECT_TICKS: u32 = 3;

pub(super) enum Order {
    /// With the error for its turns, unless its exit is to explain itself.
    Kill(Option<Error>),
    Suspect,
    Spare,
}

impl Message for Order {
    type Result = ();
}

/// It stops once the process has exited and its tree is killed or spared.
pub(super) struct ServerActor {
    server: Arc<Server>,
    tree: Option<ProcessTree>,
    may_be_spared: bool,
    /// Tells when a shared server's processes are gone.
    swept: Option<oneshot::Receiver<()>>,
    /// Why the server was killed.
    fault: Option<Error>,
    silent_ticks: u32,
}

impl Actor for ServerActor {
    type Context = Context<Self>;
}

impl Handler<Order> for ServerActor {
    type Result = ();

    fn handle(&mut self, order: Order, ctx: &mut Context<Self>) {
        match order {
            Order::Kill(fault) => self.kill(fault),
            Order::Suspect => {
                self.silent_ticks = self.silent_ticks.max(HUNG_TICKS - SUSPECT_TICKS);
                self.ping();
            }
            Order::Spare => {
                if let Some(tree) = self.tree.take() {
                    tree.spare();
                }
            }
        }
        if self.server.end().is_some() {
            ctx.stop();
        }
    }
}

impl ServerActor {
    pub(super) fn run(
        mut ctx: Context<Self>,
        server: Arc<Server>,
        tenancy: Tenancy,
        is_only_child: bool,
        outgoing: mpsc::UnboundedReceiver<String>,
    ) {
        let (cleanup_guard, swept, may_be_spared) = match tenancy {
            Tenancy::Own {
                cleanup_guard,
                may_be_spared,
            } => (cleanup_guard, None, may_be_spared),
            Tenancy::Shared => {
                let (cleanup_guard, swept) = oneshot::channel();
                (cleanup_guard, Some(swept), false)
            }
        };
        let actor = Self {
            server: server.clone(),
            tree: None,
            may_be_spared,
            swept,
            fault: None,
            silent_ticks: 0,
        };
        let spawn = async move {
            let cli = server.cli.clone();
            let work = move || spawn(&server, may_be_spared, is_only_child, cleanup_guard);
            let (tree, pipes) = cli.run_blocking(work).await?;
            Ok((Pipes::open(&tree, pipes)?, tree))
        };
        // Orders stay in the mailbox until there is a process to carry them out on.
        ctx.wait(
            spawn
                .into_actor(&actor)
                .map(|spawned, actor, ctx| match spawned {
                    Ok((pipes, tree)) => actor.serve(tree, pipes, outgoing, ctx),
                    Err(error) => {
                        let end = ServerEnd {
                            error,
                            stderr: None,
                            exit_status: None,
                        };
                        actor.publish(end, ctx);
                    }
                }),
        );
        ctx.run(actor);
    }

    fn serve(
        &mut self,
        tree: ProcessTree,
        pipes: Pipes,
        outgoing: mpsc::UnboundedReceiver<String>,
        ctx: &mut Context<Self>,
    ) {
        let _ = self.server.process_id.set(tree.process_id());
        self.tree = Some(tree);

        let server = self.server.clone();
        let serve = async move { pipes.serve(&server, outgoing).await };
        ctx.spawn(
            serve
                .into_actor(self)
                .map(|exit, actor, ctx| actor.exited(exit, ctx)),
        );

        let server = self.server.clone();
        let handshake = async move { shake_hands(&server).await };
        ctx.spawn(
            handshake
                .into_actor(self)
                .map(|result, actor, _| match result {
                    Ok(()) => {
                        let _ = actor.server.ready.set(());
                    }
                    Err(error) => actor.kill(Some(error)),
                }),
        );

        ctx.run_later(TICK, Self::tick);
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        ctx.run_later(TICK, Self::tick);
        if self.server.take_sign_of_life() {
            self.silent_ticks = 0;
        }
        self.silent_ticks += 1;
        let is_ready = self.server.ready.initialized();
        let limit = if is_ready {
            HUNG_TICKS
        } else {
            HUNG_AT_START_TICKS
        };
        if self.silent_ticks > limit && self.server.end().is_none() {
            self.kill(Some(reasons::lost(
                "codex stopped answering, and was killed",
            )));
        } else if self.silent_ticks == PING_TICKS {
            self.ping();
        }

        for stray in self.server.router().tick() {
            let server = self.server.clone();
            actix::spawn(async move {
                server.interrupt(&stray).await;
                server.unsubscribe(&stray).await;
            });
        }
    }

    /// Any reply will do, even a refusal.
    fn ping(&self) {
        let params = json!({"limit": 1});
        let _ = self
            .server
            .router()
            .call("thread/loaded/list", &params, None);
    }

    fn kill(&mut self, fault: Option<Error>) {
        if self.fault.is_none() {
            self.fault = fault;
        }
        match &self.tree {
            // The tree is kept until the exit has been seen, because dropping it reaps the child.
            Some(tree) if self.server.end().is_none() => tree.kill(),
            _ => self.tree = None,
        }
        self.may_be_spared = false;
    }

    fn exited(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        self.server.router().end();
        if !self.may_be_spared {
            self.tree = None;
        }
        let end = ServerEnd {
            error: self.fault.take().unwrap_or_else(|| self.error_for(&exit)),
            stderr: Some(exit.stderr),
            exit_status: exit.status.ok(),
        };
        match self.swept.take() {
            Some(swept) => ctx.wait(
                swept
                    .into_actor(self)
                    .map(|_, actor, ctx| actor.publish(end, ctx)),
            ),
            None => self.publish(end, ctx),
        }
    }

    /// A server that exits by itself as it starts would do so again, so it is not one that was lost.
    fn error_for(&self, exit: &Exit) -> Error {
        let is_ready = self.server.ready.initialized();
        let progress = if is_ready {
            Milestone::TurnStarted
        } else {
            Milestone::NotStarted
        };
        let error = exit::error_for(&exit.status, &exit.stderr, progress, None)
            .unwrap_or_else(|| Error::new(ErrorKind::Exit, "codex exited before the turn ended"));
        let was_signalled = exit
            .status
            .as_ref()
            .is_ok_and(|status| status.signal().is_some());
        if is_ready || (was_signalled && error.shortage().is_none()) {
            return error.with_reason(Some(FailureReason::ServerLost));
        }
        error
    }

    fn publish(&mut self, end: ServerEnd, ctx: &mut Context<Self>) {
        let _ = self.server.end.set(end);
        if self.tree.is_none() {
            ctx.stop();
        }
    }
}

impl Drop for ServerActor {
    /// Nobody must wait for ever, even if the actor has panicked or its arbiter has stopped.
    fn drop(&mut self) {
        self.server.router().end();
        let _ = self.server.end.set(ServerEnd {
            error: reasons::lost("the actor that ran codex has stopped"),
            stderr: None,
            exit_status: None,
        });
    }
}

fn spawn(
    server: &Server,
    may_be_spared: bool,
    is_only_child: bool,
    cleanup_guard: CleanupGuard,
) -> Result<(ProcessTree, ChildPipes)> {
    let cli = &server.cli;
    let tree = cli
        .launcher
        .prepare(may_be_spared)
        .map_err(|cause| cli.cannot_write(&cause))?;
    let mut command = tree.command();
    server.settings.apply(&mut command);
    tree.spawn(command, is_only_child, cleanup_guard)
        .map_err(|cause| cli.cannot_start(&cause))
}
