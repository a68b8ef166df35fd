use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::error::{Error, Result};
use super::thread::{NamedThread, Shared};
use super::writer::Writer;
use super::{folder, format, store};
use crate::{Codex, CodexOptions, ThreadOptions, Usage};

/// A [`Codex`] whose turns are kept in a folder. Cheap to clone.
///
/// It is the folder's only writer until it is [closed](Self::close), or shortly after it, its
/// threads and their turns are all gone, or its process dies.
#[derive(Clone)]
pub struct Journal(Arc<Shared>);

impl Journal {
    /// Opens the journal in `folder`, or creates both, and starts a client. What earlier runs used
    /// replaces the options' [`prior_usage`](CodexOptions::prior_usage), so a budget covers them
    /// all.
    ///
    /// It blocks while it checks the whole file for damage.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`], [`Error::NewerFormat`], [`Error::Storage`], or [`Error::Codex`] as from
    /// [`Codex::new`].
    pub fn open(folder: impl AsRef<Path>, options: CodexOptions) -> Result<Self> {
        Self::open_with(folder.as_ref(), |prior_usage| {
            Codex::new(options.prior_usage(prior_usage))
        })
    }

    /// `client` is given what earlier runs have used.
    pub(crate) fn open_with(
        folder: &Path,
        client: impl FnOnce(Usage) -> crate::Result<Codex>,
    ) -> Result<Self> {
        let lock = folder::lock(folder)?;
        let db = format::open_to_write(folder)?;
        let failed = |cause| Error::storage(folder, cause);
        store::interrupt_running(&db).map_err(failed)?;
        let mut prior_usage = Usage::default();
        for (name, usage) in store::usages(&db).map_err(failed)? {
            prior_usage += usage.map_err(|cause| Error::unreadable(folder, &name, cause))?;
        }
        let codex = client(prior_usage)?;
        let writer = Writer::start(folder, db, lock)?;
        Ok(Self(Arc::new(Shared {
            codex,
            writer,
            name_locks: Default::default(),
        })))
    }

    /// The client, for subscribers and snapshots. Turns that are run on it directly are not kept.
    pub fn codex(&self) -> &Codex {
        &self.0.codex
    }

    /// The thread with that name, new or not. Options are not stored: pass them on every run.
    pub fn thread(&self, name: impl Into<String>, options: ThreadOptions) -> NamedThread {
        NamedThread::new(self.0.clone(), name.into(), options)
    }

    /// Edits are written in the order of these calls, whenever their futures are polled.
    #[cfg(feature = "tasks")]
    pub(crate) fn store(&self, edit: super::Edit) -> impl Future<Output = Result<()>> + use<> {
        let durability = super::writer::Durability::Synced;
        self.0
            .writer
            .submit(durability, move |db| edit.write(db))
            .wait()
    }

    /// [Shuts down](Codex::shutdown) the client, records its turns as interrupted, and frees the
    /// folder.
    pub async fn close(&self) {
        self.0.codex.shutdown().await;
        self.close_folder().await;
    }

    /// Leaves the client running, for one that other journals share.
    pub(crate) async fn close_folder(&self) {
        self.0.writer.close().await;
    }
}

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal")
            .field("codex", self.codex())
            .finish_non_exhaustive()
    }
}
