//! The user's handle on a thread that a journal knows by name.

use std::fmt;
use std::sync::Arc;

use actix::{Addr, Recipient};
use parking_lot::Mutex;
use serde_json::Value;

use super::error::{Error, Result};
use super::names::Name;
use super::record::{Source, ThreadRecord, TurnRecord};
use super::recorder::Provenance;
use super::request::TurnRequest;
use super::shared::Shared;
use super::store::{self, ForkRequest};
use super::turn::AskedTurn;
use super::writer::{Durability, Observer};
use crate::message::{Run, ThreadMailbox};
use crate::thread::NewTurn;
use crate::thread::mailbox::TakesTurns;
use crate::transport::known_secrets;
use crate::{
    Callbacks, Delivery, Events, Input, Subscription, ThreadId, ThreadOptions, Turn, TurnHandle,
    TurnOptions, WhenSlow,
};

/// A thread that a [`Journal`](super::Journal) knows by name. Its deliveries carry the name as
/// their label.
///
/// Clones, and other handles on the same name, share the order of its turns and its subscribers. Dropping
/// it cancels nothing.
#[derive(Clone)]
pub struct NamedThread {
    pub(super) shared: Arc<Shared>,
    pub(super) name: Arc<Name>,
    options: ThreadOptions,
    /// It is told whenever events have been stored.
    pub(super) observer: Option<Observer>,
}

impl NamedThread {
    pub(super) fn new(shared: Arc<Shared>, name: String, options: ThreadOptions) -> Self {
        Self {
            options: options.label(&name),
            name: shared.names.get(name),
            shared,
            observer: None,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name.text
    }

    /// Returns the stored turn with this key if there is one, and otherwise runs it and stores it.
    ///
    /// A turn that was interrupted, or that failed, continues as a [retry](crate::RetryPolicy)
    /// does: with the continuation prompt if its own is the last that the model has had, and
    /// otherwise with the original. Until it has completed, its schema may change. The outcome is
    /// on disk before this returns.
    ///
    /// Calls on one name run one at a time, in order, however many wait. Dropping the future cancels the turn, which
    /// is then recorded as interrupted.
    ///
    /// # Errors
    ///
    /// [`Error::Codex`] if the turn is refused or fails, [`Error::Conflict`] if the key was used
    /// with another prompt, images or schema, and [`Error::Storage`] if the journal cannot be
    /// written. After that last one, nothing more runs until the journal is opened again.
    pub async fn run(
        &self,
        key: &str,
        input: impl Into<Input>,
        options: TurnOptions,
    ) -> Result<(Turn, Source)> {
        let (handle, provenance) = self.start(key, input.into(), options, Callbacks::new())?;
        let outcome = handle.await;
        let source = provenance.lock().clone()?;
        Ok((outcome?, source))
    }

    /// As [`run`](Self::run), but it returns at once with a handle to steer, cancel or await the turn. It
    /// needs no async runtime.
    ///
    /// The outcome is on disk before a callback, a subscriber or the handle has it. A turn that is stored
    /// gives no events and no deliveries: only `on_complete` and the handle get it. In the same way, only
    /// `on_error` and the handle hear of a conflict, or of a refusal such as that of a budget.
    ///
    /// # Errors
    ///
    /// [`Error::Codex`] if the input or the thread's options cannot be used. Every later failure is the
    /// turn's outcome, with the [kind](Error::kind) and the message of the error that `run` would give.
    pub fn run_streamed(
        &self,
        key: &str,
        input: impl Into<Input>,
        options: TurnOptions,
        callbacks: Callbacks,
    ) -> Result<TurnHandle> {
        let (handle, _) = self.start(key, input.into(), options, callbacks)?;
        Ok(handle)
    }

    fn start(
        &self,
        key: &str,
        input: Input,
        options: TurnOptions,
        callbacks: Callbacks,
    ) -> Result<(TurnHandle, Provenance)> {
        let client = &self.shared.codex.client;
        let request = TurnRequest::new(self.name(), key, &input, &options)?;
        let secrets = known_secrets(&client.options, &self.options)?;
        let turn = NewTurn::new(client, &self.options, &options, Some(key), callbacks)?;
        // After a shutdown this fails. A stored turn is returned even then, and the thread refuses any other.
        let _ = client.open_turns.insert(&turn.shared);
        let handle = TurnHandle::new(turn.shared.clone());
        let provenance = Arc::new(Mutex::new(Ok(Source::Ran)));
        let asked = AskedTurn {
            shared: self.shared.clone(),
            name: self.name.clone(),
            turn,
            request,
            input,
            thread_options: self.options.clone(),
            options,
            secrets,
            observer: self.shared.announcer(self.observer.clone()),
            provenance: provenance.clone(),
        };
        let name_lock = self.name.join_queue(Some(handle.id()));
        client.runtime.next_arbiter().spawn(asked.run(name_lock));
        Ok((handle, provenance))
    }

    /// As [`Thread::compact`](crate::Thread::compact). The key keeps it from being done twice.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    #[cfg(feature = "app-server")]
    pub async fn compact(&self, key: &str) -> Result<(Turn, Source)> {
        self.run(key, Input::compaction(), TurnOptions::new()).await
    }

    /// As [`Thread::current_turn`](crate::Thread::current_turn).
    pub fn current_turn(&self) -> Option<TurnHandle> {
        self.name.find_turn(|id| self.shared.codex.turn(id))
    }

    /// As [`Thread::address`](crate::Thread::address). Each [`Run`] needs a [key](Run::key).
    pub fn address(&self) -> Addr<ThreadMailbox> {
        ThreadMailbox::start(self.clone(), &self.shared.codex.client.runtime)
    }

    /// As [`Thread::subscribe`](crate::Thread::subscribe), for as long as there is a handle on the name.
    #[track_caller]
    pub fn subscribe(&self, to: Recipient<Delivery>, when_slow: WhenSlow) -> Subscription {
        self.name.session.subscribers.add_actor(to, when_slow)
    }

    /// As [`Thread::events`](crate::Thread::events). See [`Journal::deliveries`](super::Journal::deliveries)
    /// for a stream that can be taken up again.
    #[track_caller]
    pub fn events(&self, when_slow: WhenSlow) -> Events {
        let closed = self.shared.codex.client.runtime.closed().clone();
        Events::new(&self.name.session.subscribers, when_slow, closed)
    }

    /// A thread under a new name that begins from this one's conversation, and is not charged for that.
    /// Asked again with the same name, as after a restart, it gives the same fork, unless this thread has
    /// started over since.
    ///
    /// On an app-server, the fork has the history up to the turn that has completed last by now. On
    /// `exec`, it has all that there is when its own first turn begins.
    ///
    /// # Errors
    ///
    /// [`Error::Codex`] with `InvalidInput` if this thread has had no turn, or the name is another
    /// thread's. [`Error::Storage`].
    pub async fn fork(&self, name: impl Into<String>, options: ThreadOptions) -> Result<Self> {
        self.add_fork(None, name.into(), options).await
    }

    /// As [`fork`](Self::fork), from the history up to and with the completed turn that has this key. It
    /// needs an app-server [transport](crate::CodexOptions::transport).
    ///
    /// # Errors
    ///
    /// As `fork`, also if there is no such turn.
    #[cfg(feature = "app-server")]
    pub async fn fork_at(
        &self,
        key: &str,
        name: impl Into<String>,
        options: ThreadOptions,
    ) -> Result<Self> {
        if !self.shared.codex.client.options.has_app_server() {
            return Err(crate::Error::needs_app_server("a fork at a turn").into());
        }
        self.add_fork(Some(key.to_owned()), name.into(), options)
            .await
    }

    async fn add_fork(
        &self,
        key: Option<String>,
        name: String,
        options: ThreadOptions,
    ) -> Result<Self> {
        let request = ForkRequest {
            source: self.name().to_owned(),
            key,
            name: name.clone(),
            can_pin: self.shared.codex.client.options.has_app_server(),
        };
        let add = move |db: &_| store::add_fork(db, &request);
        self.shared.writer.query(add).await?.map_err(Error::Codex)?;
        Ok(Self::new(self.shared.clone(), name, options))
    }

    /// Waits for the turns that have been asked for, and then forgets all turns and the conversation. Each
    /// key runs anew, and a fork begins again where it was forked. The note and the usage stay.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub async fn start_over(&self) -> Result<()> {
        self.forget(store::forget_turns).await
    }

