//! What tasks, and the workers of a cluster, need of a named thread besides its turns.

use std::sync::Arc;

use serde_json::Value;

use super::error::{Error, Result};
use super::record::Conversation;
use super::store;
use super::thread::NamedThread;
#[cfg(feature = "cluster")]
use super::{
    store::copy::{self, ThreadCopy},
    store::log::{self, LogEnd, LogPiece},
    writer::Durability,
};
use crate::Turn;

impl NamedThread {
    /// Stores how a task is run. It is read back in its [`ThreadRecord`].
    pub(crate) async fn set_settings(&self, settings: Value) -> Result<()> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| store::set_settings(db, &name, &settings))
            .await
    }

    /// Stores how far a task's own steps have got. It is read back in its [`ThreadRecord`].
    pub(crate) async fn set_progress(&self, progress: Value) -> Result<()> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| store::set_progress(db, &name, &progress))
            .await
    }

    /// The CLI's file for the thread, if a worker has sent one.
    pub(crate) async fn conversation(&self) -> Result<Option<Conversation>> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| store::conversation(db, &name))
            .await
    }

    /// Waits until a turn whose future was dropped has ended, and is stored.
    pub(crate) async fn wait_until_idle(&self) {
        self.name.lock().await;
    }

    /// Makes all its turns run again, on a new thread. What they have cost still counts. The progress
    /// is stored in the same transaction, so that no crash can part the two.
    pub(crate) async fn start_task_over(&self, progress: Value) -> Result<()> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| {
                store::abandon_turns(db, &name)?;
                store::set_progress(db, &name, &progress)
            })
            .await
    }

    /// The result of the turn with that key, if it has completed.
    pub(crate) async fn completed_turn(&self, key: String) -> Result<Option<Turn>> {
        let name = self.name().to_owned();
        let found = self
            .shared
            .writer
            .query(move |db| Ok(store::result(db, &name, &key)))
            .await?;
        found.map_err(|cause| Error::unreadable(self.folder(), self.name(), cause))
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

/// A thread as it was at one moment.
#[cfg(feature = "cluster")]
pub(crate) struct Export {
    pub(crate) copy: ThreadCopy,
    pub(crate) log: LogPiece,
    pub(crate) log_end: LogEnd,
}

/// What it takes to move a thread between a run's journal and a worker's.
#[cfg(feature = "cluster")]
impl NamedThread {
    /// Of the log, it gives only what follows `since`.
    pub(crate) async fn export(&self, since: LogEnd) -> Result<Option<Export>> {
        let name = self.name().to_owned();
        let export = move |db: &_| {
            let Some(copy) = copy::export(db, &name)? else {
                return Ok(None);
            };
            let (log, log_end) = log::export(db, &name, &since)?;
            Ok(Some(Export { copy, log, log_end }))
        };
        self.shared.writer.query(export).await
    }

    pub(crate) async fn copy(&self) -> Result<Option<ThreadCopy>> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| copy::export(db, &name))
            .await
    }

    pub(crate) async fn log_end(&self) -> Result<LogEnd> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| log::end(db, &name))
            .await
    }

    /// Without a copy, only the log changes. Returns what the thread has used since the copy that is replaced.
    pub(crate) async fn import(
        &self,
        copy: Option<ThreadCopy>,
        log: LogPiece,
    ) -> Result<crate::Usage> {
        let name = self.name().to_owned();
        let import = move |db: &_| {
            let usage = copy
                .map(|copy| copy::import(db, &name, &copy))
                .transpose()?;
            log::import(db, &name, &log)?;
            Ok(usage.unwrap_or_default())
        };
        self.shared.writer.query(import).await
    }

    pub(crate) async fn set_conversation(&self, conversation: Option<Conversation>) -> Result<()> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| copy::set_conversation(db, &name, conversation.as_ref()))
            .await
    }

    /// Records a turn that an imported copy has as running as interrupted.
    pub(crate) async fn interrupt_running(&self) -> Result<()> {
        let name = self.name().to_owned();
        self.shared
            .writer
            .query(move |db| copy::interrupt_running(db, &name))
            .await
    }

    /// Once it returns, this and all earlier writes survive a loss of power.
    pub(crate) async fn set_assignment(&self, assignment: Value) -> Result<()> {
        let name = self.name().to_owned();
        let write = move |db: &_| copy::set_assignment(db, &name, &assignment);
        let receipt = self.shared.writer.submit(Durability::Synced, write);
        receipt.wait().await
    }
}
