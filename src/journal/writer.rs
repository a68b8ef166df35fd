//! The thread that does all writing. Whatever has queued up shares one transaction.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{iter, thread};

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::error::{Error, Result};

const MAX_BATCH: usize = 1024;

/// How far a write must get before it is confirmed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// It survives the death of the process.
    Written,
    /// It survives a loss of power.
    Synced,
}

/// Told whether the transaction was committed.
type Confirm = Box<dyn FnOnce(Result<()>)>;
/// Given the connection, or why there is none any more.
type Work = Box<dyn FnOnce(Result<&Connection>) -> (Result<()>, Confirm) + Send>;

enum Request {
    Work(Durability, Work),
    Close(oneshot::Sender<()>),
}

/// The thread ends, and frees the lock, when it is closed or the last clone is dropped.
#[derive(Clone)]
pub(super) struct Writer {
    requests: mpsc::Sender<Request>,
    folder: PathBuf,
}

/// The answer to come. The work is done whether or not anyone waits for it.
pub(super) struct Receipt<T>(oneshot::Receiver<Result<T>>, PathBuf);

impl Writer {
    pub(super) fn start(folder: &Path, db: Connection, lock: File) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let own_folder = folder.to_owned();
        let work = move || {
            let closers = serve(&own_folder, db, &inbox);
            drop((lock, closers));
        };
        thread::Builder::new()
            .name("codex-journal".into())
            .spawn(work)
            .map_err(|cause| Error::storage(folder, cause))?;
        Ok(Self {
            requests,
            folder: folder.to_owned(),
        })
    }

    pub(super) fn submit<T: Send + 'static>(
        &self,
        durability: Durability,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Receipt<T> {
        let (answer, answered) = oneshot::channel();
        let folder = self.folder.clone();
        let work: Work = Box::new(move |db| {
            let value = db.and_then(|db| query(db).map_err(|cause| Error::storage(&folder, cause)));
            let status = value.as_ref().map(drop).map_err(Error::clone);
            (
                status,
                Box::new(move |committed| drop(answer.send(committed.and(value)))),
            )
        });
        let _ = self.requests.send(Request::Work(durability, work));
        Receipt(answered, self.folder.clone())
    }

    /// Returns once earlier work is done and the lock is free.
    pub(super) async fn close(&self) {
        let (closer, closed) = oneshot::channel();
        let _ = self.requests.send(Request::Close(closer));
        let _ = closed.await;
    }
}

impl<T> Receipt<T> {
    pub(super) async fn wait(self) -> Result<T> {
        self.0.await.unwrap_or_else(|_| Err(closed(&self.1)))
    }

    pub(super) fn wait_blocking(self) -> Result<T> {
        self.0
            .blocking_recv()
            .unwrap_or_else(|_| Err(closed(&self.1)))
    }
}

fn closed(folder: &Path) -> Error {
    Error::storage(folder, "it has been closed")
}

/// After one failure nothing more is written, so that what is stored never has a gap in it.
fn serve(
    folder: &Path,
    db: Connection,
    inbox: &mpsc::Receiver<Request>,
) -> Vec<oneshot::Sender<()>> {
    let run = |sql| {
        db.execute_batch(sql)
            .map_err(|cause| Error::storage(folder, cause))
    };
    let (mut health, mut closers) = (Ok(()), Vec::new());
    while closers.is_empty()
        && let Ok(first) = inbox.recv()
    {
        let batch: Vec<_> = iter::once(first)
            .chain(inbox.try_iter())
            .take(MAX_BATCH)
            .collect();
        let must_sync = batch
            .iter()
            .any(|request| matches!(request, Request::Work(Durability::Synced, _)));
        let begin = if must_sync {
            "PRAGMA synchronous = FULL; BEGIN"
        } else {
            "PRAGMA synchronous = NORMAL; BEGIN"
        };
        health = health.and_then(|()| run(begin));

        let mut confirms = Vec::new();
        for request in batch {
            match request {
                Request::Work(_, work) => {
                    let confirm;
                    (health, confirm) = work(health.map(|()| &db));
                    confirms.push(confirm);
                }
                Request::Close(closer) => closers.push(closer),
            }
        }
        health = health.and_then(|()| run("COMMIT"));
        confirms
            .into_iter()
            .for_each(|confirm| confirm(health.clone()));
    }
    closers
}
