use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::error::{Error, Result};
use super::name_lock::{NameLock, NameLocks};
#[cfg(feature = "tasks")]
use super::record::Conversation;
use super::record::{Source, ThreadRecord, TurnRecord};
use super::recorder;
use super::request::TurnRequest;
#[cfg(feature = "cluster")]
use super::store::copy::{self, ThreadCopy};
use super::store::{self, Begun, Start};
use super::writer::{Durability, Observer, Writer};
use crate::transport::known_secrets;
use crate::{Codex, Input, ThreadOptions, Turn, TurnOptions, resume};

/// What all threads of a journal share.
pub(super) struct Shared {
    pub(super) codex: Codex,
    pub(super) writer: Writer,
    pub(super) name_locks: NameLocks,
}

/// A thread that a [`Journal`](super::Journal) knows by name. Its deliveries carry the name as
/// their label.
#[derive(Clone)]
pub struct NamedThread {
    shared: Arc<Shared>,
    name: String,
    options: ThreadOptions,
    /// It is told of each event that has been stored.
    observer: Option<Observer>,
}

impl NamedThread {
    pub(super) fn new(shared: Arc<Shared>, name: String, options: ThreadOptions) -> Self {
        Self {
            shared,
            options: options.label(&name),
            name,
            observer: None,
        }
    }

    /// Returns the stored turn with this key if there is one, and otherwise runs it and stores it.
    ///
    /// A turn that was interrupted, or that failed, continues as a [retry](crate::RetryPolicy)
    /// does: with the continuation prompt if its own is the last that the model has had, and
    /// otherwise with the original. Until it has completed, its schema may change. The outcome is
    /// on disk before this returns.
    ///
    /// Calls on one name run one at a time, in order. Dropping the future cancels the turn, which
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
        let input = input.into();
        let request = TurnRequest::new(&self.name, key, &input, &options)?;
        let secrets = known_secrets(&self.shared.codex.client.options, &self.options)?;
        let name_lock = Arc::new(
            self.shared
                .name_locks
                .take(&self.name, key, &self.shared.writer)
                .await,
        );
        loop {
            let (asked, secrets) = (request.clone(), secrets.clone());
            let start = match self
                .query(move |db| store::begin(db, &asked, &secrets))
                .await??
            {
                Begun::Finished(turn) => return Ok((turn, Source::Stored)),
                Begun::Open(start) => start,
            };
            if start.thread_id.is_some() && self.options.is_ephemeral() {
                if start.has_other_turns {
                    return Err(crate::Error::ephemeral_thread_is_used().into());
                }
                self.forget_thread_id().await?;
                continue;
            }
            let outcome = self
                .run_from(&start, &input, &options, name_lock.clone())
                .await;
            if let Err(Error::Codex(error)) = &outcome
                && start.thread_id.is_some()
                && resume::must_start_afresh(error, start.thread_is_saved)
            {
                self.forget_thread_id().await?;
                continue;
            }
            let source = if start.is_continued {
                Source::Continued
            } else {
                Source::Ran
            };
            return Ok((outcome?, source));
        }
    }

    async fn forget_thread_id(&self) -> Result<()> {
        let name = self.name.clone();
        self.query(move |db| store::forget_thread_id(db, &name))
            .await
    }

    async fn run_from(
        &self,
        start: &Start,
        input: &Input,
        options: &TurnOptions,
        name_lock: Arc<NameLock>,
    ) -> Result<Turn> {
        let codex = &self.shared.codex;
        let mut thread_options = self.options.clone();
        let thread = match &start.thread_id {
            Some(id) => {
                thread_options.prior_usage = Some(start.prior_usage);
                codex.resume_thread(id, thread_options)
            }
            None => codex.start_thread(thread_options),
        };
        let input =
            resume::continuation(start.prompt_arrived, options).unwrap_or_else(|| input.clone());
        let (callbacks, stored) = recorder::callbacks(
            &self.shared.writer,
            start,
            &thread,
            name_lock,
            self.observer.clone(),
        );
        let handle = thread.run_streamed(input, options.clone(), callbacks)?;
        match stored.await {
            Ok(outcome) => outcome,
            // The callbacks were dropped uncalled, as when the thread's actor has crashed.
            Err(_) => Ok(handle.await?),
        }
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
        let request = TurnRequest::new(&self.name, key, input, options)?;
        self.query(move |db| store::look_up(db, &request)).await?
    }

    /// What the journal holds under this name, if anything.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub async fn record(&self) -> Result<Option<ThreadRecord>> {
        let name = self.name.clone();
        self.query(move |db| store::thread(db, &name)).await
    }

    /// Stores a value of your own under the name, such as a verdict, for [readers](super::Reader)
    /// to show.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub async fn set_note(&self, note: Value) -> Result<()> {
        let name = self.name.clone();
        self.query(move |db| store::set_note(db, &name, &note))
            .await
    }

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.shared
            .writer
            .submit(Durability::Written, query)
            .wait()
            .await
    }
}

