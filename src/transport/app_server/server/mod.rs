//! One `codex app-server` process, as its users hold it.

mod actor;
mod handshake;
mod pipes;

use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::{Addr, AsyncContext, Context};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{SetOnce, mpsc};

use super::inbox::{Gauge, Inbox, Route};
use super::plan::ServerSettings;
use super::reasons;
use super::replies::Unsubscription;
use super::router::{Reply, Router};
use super::switchboard::Switchboard;
use super::wire::{Envelope, OVERLOADED};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::ThreadId;
use crate::transport::attempt::CleanupGuard;
use crate::transport::cli::Cli;
use actor::{Order, ServerActor};

/// How long to wait before a call is repeated that the server could not take yet.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// These take at least two minutes.
const MAX_RETRIES: u32 = 6000;
/// A server that has not stopped a turn or unloaded a thread after this many seconds is killed,
/// because nothing else would end that thread's work.
const PATIENCE_SECONDS: u32 = 30;

pub(super) enum Tenancy {
    /// It runs one attempt, whose `Control` kills or spares what it leaves.
    Own {
        cleanup_guard: CleanupGuard,
        may_be_spared: bool,
    },
    Shared,
}

/// Dropping it does nothing: a server runs until it is closed or killed, or its arbiter stops.
pub(super) struct Server {
    pub(super) cli: Arc<Cli>,
    pub(super) settings: Arc<ServerSettings>,
    pub(super) switchboard: Arc<Switchboard>,
    actor: Addr<ServerActor>,
    router: Mutex<Router>,
    /// Only a server that is an attempt's own has one, which holds it back.
    gauge: Option<Gauge>,
    has_printed: AtomicBool,
    process_id: SetOnce<u32>,
    ready: SetOnce<()>,
    end: SetOnce<ServerEnd>,
}

pub(super) struct ServerEnd {
    /// What a turn fails with that the server has not ended.
    pub(super) error: Error,
    pub(super) stderr: Option<String>,
    pub(super) exit_status: Option<ExitStatus>,
}

impl Server {
    /// Returns at once, so that others can share a server that is still being spawned. Must run on
    /// an arbiter.
    pub(super) fn start(
        cli: &Arc<Cli>,
        switchboard: &Arc<Switchboard>,
        settings: &Arc<ServerSettings>,
        tenancy: Tenancy,
        is_only_child: bool,
    ) -> Arc<Self> {
        let ctx = Context::new();
        let (sender, outgoing) = mpsc::unbounded_channel();
        let is_own = matches!(tenancy, Tenancy::Own { .. });
        let server = Arc::new(Self {
            cli: cli.clone(),
            settings: settings.clone(),
            switchboard: switchboard.clone(),
            actor: ctx.address(),
            router: Mutex::new(Router::new(sender)),
            gauge: is_own.then(Gauge::default),
            has_printed: AtomicBool::new(false),
            process_id: SetOnce::new(),
            ready: SetOnce::new(),
            end: SetOnce::new(),
        });
        ServerActor::run(ctx, server.clone(), tenancy, is_only_child, outgoing);
        server
    }

    pub(super) fn is_shared(&self) -> bool {
        self.gauge.is_none()
    }

