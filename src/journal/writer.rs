//! The thread that does all writing. Whatever has queued up shares one transaction.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::error::{Error, Result};
use super::folder::DatabaseFile;
use super::format;

const MAX_BATCH: usize = 1024;
const MOVED_OR_DELETED: &str = "it was moved or deleted while it was in use. If it was moved, \
                                go on from its new place once this run has ended; if it was deleted, its results are gone";

/// How far a write must get before it is confirmed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// It survives the death of the process.
    Written,
    /// It survives a loss of power.
    Synced,
}

/// It is called on the writer's thread, so it must not block.
pub(super) type Observer = Arc<dyn Fn() + Send + Sync>;

/// Answers the submitter of a query, once it is known whether the transaction was committed.
type Confirm = Box<dyn FnOnce(Result<()>)>;
/// Runs a query on the connection, or skips it if given the error that stopped all writing. Returns
/// whether writing may go on, and the [`Confirm`] to call when the transaction has ended.
type Work = Box<dyn FnOnce(Result<&Connection>) -> (Result<()>, Confirm) + Send>;

enum Request {
    Work(Durability, Work),
    /// Gives free space back once the transaction has ended.
    Shrink(oneshot::Sender<Result<()>>),
    /// Ends the thread, which drops the sender once it has released the lock.
    Close(oneshot::Sender<()>),
}

/// A handle to the writer thread. The thread ends, and releases the folder's lock, when the handle
/// is closed or its last clone is dropped.
#[derive(Clone)]
pub(super) struct Writer {
    requests: mpsc::Sender<Request>,
    folder: PathBuf,
}

/// The pending result of a query. The query runs whether or not anyone waits for it.
pub(super) struct Receipt<T> {
    result: oneshot::Receiver<Result<T>>,
    folder: PathBuf,
}

impl Writer {
    pub(super) fn start(folder: &Path, db: Connection, lock: File) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let own_folder = folder.to_owned();
        let file =
            DatabaseFile::in_folder(folder).map_err(|cause| Error::storage(folder, cause))?;
        let run = move || {
            let close_waiters = serve(&own_folder, &file, db, &inbox);
            // Release the lock first, so that the folder is free by the time `close` returns.
            drop(lock);
            drop(close_waiters);
        };
        thread::Builder::new()
            .name("codex-journal".into())
            .spawn(run)
            .map_err(|cause| Error::storage(folder, cause))?;
        Ok(Self {
            requests,
            folder: folder.to_owned(),
        })
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn submit<T: Send + 'static>(
        &self,
        durability: Durability,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Receipt<T> {
        self.submit_and_tell(durability, query, None)
    }

    /// As [`submit`](Self::submit). The observer is called once readers can see what was written.
    pub(super) fn submit_and_tell<T: Send + 'static>(
        &self,
        durability: Durability,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
        observer: Option<Observer>,
    ) -> Receipt<T> {
        let (sender, receiver) = oneshot::channel();
        let folder = self.folder.clone();
        let work: Work = Box::new(move |db| {
            let result = match db {
                Ok(db) => query(db).map_err(|cause| Error::storage(&folder, cause)),
                Err(error) => Err(error),
            };
            let status = match &result {
                Ok(_) => Ok(()),
                Err(error) => Err(error.clone()),
            };
            let confirm: Confirm = Box::new(move |committed| {
                let answer = match committed {
                    Ok(()) => result,
                    Err(error) => Err(error),
                };
                let _ = sender.send(answer);
                if let Some(observer) = observer {
                    observer();
                }
            });
            (status, confirm)
        });
        // If the thread has ended, the work is dropped and the receipt reports a closed journal.
        let _ = self.requests.send(Request::Work(durability, work));
        Receipt {
            result: receiver,
            folder: self.folder.clone(),
        }
    }

    /// Runs a query that need only survive the death of the process, and waits for its result.
    pub(super) async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(Durability::Written, query).wait().await
    }

    pub(super) fn shrink(&self) -> Receipt<()> {
        let (sender, result) = oneshot::channel();
        let _ = self.requests.send(Request::Shrink(sender));
        Receipt {
            result,
            folder: self.folder.clone(),
        }
    }

    /// Returns once earlier work is done and the lock is free.
    pub(super) async fn close(&self) {
        let (waiter, closed) = oneshot::channel();
        let _ = self.requests.send(Request::Close(waiter));
        let _ = closed.await;
    }
}

impl<T> Receipt<T> {
    pub(super) async fn wait(self) -> Result<T> {
        match self.result.await {
            Ok(result) => result,
            Err(_) => Err(closed_error(&self.folder)),
        }
    }
}

fn closed_error(folder: &Path) -> Error {
    Error::storage(folder, "it has been closed")
}

/// Writes batches of requests, each in one transaction, until it is asked to close or every
/// [`Writer`] is gone. Returns the senders that callers of [`Writer::close`] are waiting on.
fn serve(
    folder: &Path,
    file: &DatabaseFile,
    db: Connection,
    inbox: &mpsc::Receiver<Request>,
) -> Vec<oneshot::Sender<()>> {
    let execute = |sql| {
        db.execute_batch(sql)
            .map_err(|cause| Error::storage(folder, cause))
    };
    // This keeps the first failure. Nothing is written after it, so that what is stored never has
    // a gap in it.
    let mut status = Ok(());
    let mut close_waiters = Vec::new();
    while let Ok(first) = inbox.recv() {
        let mut batch = vec![first];
        batch.extend(inbox.try_iter().take(MAX_BATCH - 1));
        if status.is_ok() && !file.is_in_place() {
            status = Err(Error::storage(folder, MOVED_OR_DELETED));
        }
        if status.is_ok() {
            status = execute(begin_statement(&batch));
        }

        let mut confirms = Vec::new();
        let mut shrink_waiters = Vec::new();
        for request in batch {
            match request {
                Request::Work(_, work) => {
                    let connection = match status {
                        Ok(()) => Ok(&db),
                        Err(error) => Err(error),
                    };
                    let (new_status, confirm) = work(connection);
                    status = new_status;
                    confirms.push(confirm);
                }
                Request::Shrink(waiter) => shrink_waiters.push(waiter),
                Request::Close(waiter) => close_waiters.push(waiter),
            }
        }

        if status.is_ok() {
            status = execute("COMMIT");
        }
        for confirm in confirms {
            confirm(status.clone());
        }
        for waiter in shrink_waiters {
            // A failure here loses nothing, so writing goes on.
            let shrink = |()| format::shrink(&db).map_err(|cause| Error::storage(folder, cause));
            let _ = waiter.send(status.clone().and_then(shrink));
        }
        if !close_waiters.is_empty() {
            break;
        }
    }
    close_waiters
}

/// Returns the SQL that begins a transaction as durable as any request in the batch needs.
///
/// It takes the write lock at once, because SQLite does not wait for a lock that a transaction asks
/// for after it has read.
fn begin_statement(batch: &[Request]) -> &'static str {
    let must_sync = batch
        .iter()
        .any(|request| matches!(request, Request::Work(Durability::Synced, _)));
    if must_sync {
        "PRAGMA synchronous = FULL; BEGIN IMMEDIATE"
    } else {
        "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE"
    }
}
