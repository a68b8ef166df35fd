//! The actor that owns one child process. Its mailbox carries only `Cancel`; the output is pulled.

use std::sync::Arc;
use std::time::Instant;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, Recipient,
};
use actix::{SpawnHandle, WrapFuture};
use tokio::sync::oneshot;
use tracing::Span;

use super::clock::sleep_past;
use super::report::Report;
use super::shared::{Cancel, TurnShared};
use super::state::{Action, AttemptState};
use crate::delivery::Backlog;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Batch, Exit, Launch, Launcher, Output, Pipes, ProcessTree, Read};
use crate::protocol::Event;
use crate::runtime::ThreadPool;

/// Events for the thread to broadcast. The answer names the subscribers to wait for.
pub(crate) struct Progress {
    pub(crate) events: Vec<Event>,
    pub(crate) bytes: usize,
    pub(crate) is_stopping: bool,
}

impl Message for Progress {
    type Result = Backlog;
}

/// What a `TurnActor` needs, besides the process to launch.
pub(crate) struct Attempt {
    pub(crate) state: AttemptState,
    pub(crate) shared: Arc<TurnShared>,
    pub(crate) thread: Recipient<Progress>,
    pub(crate) max_line_bytes: usize,
    pub(crate) span: Span,
}

/// What a successful attempt left running. A late cancel or a callback's panic can still overrule
/// the success, so these are spared only once the outcome is final. Dropping it kills them.
pub(crate) struct BackgroundProcesses {
    child: ProcessTree,
    all_gone: oneshot::Receiver<()>,
}

impl BackgroundProcesses {
    pub(crate) async fn spare(mut self) {
        self.child.spare_descendants();
        drop(self.child);
        let _ = self.all_gone.await;
    }

    pub(crate) async fn kill(self) {
        drop(self.child);
        let _ = self.all_gone.await;
    }
}

pub(crate) struct TurnActor {
    attempt: Attempt,
    child: Option<ProcessTree>,
    /// Decided while the child was still being spawned.
    deferred: Vec<Action>,
    timer: Option<(Instant, SpawnHandle)>,
    /// Dropping it ends a wait for subscribers.
    abort_wait: Option<oneshot::Sender<()>>,
    report: Option<oneshot::Sender<(Report, Option<ProcessTree>)>>,
}

impl Actor for TurnActor {
    type Context = Context<Self>;
}

impl Handler<Cancel> for TurnActor {
    type Result = ();

    fn handle(&mut self, cancel: Cancel, ctx: &mut Context<Self>) {
        let action = self.attempt.state.stop(cancel.why, Instant::now());
        self.perform(action, ctx);
    }
}

impl TurnActor {
    /// Starts an attempt on the current arbiter. The future ends when nothing of it is left, but
    /// for the background processes of a success that may keep them.
    pub(crate) fn run(
        attempt: Attempt,
        launcher: Arc<Launcher>,
        launch: Launch,
        spawn_pool: &ThreadPool,
    ) -> impl Future<Output = (Report, Option<BackgroundProcesses>)> + use<> {
        let shared = attempt.shared.clone();
        let (report, reported) = oneshot::channel();
        let (gone, all_gone) = oneshot::channel();
        let (spawn_result, spawned) = oneshot::channel();
        spawn_pool.run(move || drop(spawn_result.send(launcher.spawn(launch, gone))));
        let actor = Self::create(|ctx| {
            ctx.spawn(
                actix::fut::wrap_future(spawned).map(|spawned, actor: &mut Self, ctx| {
                    actor.on_spawn(spawned.unwrap_or_else(|_| Err(crashed())), ctx);
                }),
            );
            Self {
                attempt,
                child: None,
                deferred: Vec::new(),
                timer: None,
                abort_wait: None,
                report: Some(report),
            }
        });
        shared.send_cancel_to(Some(actor.recipient()));

        async move {
            // An actor that panics drops its fields: the child is swept as always, and no report
            // comes.
            let (report, child) = reported
                .await
                .unwrap_or_else(|_| (Report::failed(crashed()), None));
            shared.send_cancel_to(None);
            shared.status(|status| status.process_id = None);
            if let Some(child) = child {
                return (report, Some(BackgroundProcesses { child, all_gone }));
            }
            let _ = all_gone.await;
            (report, None)
        }
    }

