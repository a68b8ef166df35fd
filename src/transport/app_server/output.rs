//! The way from an attempt's task to the turn's actor.

use std::mem;

use tokio::sync::mpsc;

use super::inbox::UnreadBytes;
use crate::error::{Error, ErrorKind};
use crate::protocol::Event;
use crate::transport::attempt::{AttemptEnd, Batch, Cost};

/// As much as one read of a pipe gives with `exec`.
const MAX_BATCH_BYTES: usize = 256 << 10;

/// A batch, with the bytes that count as unread until the actor takes it.
#[derive(Default)]
struct Unread {
    batch: Batch,
    bytes: Vec<UnreadBytes>,
}

pub(super) fn channel() -> (Outbox, Output) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let outbox = Outbox {
        sender,
        next: Unread::default(),
        waits_for_handler: false,
    };
    (outbox, Output(receiver))
}

/// Gathers the next batch.
pub(super) struct Outbox {
    sender: mpsc::UnboundedSender<Unread>,
    next: Unread,
    /// As the last batch said.
    waits_for_handler: bool,
}

impl Outbox {
    pub(super) fn batch(&mut self) -> &mut Batch {
        &mut self.next.batch
    }

    pub(super) fn push(&mut self, event: Event) {
        self.next.batch.events.push(event);
    }

    /// Accounts for a message that has added events.
    pub(super) fn hold(&mut self, unread: UnreadBytes) {
        self.next.batch.bytes += unread.bytes;
        self.next.bytes.push(unread);
    }

    pub(super) fn is_full(&self) -> bool {
        self.next.batch.bytes >= MAX_BATCH_BYTES
    }

    /// Sends the batch, unless it has no news.
    pub(super) fn flush(&mut self, waits_for_handler: bool) {
        let batch = &mut self.next.batch;
        let has_news = batch.has_events_or_warnings()
            || batch.end.is_some()
            || waits_for_handler != self.waits_for_handler;
        if has_news {
            batch.waits_for_handler = waits_for_handler;
            self.waits_for_handler = waits_for_handler;
            let _ = self.sender.send(mem::take(&mut self.next));
        }
    }
}

pub(crate) struct Output(mpsc::UnboundedReceiver<Unread>);

impl Output {
    /// Joins the batches that have piled up, so that an actor which is behind can catch up.
    pub(in crate::transport) async fn read(&mut self) -> Batch {
        let Some(Unread { mut batch, .. }) = self.0.recv().await else {
            return after_panic();
        };
        while batch.bytes < MAX_BATCH_BYTES
            && let Ok(Unread {
                batch: mut next, ..
            }) = self.0.try_recv()
        {
            batch.events.append(&mut next.events);
            batch.warnings.append(&mut next.warnings);
            batch.bytes += next.bytes;
            batch.skipped += next.skipped;
            batch.waits_for_handler = next.waits_for_handler;
            batch.end = next.end;
        }
        batch
    }
}

fn after_panic() -> Batch {
    let end = AttemptEnd {
        failure: Some(Error::new(
            ErrorKind::Internal,
            "the task that ran the turn panicked",
        )),
        cost: Cost::UNKNOWN,
        ..AttemptEnd::default()
    };
    Batch {
        end: Some(Box::new(end)),
        ..Batch::default()
    }
}
