//! A journal's deliveries as a stream, which reads what is stored and then follows what is written.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use tokio::sync::watch;

use super::error::{Error, Result};
use super::shared::Shared;
use super::store;
use super::writer::Durability;
use crate::Delivery;

/// An empty batch is the end.
type Reading = Pin<Box<dyn Future<Output = Result<Vec<Delivery>>> + Send>>;

/// A [`Stream`] of what a journal's turns have produced. See [`Journal::deliveries`](super::Journal::deliveries).
///
/// A slow reader holds no turn back. It ends after an error, or once the journal is closed or gone; what it has not
/// given by then is there for the next one. Dropping it does nothing else.
#[must_use = "a stream does nothing unless it is read"]
pub struct Deliveries {
    journal: Weak<Shared>,
    news: watch::Receiver<bool>,
    unread: VecDeque<Delivery>,
    /// `None` at the end.
    reading: Option<Reading>,
}

impl Deliveries {
    pub(super) fn new(journal: &Arc<Shared>, after: u64) -> Self {
        let mut stream = Self {
            journal: Arc::downgrade(journal),
            news: journal.news.subscribe(),
            unread: VecDeque::new(),
            reading: None,
        };
        stream.read_after(after);
        stream
    }

    /// The next delivery, or `None` at the end. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`], also if it is to begin after a number that this journal has never given.
    pub async fn recv(&mut self) -> Result<Option<Delivery>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx))
            .await
            .transpose()
    }

    fn read_after(&mut self, sequence: u64) {
        let reading = next_batch(self.journal.clone(), self.news.clone(), sequence);
        self.reading = Some(Box::pin(reading));
    }
}

impl Stream for Deliveries {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.unread.is_empty()
            && let Some(reading) = &mut self.reading
        {
            let batch = ready!(reading.as_mut().poll(cx));
            self.reading = None;
            self.unread = batch?.into();
            if let Some(last) = self.unread.back().and_then(Delivery::sequence) {
                self.read_after(last);
            }
        }
        Poll::Ready(self.unread.pop_front().map(Ok))
    }
}

async fn next_batch(
    journal: Weak<Shared>,
    mut news: watch::Receiver<bool>,
    after: u64,
) -> Result<Vec<Delivery>> {
    loop {
        // The news is marked as seen before the read, so that none in between is missed.
        let is_closed = *news.borrow_and_update();
        let Some(reading) = journal
            .upgrade()
            .filter(|_| !is_closed)
            .map(|it| read(&it, after))
        else {
            return Ok(Vec::new());
        };
        let batch = reading.await;
        if batch.is_err() && *news.borrow() {
            return Ok(Vec::new());
        }
        let batch = batch?;
        if !batch.is_empty() || news.changed().await.is_err() {
            return Ok(batch);
        }
    }
}

/// The read syncs what it finds. Otherwise a loss of power could take back a delivery that a client has
/// had, and give its number to another.
fn read(journal: &Shared, after: u64) -> impl Future<Output = Result<Vec<Delivery>>> + use<> {
    let folder = journal.writer.folder().to_owned();
    let receipt = journal.writer.submit(Durability::Synced, move |db| {
        store::mark_synced(db)?;
        let last = store::last_sequence(db)?;
        // A delivery that cannot be read fails only its reader.
        Ok((last, store::deliveries_after(db, after)))
    });
    async move {
        let (last, batch) = receipt.wait().await?;
        if after > last {
            let cause =
                format!("its last delivery is {last}, so {after} must be of another journal");
            return Err(Error::storage(&folder, cause));
        }
        batch.map_err(|cause| Error::storage(&folder, cause))
    }
}

impl fmt::Debug for Deliveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries").finish_non_exhaustive()
    }
}
