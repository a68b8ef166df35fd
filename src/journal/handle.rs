use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rusqlite::Connection;
use tokio::sync::watch;

use super::deliveries::Deliveries;
use super::error::{Error, Result};
use super::shared::Shared;
use super::thread::NamedThread;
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
    /// all. So does the budget of a [group](Codex::group), which the journal knows by its name.
    ///
    /// It blocks, for a time that does not grow with the journal unless that has to be migrated.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`], [`Error::NewerFormat`], [`Error::Storage`], or [`Error::Codex`] as from
    /// [`Codex::new`].
    pub fn open(folder: impl AsRef<Path>, options: CodexOptions) -> Result<Self> {
        Self::open_with(folder.as_ref(), |earlier| {
            let codex = Codex::new(options.prior_usage(earlier.total))?;
            codex.client.groups.keep_accounts(earlier.by_group);
            Ok(codex)
        })
    }

    pub(crate) fn open_with(
        folder: &Path,
        client: impl FnOnce(EarlierUsage) -> crate::Result<Codex>,
    ) -> Result<Self> {
        let lock = folder::lock(folder)?;
        let db = format::open_to_write(folder)?;
        let failed = |cause| Error::storage(folder, cause);
        db.execute_batch("BEGIN IMMEDIATE").map_err(failed)?;
        store::interrupt_running(&db).map_err(failed)?;
        store::end_open_submissions(&db).map_err(failed)?;
        store::last_turn_id(&db).map_err(failed)?.reserve();
        let earlier = EarlierUsage {
            total: total_usage(&db, folder)?,
            by_group: store::group_spends(&db).map_err(failed)?,
        };
        db.execute_batch("COMMIT").map_err(failed)?;
        let codex = client(earlier)?;
        let writer = Writer::start(folder, db, lock)?;
        Ok(Self(Arc::new(Shared {
            codex,
            writer,
            names: Default::default(),
            news: watch::Sender::new(false),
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

    /// The names of its threads, in the order in which they were first used.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub async fn names(&self) -> Result<Vec<String>> {
        self.0.writer.query(store::names).await
    }

    /// The deliveries whose [`sequence`](crate::Delivery::sequence) is above that number: first those that
    /// are stored, and then each new one once it is on disk. Give 0 for all, or the last number that a
    /// client has had to go on with no gap and no repeat, also in another process.
    ///
    /// Each has one event or an outcome. A turn whose host has died gets the outcome `Cancelled`, and a new
    /// id when it is continued. A turn that ends before its first attempt leaves nothing in the journal, so only
    /// its handle and its callbacks are sure to hear of that. Deltas come only by [`Codex::events`].
    pub fn deliveries(&self, after: u64) -> Deliveries {
        Deliveries::new(&self.0, after)
    }

    /// Removes the turns that ended at least that long ago, with their deliveries, and gives their space
    /// back. Returns how many. Other turns go on meanwhile.
    ///
    /// **A key that has been pruned runs again if it is asked for**, so keep turns for as long as your
    /// program may repeat them. Threads keep their conversations, notes and usage until they are
    /// [deleted](NamedThread::delete). The turns of tasks are never pruned.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub async fn prune(&self, age: Duration) -> Result<usize> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let ended_by = now.saturating_sub(age).as_secs_f64();
        let mut pruned = 0;
        loop {
            match self
                .0
                .writer
                .query(move |db| store::prune_some(db, ended_by))
                .await?
            {
                0 => break,
                some => pruned += some,
            }
        }
        if pruned > 0 {
            self.0.writer.shrink().wait().await?;
        }
        Ok(pruned)
    }

    /// Forgets what the group of that name has used, so that a later one begins from nothing. A journal
    /// otherwise keeps a row, and its client a few words of memory, for each group that has spent anything.
    /// A group that is still alive keeps its spend while it lives, and the client's budget is unchanged.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`].
    pub async fn forget_group(&self, name: &str) -> Result<()> {
        self.0.codex.client.groups.forget_account(name);
        let name = name.to_owned();
        self.0
            .writer
            .query(move |db| store::forget_group(db, &name))
            .await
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

    #[cfg(feature = "tasks")]
    pub(crate) async fn landing_entries(
        &self,
        kind: &'static str,
        name: Option<&str>,
    ) -> Result<Vec<(String, serde_json::Value)>> {
        let name = name.map(str::to_owned);
        let read = move |db: &_| store::landing::landing_entries(db, kind, name.as_deref());
        self.0.writer.query(read).await
    }

    #[cfg(feature = "tasks")]
    pub(crate) fn folder(&self) -> &Path {
        self.0.writer.folder()
    }

    /// [Shuts down](Codex::shutdown) the client, records its turns as interrupted, and frees the
    /// folder.
    pub async fn close(&self) {
        self.0.codex.shutdown().await;
        self.close_folder().await;
    }

    /// Leaves the client running, for one that other journals share.
    pub(crate) async fn close_folder(&self) {
        self.0.news.send_replace(true);
        self.0.writer.close().await;
    }
}

/// What earlier runs have used.
pub(crate) struct EarlierUsage {
    total: Usage,
    by_group: Vec<(String, crate::Spend)>,
}

/// It adds up all threads if the journal is new, or has just been migrated.
fn total_usage(db: &Connection, folder: &Path) -> Result<Usage> {
    let failed = |cause| Error::storage(folder, cause);
    if let Some(total) = store::total_usage(db).map_err(failed)? {
        return Ok(total);
    }
    let mut total = Usage::default();
    for (name, usage) in store::usages(db).map_err(failed)? {
        total += usage.map_err(|cause| Error::unreadable(folder, &name, cause))?;
    }
    store::set_total_usage(db, total).map_err(failed)?;
    Ok(total)
}

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal")
            .field("codex", self.codex())
            .finish_non_exhaustive()
    }
}
