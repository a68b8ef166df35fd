//! What a client can ask of an app-server besides turns.

use serde_json::Value;
use tokio::sync::oneshot;

use crate::account::{Model, RateLimits};
use crate::codex::Codex;
use crate::error::{Error, ErrorKind, Result};
use crate::history::{ThreadHistory, ThreadPage, ThreadQuery};
use crate::notifications::Notifications;
use crate::options::{ThreadOptions, TurnOptions};
use crate::protocol::ThreadId;
use crate::transport::{PreparedTurn, Requester};

/// These need an app-server [transport](crate::CodexOptions::transport), and use the client's own key,
/// environment and config. They take no slot. A server that is started for them ends after five idle seconds.
///
/// They fail as [`RequestRefused`](ErrorKind::RequestRefused) with the CLI's reason, as
/// [`ThreadNotFound`](ErrorKind::ThreadNotFound), or as a turn does whose server cannot start or is lost.
/// Dropping a future gives up the reply, but a request that has been sent is still carried out.
#[expect(clippy::missing_errors_doc, reason = "the block lists them")]
impl Codex {
    /// A page of the threads that the CLI has saved.
    pub async fn list_threads(&self, query: ThreadQuery) -> Result<ThreadPage> {
        self.ask(async move |server| server.list_threads(query).await)
            .await
    }

    /// A saved thread with all its turns. The client's secrets are blanked in it. One that only the
    /// thread's own options have is known, and blanked, only while the thread runs a turn.
    pub async fn read_thread(&self, id: impl Into<ThreadId>) -> Result<ThreadHistory> {
        let id = id.into();
        self.ask(async move |server| server.read_thread(&id).await)
            .await
    }

    /// Gives a saved thread a name, which the CLI shows in its lists.
    pub async fn name_thread(
        &self,
        id: impl Into<ThreadId>,
        name: impl Into<String>,
    ) -> Result<()> {
        let (id, name) = (id.into(), name.into());
        self.ask(async move |server| server.name_thread(&id, &name).await)
            .await
    }

    /// Puts a thread away. It cannot be resumed until it is [brought back](Self::unarchive_thread). While
    /// it runs a turn, this fails as [`Busy`](ErrorKind::Busy).
    pub async fn archive_thread(&self, id: impl Into<ThreadId>) -> Result<()> {
        self.change_idle_thread("thread/archive", id.into()).await
    }

    /// Brings an archived thread back.
    pub async fn unarchive_thread(&self, id: impl Into<ThreadId>) -> Result<()> {
        self.change_idle_thread("thread/unarchive", id.into()).await
    }

    /// Deletes a thread for good. While it runs a turn, this fails as [`Busy`](ErrorKind::Busy). The CLI
    /// refuses it while a fork of the thread exists, so delete those first.
    pub async fn delete_thread(&self, id: impl Into<ThreadId>) -> Result<()> {
        self.change_idle_thread("thread/delete", id.into()).await
    }

    /// The models that the CLI offers.
    pub async fn models(&self) -> Result<Vec<Model>> {
        self.ask(async |server| server.models().await).await
    }

    /// How much of its allowance the account has used. Only a ChatGPT login has one, so with an API key
    /// the CLI refuses.
    pub async fn rate_limits(&self) -> Result<RateLimits> {
        self.ask(async |server| server.rate_limits().await).await
    }

    /// Calls any method of `codex app-server`, and returns its result with the secrets that the host knows
    /// blanked. `codex app-server generate-json-schema` lists them.
    ///
    /// If `params` have the `threadId` of a thread that runs a turn, the call goes to that turn's server.
    /// Do not start turns this way: a turn that no [`Thread`](crate::Thread) has asked for is stopped.
    pub async fn request(&self, method: impl Into<String>, params: Value) -> Result<Value> {
        let method = method.into();
        self.ask(async move |server| server.request(&method, &params).await)
            .await
    }

    /// Every notification of this client's servers from now on, also those that give no
    /// [`Event`](crate::Event). On the `exec` transport there are none.
    pub fn notifications(&self) -> Notifications {
        self.client.connector.notifications()
    }

    async fn change_idle_thread(&self, method: &'static str, id: ThreadId) -> Result<()> {
        if self.threads.is_busy(&id) {
            return Err(Error::thread_is_in_use());
        }
        self.ask(async move |server| server.change_idle_thread(method, id).await)
            .await
    }

    /// Does the work on an arbiter, so that the caller needs no runtime.
    async fn ask<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Requester) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let client = self.client.clone();
        let settings =
            PreparedTurn::new(&client.options, &ThreadOptions::new(), &TurnOptions::new())?;
        let (sender, reply) = oneshot::channel();
        self.client.runtime.next_arbiter().spawn_fn(move || {
            actix::spawn(async move {
                let is_open = client.open_turns.check_not_shut_down();
                let result = match is_open.and_then(|()| client.connector.requester(&settings)) {
                    Ok(requester) => work(requester).await,
                    Err(error) => Err(error),
                };
                let _ = sender.send(result);
            });
        });
        let panicked = |_| {
            Error::new(
                ErrorKind::Internal,
                "the task that made the request panicked",
            )
        };
        reply.await.map_err(panicked)?
    }
}