/// What a task needs besides its turns.
#[cfg(feature = "tasks")]
impl NamedThread {
    /// Stores how a task is run. It is read back in its [`ThreadRecord`].
    pub(crate) async fn set_settings(&self, settings: Value) -> Result<()> {
        let name = self.name.clone();
        self.query(move |db| store::set_settings(db, &name, &settings))
            .await
    }

    /// Stores how far a task's own steps have got. It is read back in its [`ThreadRecord`].
    pub(crate) async fn set_progress(&self, progress: Value) -> Result<()> {
        let name = self.name.clone();
        self.query(move |db| store::set_progress(db, &name, &progress))
            .await
    }

    /// The CLI's file for the thread, if a worker has sent one.
    pub(crate) async fn conversation(&self) -> Result<Option<Conversation>> {
        let name = self.name.clone();
        self.query(move |db| store::conversation(db, &name)).await
    }

    /// Waits until a turn whose future was dropped has ended, and is stored.
    pub(crate) async fn wait_until_idle(&self) {
        let shared = &self.shared;
        shared.name_locks.take(&self.name, "", &shared.writer).await;
    }

    /// Makes all its turns run again, on a new thread. What they have cost still counts. The progress
    /// is stored in the same transaction, so that no crash can part the two.
    pub(crate) async fn start_over(&self, progress: Value) -> Result<()> {
        let name = self.name.clone();
        self.query(move |db| {
            store::start_over(db, &name)?;
            store::set_progress(db, &name, &progress)
        })
        .await
    }

    /// The result of the turn with that key, if it has completed.
    pub(crate) async fn completed_turn(&self, key: String) -> Result<Option<Turn>> {
        let name = self.name.clone();
        let found = self
            .query(move |db| Ok(store::result(db, &name, &key)))
            .await?;
        found.map_err(|cause| Error::unreadable(self.folder(), &self.name, cause))
    }

    /// Has the observer called, on the writer's thread, whenever readers can see another event.
    pub(crate) fn on_event_stored(mut self, observer: impl Fn() + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    pub(crate) fn folder(&self) -> &std::path::Path {
        self.shared.writer.folder()
    }
}

/// What it takes to move a thread between a run's journal and a worker's.
#[cfg(feature = "cluster")]
impl NamedThread {
    pub(crate) async fn export(&self) -> Result<Option<ThreadCopy>> {
        let name = self.name.clone();
        self.query(move |db| copy::export(db, &name)).await
    }

    /// Returns what the thread has used since the copy that this one replaces.
    pub(crate) async fn import(&self, thread: ThreadCopy) -> Result<crate::Usage> {
        let name = self.name.clone();
        self.query(move |db| copy::import(db, &name, &thread)).await
    }

    pub(crate) async fn set_conversation(&self, conversation: Option<Conversation>) -> Result<()> {
        let name = self.name.clone();
        self.query(move |db| copy::set_conversation(db, &name, conversation.as_ref()))
            .await
    }

    /// Records a turn that an imported copy has as running as interrupted.
    pub(crate) async fn interrupt_running(&self) -> Result<()> {
        let name = self.name.clone();
        self.query(move |db| copy::interrupt_running(db, &name))
            .await
    }

    /// Once it returns, this and all earlier writes survive a loss of power.
    pub(crate) async fn set_assignment(&self, assignment: Value) -> Result<()> {
        let name = self.name.clone();
        let write = move |db: &_| copy::set_assignment(db, &name, &assignment);
        let receipt = self.shared.writer.submit(Durability::Synced, write);
        receipt.wait().await
    }
}

impl fmt::Debug for NamedThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedThread")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