    pub(super) fn router(&self) -> MutexGuard<'_, Router> {
        self.router.lock()
    }

    fn receive(&self, envelope: Envelope<'_>) {
        if let (Some(method), None) = (&envelope.method, &envelope.id) {
            let params = envelope.params.unwrap_or(RawValue::NULL);
            self.switchboard.announce(method, params, self);
        }
        self.router().receive(envelope);
    }

    /// Waits for the spawn.
    pub(super) async fn process_id(&self) -> Result<u32> {
        self.unless_ended(self.process_id.wait()).await.copied()
    }

    /// Waits until it takes calls.
    pub(super) async fn ready(&self) -> Result<()> {
        self.unless_ended(self.ready.wait()).await.copied()
    }

    async fn unless_ended<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            value = wait => Ok(value),
            end = self.ended() => Err(end.error.clone()),
        }
    }

    /// Waits for its exit. All that a shared server has started is gone by then too.
    pub(super) async fn ended(&self) -> &ServerEnd {
        self.end.wait().await
    }

    pub(super) fn end(&self) -> Option<&ServerEnd> {
        self.end.get()
    }

    pub(super) async fn call(&self, method: &str, params: &impl Serialize) -> Result<Value> {
        self.call_with_route(method, params, || None).await
    }

    /// Makes a call that opens a thread, and returns the inbox for that thread too.
    pub(super) async fn open_thread(&self, method: &str, params: &Value) -> Result<(Value, Inbox)> {
        let (_, mut inbox) = mpsc::unbounded_channel();
        let new_route = || {
            let (route, new_inbox) = Route::new(self.gauge.clone());
            inbox = new_inbox;
            Some(route)
        };
        let result = self.call_with_route(method, params, new_route).await?;
        Ok((result, inbox))
    }

    async fn call_with_route(
        &self,
        method: &str,
        params: &impl Serialize,
        new_route: impl FnMut() -> Option<Route>,
    ) -> Result<Value> {
        let reply = self.try_call(method, params, new_route).await?;
        reply.map_err(|refusal| reasons::refused(method, refusal, &self.settings.secrets))
    }

    /// The outer error means that there is no reply.
    pub(super) async fn try_call(
        &self,
        method: &str,
        params: &impl Serialize,
        mut new_route: impl FnMut() -> Option<Route>,
    ) -> Result<Reply> {
        let mut retries = 0;
        loop {
            let sent = self.router().call(method, params, new_route());
            let reply = sent.map_err(|cause| {
                Error::new(
                    ErrorKind::Internal,
                    format!("cannot write {method}: {cause}"),
                )
            })?;
            let refusal = match reply.await {
                Ok(Ok(result)) => return Ok(Ok(result)),
                Ok(Err(refusal)) => refusal,
                Err(_) => return Err(self.ended().await.error.clone()),
            };
            // A thread counts as closing for a moment after the server has called it closed.
            let may_pass =
                refusal.code == OVERLOADED || refusal.message.contains("is closing; retry");
            if !may_pass || retries == MAX_RETRIES {
                return Ok(Err(refusal));
            }
            retries += 1;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Stops whatever turn the thread runs. Unlike a turn's own id, the empty one is also taken
    /// before `turn/started`, and when the thread is idle.
    pub(super) async fn interrupt(&self, thread: &ThreadId) {
        let params = json!({"threadId": thread, "turnId": ""});
        let _ = self.call("turn/interrupt", &params).await;
    }

    /// Returns whether `thread/closed` will follow.
    pub(super) async fn unsubscribe(&self, thread: &ThreadId) -> bool {
        let params = json!({"threadId": thread});
        let reply = self.call("thread/unsubscribe", &params).await;
        let outcome = reply.map(Unsubscription::deserialize);
        matches!(outcome, Ok(Ok(Unsubscription::Unsubscribed)))
    }

    /// Waits for `work`, and kills the server if it takes far too long. The work has to end then.
    pub(super) async fn insist_on<T>(&self, what: &str, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        // Seconds are counted one by one, so that the time in which the host is suspended is not.
        for _ in 0..PATIENCE_SECONDS {
            if let Ok(value) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
                return value;
            }
        }
        let error = reasons::lost(format!("codex did not {what} within {PATIENCE_SECONDS} s"));
        self.actor.do_send(Order::Kill(Some(error)));
        work.await
    }

    /// Asks it to exit, which ends its turns.
    pub(super) fn close(&self) {
        self.router().close_stdin();
    }

    /// Kills it with all that it has started.
    pub(super) fn kill(&self) {
        self.actor.do_send(Order::Kill(None));
    }

    /// Has it killed unless it soon shows that it is alive.
    pub(super) fn suspect(&self) {
        self.actor.do_send(Order::Suspect);
    }

    /// Leaves running what a server that has exited left behind.
    pub(super) fn spare(&self) {
        self.actor.do_send(Order::Spare);
    }

    async fn wait_for_room(&self) {
        if let Some(gauge) = &self.gauge {
            gauge.wait_for_room().await;
        }
    }

    fn note_output(&self) {
        self.has_printed.store(true, Ordering::Relaxed);
    }

    /// Whether it has printed since the last call, or cannot because it is held back.
    fn take_sign_of_life(&self) -> bool {
        self.has_printed.swap(false, Ordering::Relaxed)
            || self.gauge.as_ref().is_some_and(Gauge::is_full)
    }

    /// The turns of a shared server are not to blame for its output, and can go on with another.
    fn reject_output(&self, what: &str) {
        let message = format!("codex printed {what}");
        let error = if self.is_shared() && self.ready.initialized() {
            reasons::lost(message)
        } else {
            Error::new(ErrorKind::Protocol, message)
        };
        self.actor.do_send(Order::Kill(Some(error)));
    }
}
