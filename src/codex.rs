use std::fmt;
use std::sync::Arc;

use actix::Recipient;

use crate::delivery::{Delivery, Events, Subscription, WhenSlow};
use crate::error::Result;
use crate::group::GroupOptions;
use crate::options::{CodexOptions, ThreadOptions};
use crate::outcome::{Spend, TurnId};
use crate::protocol::ThreadId;
use crate::thread::{ClientShared, Group, Thread, ThreadRegistry};
use crate::transport::ThreadTarget;
use crate::turn::{Snapshot, TurnHandle};

/// The client. It owns a few background threads and a watchdog process, so make one and clone it.
///
/// It works under any async runtime, or none. Dropping it cancels nothing: the background threads
/// and the watchdog go once the last `Codex`, [`Thread`], [`Group`] and open turn have. To stop the turns,
/// call [`shutdown`](Self::shutdown).
#[derive(Clone)]
pub struct Codex {
    pub(crate) client: Arc<ClientShared>,
    pub(crate) threads: Arc<ThreadRegistry>,
}

impl Codex {
    /// Finds the program and starts the background threads. It also removes temp folders that dead
    /// hosts left.
    ///
    /// # Errors
    ///
    /// [`Spawn`](crate::ErrorKind::Spawn) if the program cannot be found or the helpers cannot
    /// start; [`InvalidInput`](crate::ErrorKind::InvalidInput) if an option cannot be used.
    pub fn new(options: CodexOptions) -> Result<Self> {
        Ok(Self {
            client: Arc::new(ClientShared::start(options)?),
            threads: Arc::default(),
        })
    }

    /// A new conversation. Nothing is spawned until its first turn.
    pub fn start_thread(&self, options: ThreadOptions) -> Thread {
        Thread::open(&self.client, &self.threads, ThreadTarget::New, options)
    }

    /// A conversation that the CLI has saved. If it has none by that id, turns fail as
    /// [`ThreadNotFound`](crate::ErrorKind::ThreadNotFound).
    pub fn resume_thread(&self, id: impl Into<ThreadId>, options: ThreadOptions) -> Thread {
        Thread::open(
            &self.client,
            &self.threads,
            ThreadTarget::Resume(id.into()),
            options,
        )
    }

    /// A new conversation that starts from the history that another has when the fork's first turn
    /// begins.
    ///
    /// The fork is not charged for what it inherits. That amount is known if the source is a live,
    /// idle [`Thread`] of this `Codex`; otherwise give it as
    /// [`prior_usage`](ThreadOptions::prior_usage), or the first turn is unmetered.
    pub fn fork_thread(&self, id: impl Into<ThreadId>, options: ThreadOptions) -> Thread {
        Thread::open(
            &self.client,
            &self.threads,
            ThreadTarget::Fork(id.into()),
            options,
        )
    }

    /// As [`fork_thread`](Self::fork_thread), from the history up to and with that
    /// [turn](crate::Turn::history_id). It needs an app-server [transport](CodexOptions::transport).
    #[cfg(feature = "app-server")]
    pub fn fork_thread_at(
        &self,
        id: impl Into<ThreadId>,
        turn: &crate::HistoryId,
        mut options: ThreadOptions,
    ) -> Thread {
        options.fork_at = Some(turn.clone());
        self.fork_thread(id, options)
    }

    /// The group of that name, for [`ThreadOptions::group`]. While one is alive, this returns it, and
    /// its limits stand: change those through the [`Group`].
    pub fn group(&self, name: impl AsRef<str>, options: GroupOptions) -> Group {
        Group::open(&self.client, name.as_ref(), &options)
    }

    /// Sends an actor the deliveries of every thread from now on. An actor that stops is dropped.
    #[track_caller]
    pub fn subscribe(&self, to: Recipient<Delivery>, when_slow: WhenSlow) -> Subscription {
        self.client.subscribers.add_actor(to, when_slow)
    }

    /// The deliveries of every thread from now on, as a stream.
    #[track_caller]
    pub fn events(&self, when_slow: WhenSlow) -> Events {
        Events::new(
            &self.client.subscribers,
            when_slow,
            self.client.runtime.closed().clone(),
        )
    }

    /// What all turns have used.
    pub fn spend(&self) -> Spend {
        self.client.groups.account().spend()
    }

    /// The open turns, the tally of ended ones, and the spend. Its cost grows with the number of
    /// open turns.
    pub fn snapshot(&self) -> Snapshot {
        self.client.open_turns.snapshot(self.spend())
    }

    /// Changes [`max_running_turns`](CodexOptions::max_running_turns). Turns that run go on, even if
    /// they are now too many. With 0, all others wait until it is raised again.
    pub fn set_max_running_turns(&self, limit: usize) {
        self.client.admission.set_max_running(limit);
    }

    /// As [`Group::set_token_budget`], for the client's [`token_budget`](CodexOptions::token_budget).
    pub fn set_token_budget(&self, tokens: Option<u64>) {
        self.client.groups.account().set_budget(tokens);
    }

    /// A handle on the turn with an id from a delivery, a snapshot or a handler's context, unless it has
    /// ended. Dropping this handle cancels nothing.
    pub fn turn(&self, id: TurnId) -> Option<TurnHandle> {
        self.client.open_turns.get(id).map(TurnHandle::detached)
    }

    /// As [`TurnHandle::cancel`], for an id from a delivery or a snapshot.
    /// Returns false if this `Codex` has no such turn, or it has ended.
    pub fn cancel(&self, turn: TurnId) -> bool {
        self.client.open_turns.cancel(turn)
    }

    /// Lets the turns that have begun finish, with their retries, and starts no more. Those that
    /// have not begun are cancelled, and later ones are refused as
    /// [`Shutdown`](crate::ErrorKind::Shutdown).
    ///
    /// It takes effect at once. The future only waits until all turns have their outcomes, which a
    /// retry cannot while the [limit](Self::set_max_running_turns) is 0. To set a
    /// deadline, give that a timeout and then call [`shutdown`](Self::shutdown).
    pub fn drain(&self) -> impl Future<Output = ()> + Send + use<> {
        self.client.open_turns.drain()
    }

    /// Cancels every running and waiting turn, and returns once their outcomes are sent and their
    /// processes and files are gone. Later turns are refused as
    /// [`Shutdown`](crate::ErrorKind::Shutdown).
    ///
    /// If the future is dropped after its first poll, the turns still end. It may be called again.
    pub async fn shutdown(&self) {
        self.client.open_turns.shut_down().await;
        self.client.connector.shut_down().await;
        self.client.runtime.close().await;
    }
}

impl fmt::Debug for Codex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Codex")
            .field("options", &self.client.options)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_thread_leaves_the_registry() {
        let codex = Codex::new(CodexOptions::new().codex_path("/bin/sh")).unwrap();
        let handles = ["a", "A", "b"].map(|id| codex.resume_thread(id, ThreadOptions::new()));
        assert_eq!(codex.threads.len(), 2);
        drop(handles);
        assert_eq!(codex.threads.len(), 0);
    }
}
