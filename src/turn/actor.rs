//! The actor that runs one attempt and owns its child process.
//!
//! Its mailbox carries only `Cancel`, so a cancel never waits behind output. The output is pulled
//! by the loop in [`RunningAttempt::forward_output`].

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, Recipient,
};
use tokio::sync::{Notify, oneshot};
use tracing::Span;

use super::clock::sleep_past;
use super::decide::{AttemptReport, decide_outcome};
use super::shared::{Cancel, TurnShared};
use super::state::{Action, AttemptState};
use crate::delivery::Backlog;
use crate::protocol::Event;
use crate::transport::{
    AttemptEnd, AttemptRequest, Batch, Connector, Control, Output, PreparedTurn,
};
use crate::warning::Warning;

/// Asks the thread's actor to send events to the subscribers. The answer names those to wait for.
pub(crate) struct Broadcast {
    pub(crate) events: Vec<Event>,
    /// The length of the lines that the events came in.
    pub(crate) bytes: usize,
    pub(crate) skipped: u64,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) is_stopping: bool,
}

impl Message for Broadcast {
    type Result = Backlog;
}

/// Those whom a `TurnActor` keeps informed.
pub(crate) struct Observers {
    pub(crate) turn: Arc<TurnShared>,
    pub(crate) thread_actor: Recipient<Broadcast>,
    pub(crate) span: Span,
}

pub(crate) struct TurnActor {
    /// Only this actor's own future shares it, so the child is killed if either of them panics.
    attempt: Rc<RunningAttempt>,
}

impl Actor for TurnActor {
    type Context = Context<Self>;
}

impl Handler<Cancel> for TurnActor {
    type Result = ();

    fn handle(&mut self, cancel: Cancel, _: &mut Context<Self>) {
        let action = self
            .attempt
            .state
            .borrow_mut()
            .stop(cancel.reason, Instant::now());
        self.attempt.perform(action);
    }
}

impl TurnActor {
    /// Runs an attempt on the current arbiter. It returns once nothing of the attempt is left, but
    /// for the background processes of one that succeeded and may keep them.
    ///
    /// The start, the state and the report are boxed, because each future that they pass through
    /// would otherwise keep room for them while the attempt runs.
    pub(crate) async fn run(
        connector: &Connector,
        prepared: &PreparedTurn,
        request: AttemptRequest,
        state: Box<AttemptState>,
        observers: Observers,
    ) -> (Box<AttemptReport>, Option<BackgroundProcesses>) {
        let keep_background_processes = request.keep_background_processes;
        let (cleanup_guard, cleaned_up) = oneshot::channel();
        let turn = observers.turn.clone();

        let start = Box::pin(connector.start_attempt(prepared, request, cleanup_guard));
        let (report, control) = match start.await {
            Ok((output, control)) => Self::supervise(output, control, state, observers).await,
            Err(error) => (Box::new(AttemptReport::could_not_start(error)), None),
        };
        turn.set_cancel_recipient(None);
        turn.status().process_id = None;

        let processes = BackgroundProcesses {
            control,
            cleaned_up,
        };
        if keep_background_processes && decide_outcome(&report).is_ok() {
            return (report, Some(processes));
        }
        processes.kill().await;
        (report, None)
    }

    /// Starts the actor, and waits until it hands the ended attempt back.
    async fn supervise(
        output: Output,
        control: Control,
        state: Box<AttemptState>,
        observers: Observers,
    ) -> (Box<AttemptReport>, Option<Control>) {
        let turn = observers.turn.clone();
        tracing::debug!(parent: &observers.span, pid = control.process_id(), "codex started");
        turn.status().process_id = Some(control.process_id());

        let attempt = Rc::new(RunningAttempt {
            state: RefCell::new(state),
            control: RefCell::new(Some(control)),
            observers,
            timer_set_for: Cell::new(None),
            deadline_came_closer: Notify::new(),
            began_stopping: Notify::new(),
        });
        let (hand_back, handed_back) = oneshot::channel();
        let actor = Self::create(|ctx| {
            let run = actix::fut::wrap_future(attempt.clone().run(output));
            ctx.spawn(run.map(|end, actor: &mut Self, ctx: &mut Context<Self>| {
                let _ = hand_back.send(actor.attempt.finish(end));
                ctx.stop();
            }));
            Self { attempt }
        });
        // This also passes on a cancel that came while the child was being spawned.
        turn.set_cancel_recipient(Some(actor.recipient()));

        // An actor that panics is not restarted, because a turn has side effects.
        handed_back
            .await
            .unwrap_or_else(|_| (Box::new(AttemptReport::actor_panicked()), None))
    }
}

/// No cell is borrowed across an `await`.
struct RunningAttempt {
    state: RefCell<Box<AttemptState>>,
    /// The guard of the child process. It is `None` once the attempt has been handed back.
    control: RefCell<Option<Control>>,
    observers: Observers,
    timer_set_for: Cell<Option<Instant>>,
    deadline_came_closer: Notify,
    began_stopping: Notify,
}

