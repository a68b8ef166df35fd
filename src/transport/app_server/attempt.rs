//! The task that runs one attempt: it opens the thread, follows the turn, and cleans up.

use std::mem;
use std::sync::Arc;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::idle;
use super::inbox::Incoming;
use super::links::Controls;
use super::plan::{Plan, ThreadSettings};
use super::pool::Seat;
use super::replies::TurnAccepted;
use super::rules::RulesChecker;
use super::server::Server;
use super::thread::LoadedThread;
use super::turn::LiveTurn;
use super::wire::InputParams;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::ThreadId;
use crate::transport::attempt::{CleanupGuard, ThreadTarget};

/// How many messages are taken before the arbiter's other work gets a turn.
const MESSAGES_PER_ROUND: usize = 1024;

pub(super) enum Place {
    /// The server is the attempt's own, and has its cleanup guard.
    Own,
    Shared {
        seat: Seat,
        _cleanup_guard: CleanupGuard,
    },
}

pub(super) struct Attempt {
    pub(super) plan: Arc<Plan>,
    pub(super) server: Arc<Server>,
    pub(super) rules: Arc<RulesChecker>,
    pub(super) place: Place,
    pub(super) target: ThreadTarget,
    pub(super) input: InputParams,
    pub(super) controls: Arc<Controls>,
    pub(super) stop_request: watch::Receiver<bool>,
    pub(super) turn: LiveTurn,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TurnParams<'a> {
    thread_id: &'a ThreadId,
    #[serde(flatten)]
    input: InputParams,
    output_schema: Option<&'a RawValue>,
    cyber_access_program: Option<&'a str>,
    sandbox_policy: Option<Value>,
    permissions: Option<Value>,
}

impl Attempt {
    pub(super) async fn run(mut self) {
        let mut loaded = None;
        let mut result = match self.open_unless_stopped().await {
            Ok(Some(thread)) => self.run_turn(loaded.insert(thread)).await,
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        };
        self.turn.finish(loaded.as_ref()).await;

        let server_end = match &self.place {
            Place::Own => {
                drop(loaded);
                self.server.close();
                let end = self.server.ended().await;
                if result.is_ok() && !end.exit_status.is_some_and(|status| status.success()) {
                    result = Err(end.error.clone());
                }
                Some(end)
            }
            Place::Shared { seat, .. } => {
                if let Some(thread) = loaded {
                    let wait = self.plan.task_ended.clone().map(|task_ended| idle::Wait {
                        task_ended,
                        _reservation: seat.reserve(),
                    });
                    leave(thread, self.turn.has_completed(), wait).await;
                }
                // The logs of a server that lives on are about other turns too.
                if result.is_ok() {
                    None
                } else {
                    self.server.end()
                }
            }
        };
        // The seat is freed first, so that the turn which follows this one can have it.
        drop(self.place);
        self.turn.report_end(result.err(), server_end);
    }

    async fn open_unless_stopped(&mut self) -> Result<Option<LoadedThread>> {
        let resumed = match &self.target {
            ThreadTarget::Resume(id) => Some(id.clone()),
            ThreadTarget::New | ThreadTarget::Fork(_) => None,
        };
        let mut opening = Box::pin(open(
            resumed.as_ref().map(idle::claim),
            self.server.clone(),
            self.rules.clone(),
            self.plan.thread.clone(),
            self.target.clone(),
        ));
        tokio::select! {
            biased;
            () = stopped(&mut self.stop_request) => {}
            opened = &mut opening => return opened.map(Some),
        }
        // Opening can take as long as an MCP server takes to start, and cannot be interrupted.
        idle::discard(resumed, self.server.clone(), opening);
        Ok(None)
    }

    async fn run_turn(&mut self, thread: &mut LoadedThread) -> Result<()> {
        self.start_turn(thread).await?;
        let controls = self.controls.clone();
        let mut last_correction = 0;
        while !self.turn.has_ended() && !self.turn.must_stop() {
            let can_steer = self.turn.can_steer();
            tokio::select! {
                biased;
                () = stopped(&mut self.stop_request) => break,
                () = self.turn.wait_for_budget_or_handlers() => {}
                (number, input) = controls.steering.next_after(last_correction), if can_steer => {
                    self.turn.steer(&thread.id, number, input);
                    last_correction = number;
                }
                incoming = thread.inbox.recv() => self.take_messages(incoming, thread).await?,
            }
        }
        if self.turn.has_ended() {
            return Ok(());
        }
        let server = self.server.clone();
        server
            .insist_on("stop a turn", self.interrupt(thread))
            .await
    }