    fn on_spawn(&mut self, spawned: Result<(ProcessTree, Pipes)>, ctx: &mut Context<Self>) {
        let opened = spawned
            .and_then(|(child, pipes)| Ok((child, pipes.open(self.attempt.max_line_bytes)?)));
        let (child, (send_prompt, output)) = match opened {
            Ok(opened) => opened,
            Err(error) => return self.finish(Report::failed(error), ctx),
        };
        tracing::debug!(parent: &self.attempt.span, pid = child.id(), "codex started");
        self.attempt
            .shared
            .status(|status| status.process_id = Some(child.id()));
        self.child = Some(child);
        ctx.spawn(send_prompt.into_actor(self));
        self.read(Box::new(output), ctx);
        std::mem::take(&mut self.deferred)
            .into_iter()
            .for_each(|action| self.perform(action, ctx));
        self.set_timer(ctx);
    }

    fn read(&mut self, mut output: Box<Output>, ctx: &mut Context<Self>) {
        let read = async move { (output.read().await, output) };
        ctx.spawn(
            read.into_actor(self)
                .map(|(read, output), actor, ctx| match read {
                    Read::More(batch) => {
                        actor.forward(batch, ctx, |actor, ctx| actor.read(output, ctx))
                    }
                    Read::Last(batch, exit) => {
                        actor.forward(batch, ctx, |actor, ctx| actor.on_exit(exit, ctx))
                    }
                }),
        );
    }

    /// Passes a batch on, and does what comes `next` once the subscribers have room for more.
    fn forward(
        &mut self,
        mut batch: Batch,
        ctx: &mut Context<Self>,
        next: impl FnOnce(&mut Self, &mut Context<Self>) + 'static,
    ) {
        let now = Instant::now();
        let action = self.attempt.state.observe(&mut batch, now);
        self.perform(action, ctx);
        if batch.events.is_empty() {
            return next(self, ctx);
        }

        let is_stopping = self.attempt.state.is_stopping();
        let sent = self.attempt.thread.send(Progress {
            events: batch.events,
            bytes: batch.bytes,
            is_stopping,
        });
        let (abort_wait, is_stopping) = oneshot::channel();
        self.abort_wait = Some(abort_wait).filter(|_| !self.attempt.state.is_stopping());
        self.attempt.state.pause_timers(now);
        let room = async move {
            if let Ok(backlog) = sent.await
                && !backlog.is_empty()
            {
                tokio::select! { () = backlog.cleared() => {}, _ = is_stopping => {} }
            }
        };
        ctx.spawn(room.into_actor(self).map(|(), actor, ctx| {
            actor.attempt.state.resume_timers(Instant::now());
            actor.set_timer(ctx);
            next(actor, ctx);
        }));
    }

    fn perform(&mut self, action: Action, ctx: &mut Context<Self>) {
        match (action, &mut self.child) {
            (Action::Nothing, _) => {}
            (action, None) => self.deferred.push(action),
            (Action::Interrupt { kill_at }, Some(child)) => child.interrupt(kill_at),
            (Action::Dismiss { kill_at }, Some(child)) => {
                child.interrupt(kill_at);
                tracing::warn!(parent: &self.attempt.span, "codex did not exit within exit_grace or the timeout; stopping it");
            }
            (Action::Kill, Some(child)) => child.kill(),
        }
        self.abort_wait
            .take_if(|_| self.attempt.state.is_stopping());
        self.set_timer(ctx);
    }

    /// A deadline that moves later keeps its timer, which then finds nothing to do and is set
    /// again.
    fn set_timer(&mut self, ctx: &mut Context<Self>) {
        let Some(deadline) = self.attempt.state.deadline() else {
            return;
        };
        if self.timer.is_some_and(|(set_for, _)| set_for <= deadline) {
            return;
        }
        let timer = ctx.spawn(sleep_past(deadline).into_actor(self).map(|(), actor, ctx| {
            actor.timer = None;
            let action = actor.attempt.state.tick(Instant::now());
            actor.perform(action, ctx);
        }));
        if let Some((_, later)) = self.timer.replace((deadline, timer)) {
            ctx.cancel_future(later);
        }
    }

    fn on_exit(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        // A `Cancel` that is still in the mailbox came first.
        if let Some(why) = self.attempt.shared.cancel_reason() {
            let _ = self.attempt.state.stop(why, Instant::now());
        }
        let report = self.attempt.state.conclude(exit);
        self.finish(report, ctx);
    }

    fn finish(&mut self, report: Report, ctx: &mut Context<Self>) {
        let child = self
            .child
            .take()
            .filter(|child| report.result.is_ok() && child.may_be_spared());
        if let Some(waiting) = self.report.take() {
            let _ = waiting.send((report, child));
        }
        ctx.stop();
    }
}

fn crashed() -> Error {
    Error::new(ErrorKind::Internal, "the actor that ran the turn panicked")
}