impl RunningAttempt {
    async fn run(self: Rc<Self>, output: Output) -> AttemptEnd {
        tokio::select! {
            biased;
            end = self.forward_output(output) => end,
            never = self.enforce_deadlines() => match never {},
        }
    }

    async fn forward_output(&self, mut output: Output) -> AttemptEnd {
        loop {
            let mut batch = output.read().await;
            let end = batch.end.take();
            let action = self.state.borrow_mut().observe(&batch, Instant::now());
            self.perform(action);

            if batch.has_events_or_warnings() {
                self.state.borrow_mut().pause_clocks(Instant::now());
                let backlog = self.broadcast(batch).await;
                self.wait_for_room(backlog).await;
                self.state.borrow_mut().resume_clocks(Instant::now());
                self.reset_timer_if_late();
            }

            if let Some(end) = end {
                return *end;
            }
        }
    }

    async fn broadcast(&self, batch: Batch) -> Backlog {
        let is_stopping = self.state.borrow().is_stopping();
        let message = Broadcast {
            events: batch.events,
            bytes: batch.bytes,
            skipped: batch.skipped,
            warnings: batch.warnings,
            is_stopping,
        };
        self.observers
            .thread_actor
            .send(message)
            .await
            .unwrap_or_default()
    }

    /// Waits until slow subscribers have room for more, or the attempt is being stopped.
    async fn wait_for_room(&self, backlog: Backlog) {
        if backlog.is_empty() || self.state.borrow().is_stopping() {
            return;
        }
        let Observers { turn, span, .. } = &self.observers;
        let note = |subscriber| turn.status().held_back_by = Some(subscriber);
        tokio::select! {
            // The box keeps a turn that never waits small.
            () = Box::pin(backlog.cleared(span, note)) => {}
            () = self.began_stopping.notified() => {}
        }
        turn.status().held_back_by = None;
    }

    /// Never returns. A deadline that moves later keeps its timer, which then finds nothing to do.
    async fn enforce_deadlines(&self) -> Infallible {
        loop {
            let deadline = self.state.borrow().deadline();
            self.timer_set_for.set(deadline);
            let timer = async {
                match deadline {
                    Some(deadline) => sleep_past(deadline).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = timer => self.tick(),
                () = self.deadline_came_closer.notified() => {}
            }
        }
    }

    fn tick(&self) {
        if self
            .control
            .borrow()
            .as_ref()
            .is_some_and(Control::has_ended)
        {
            self.state.borrow_mut().observe_exit();
        }
        let action = self.state.borrow_mut().tick(Instant::now());
        self.perform(action);
    }

    /// Has the `Control` interrupt or kill the attempt, and wakes the loops that this concerns.
    fn perform(&self, action: Action) {
        if let Some(control) = &mut *self.control.borrow_mut() {
            match action {
                Action::Nothing => {}
                Action::Interrupt { kill_at } => control.interrupt(kill_at),
                Action::InterruptLingering { kill_at } => {
                    control.interrupt(kill_at);
                    tracing::warn!(
                        parent: &self.observers.span,
                        "codex did not exit within exit_grace or the timeout; stopping it"
                    );
                }
                Action::Kill => control.kill(),
            }
        }
        if self.state.borrow().is_stopping() {
            self.began_stopping.notify_one();
        }
        self.reset_timer_if_late();
    }

    /// Resets the timer if it would go off after the state's deadline.
    fn reset_timer_if_late(&self) {
        let Some(deadline) = self.state.borrow().deadline() else {
            return;
        };
        if self
            .timer_set_for
            .get()
            .is_none_or(|set_for| deadline < set_for)
        {
            self.deadline_came_closer.notify_one();
        }
    }

    fn finish(&self, end: AttemptEnd) -> (Box<AttemptReport>, Option<Control>) {
        let mut state = self.state.borrow_mut();
        // A `Cancel` that is still in the mailbox came before the end. There is no child to signal.
        if let Some(reason) = self.observers.turn.cancel_reason() {
            let _ = state.stop(reason, Instant::now());
        }
        (Box::new(state.finish(end)), self.control.take())
    }
}

/// Whatever an ended attempt has left running. Dropping it kills them.
///
/// A late cancel or a callback's panic can still overrule a success, so they are spared only once
/// the turn's outcome is final.
pub(crate) struct BackgroundProcesses {
    control: Option<Control>,
    cleaned_up: oneshot::Receiver<()>,
}

impl BackgroundProcesses {
    pub(crate) async fn spare(self) {
        if let Some(control) = self.control {
            control.spare_background_processes();
        }
        let _ = self.cleaned_up.await;
    }

    pub(crate) async fn kill(self) {
        drop(self.control);
        let _ = self.cleaned_up.await;
    }
}