    async fn start_turn(&mut self, thread: &mut LoadedThread) -> Result<()> {
        let switchboard = &self.server.switchboard;
        switchboard.add_thread(&thread.id, &self.server, &self.plan.secrets);
        self.turn.thread_opened(thread);
        if self.turn.is_compaction() {
            // The reply does not name the turn, so that is left to `turn/started`.
            let params = json!({"threadId": thread.id});
            return self
                .server
                .call("thread/compact/start", &params)
                .await
                .map(drop);
        }
        let permissions = mem::take(&mut thread.permissions);
        let params = TurnParams {
            thread_id: &thread.id,
            input: mem::take(&mut self.input),
            output_schema: self.plan.output_schema.as_deref(),
            cyber_access_program: self.plan.cyber_access_program.as_deref(),
            sandbox_policy: permissions.sandbox_policy,
            permissions: permissions.profile,
        };
        // The inbox is left unread until the reply has named the turn, to tell it from older ones.
        let reply = self.server.call("turn/start", &params).await?;
        let Ok(accepted) = TurnAccepted::deserialize(reply) else {
            let message = "codex answered turn/start without a turn";
            return Err(Error::new(ErrorKind::Protocol, message));
        };
        self.turn.set_id(&accepted.turn.id);
        Ok(())
    }

    /// The turn is followed to its end, which comes with the usage of its last response.
    async fn interrupt(&mut self, thread: &mut LoadedThread) -> Result<()> {
        self.turn.begin_stopping();
        let server = self.server.clone();
        let id = thread.id.clone();
        let mut call = std::pin::pin!(server.interrupt(&id).fuse());
        while !self.turn.has_ended() {
            tokio::select! {
                biased;
                () = &mut call => {}
                incoming = thread.inbox.recv() => self.take_messages(incoming, thread).await?,
            }
        }
        Ok(())
    }

    /// Takes the message that has come and those behind it, and sends their events on.
    async fn take_messages(
        &mut self,
        first: Option<Incoming>,
        thread: &mut LoadedThread,
    ) -> Result<()> {
        let Some(first) = first else {
            return Err(self.server.ended().await.error.clone());
        };
        self.turn.take(first, thread);
        for _ in 0..MESSAGES_PER_ROUND {
            if self.turn.has_ended() {
                break;
            }
            let Ok(incoming) = thread.inbox.try_recv() else {
                break;
            };
            self.turn.take(incoming, thread);
        }
        self.turn.charge_compactions(thread).await;
        self.turn.flush();
        if !thread.inbox.is_empty() {
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

/// Dropping the `Control` stops the attempt too.
async fn stopped(stop_request: &mut watch::Receiver<bool>) {
    let _ = stop_request.wait_for(|&is_stopped| is_stopped).await;
}

/// `claim` gives the thread if a shared server still has it loaded.
async fn open(
    claim: Option<impl Future<Output = Option<LoadedThread>>>,
    server: Arc<Server>,
    rules: Arc<RulesChecker>,
    settings: Arc<ThreadSettings>,
    target: ThreadTarget,
) -> Result<LoadedThread> {
    if let Some(claim) = claim
        && let Some(thread) = claim.await
    {
        // A server ignores new options for a thread that it has loaded.
        if Arc::ptr_eq(&thread.server, &server) && thread.settings == settings {
            return Ok(thread);
        }
        thread.unload().await;
    }
    LoadedThread::open(&server, &rules, &settings, &target).await
}

/// Ends what a turn has left running on a shared server.
async fn leave(thread: LoadedThread, has_completed: bool, wait: Option<idle::Wait>) {
    if has_completed && !thread.has_sub_agents() {
        thread.end_commands().await;
        idle::park(thread, wait);
    } else {
        thread.unload().await;
    }
}