    /// As [`start_over`](Self::start_over), but nothing is left under the name. What it has used still
    /// counts toward the budgets, and its deliveries stay until they are [pruned](super::Journal::prune).
    ///
    /// Returns the id of its conversation, which stays in the CLI's home until you delete it there too.
    ///
    /// # Errors
    ///
    /// [`Error::Codex`] with `InvalidInput` while it has a fork that has yet to run, and [`Error::Storage`].
    pub async fn delete(&self) -> Result<Option<ThreadId>> {
        Ok(self.forget(store::delete_thread).await??)
    }

    async fn forget<T: Send + 'static>(
        &self,
        forget: fn(&rusqlite::Connection, &str) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let _lock = self.name.lock().await;
        #[cfg(feature = "app-server")]
        self.name.session.grants.clear();
        let name = self.name().to_owned();
        let receipt = self
            .shared
            .writer
            .submit(Durability::Synced, move |db| forget(db, &name));
        receipt.wait().await
    }

    /// What is known of the turn that [`run`](Self::run) would be asked for. It runs and changes
    /// nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`], [`Error::Storage`] or invalid input, as `run` would give.
    pub async fn look_up(
        &self,
        key: &str,
        input: &Input,
        options: &TurnOptions,
    ) -> Result<Option<TurnRecord>> {
        let request = TurnRequest::new(self.name(), key, input, options)?;
        self.shared
            .writer
            .query(move |db| store::look_up(db, &request))
            .await?
    }

    /// What the journal holds under this name, if anything.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub async fn record(&self) -> Result<Option<ThreadRecord>> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| store::thread(db, &name))
            .await
    }

    /// Stores a value of your own under the name, such as a verdict, for [readers](super::Reader)
    /// to show.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub async fn set_note(&self, note: Value) -> Result<()> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| store::set_note(db, &name, &note))
            .await
    }
}

impl TakesTurns for NamedThread {
    fn start(&self, run: Run) -> crate::Result<TurnHandle> {
        let Some(key) = run.key else {
            return Err(crate::Error::invalid_input(
                "a journal's thread needs a key for each Run",
            ));
        };
        let started = self.run_streamed(&key, run.input, run.options, Callbacks::new());
        started.map_err(Error::into_outcome)
    }

    fn current_turn(&self) -> Option<TurnHandle> {
        self.current_turn()
    }
}

impl fmt::Debug for NamedThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedThread")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
