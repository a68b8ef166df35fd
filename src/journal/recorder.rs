//! The callbacks that write a running turn down. They wait for the disk on the callback pool, not
//! on an arbiter.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use super::error::Result;
use super::name_lock::NameLock;
use super::record::Failure;
use super::store::{self, Effect, Start};
use super::writer::{Durability, Writer};
use crate::{Callbacks, ErrorKind, Event, Item, Turn};

/// How far a turn's events may run ahead of the disk.
const MAX_UNWRITTEN_BYTES: usize = 64 << 10;

pub(super) struct Recorder {
    writer: Writer,
    turn: i64,
    usage_is_mixed: bool,
    continued: bool,
    attempts_begun: AtomicU32,
    ending: Mutex<Option<PendingOutcome>>,
}

struct PendingOutcome {
    /// Kept until the ending is stored, even if nobody waits for it any more.
    name_lock: Arc<NameLock>,
    stored: oneshot::Sender<Result<Turn>>,
}

impl Recorder {
    /// The receiver gets the outcome once it is stored.
    pub(super) fn callbacks(
        writer: Writer,
        start: &Start,
        name_lock: Arc<NameLock>,
    ) -> (Callbacks, oneshot::Receiver<Result<Turn>>) {
        let (stored, outcome) = oneshot::channel();
        let recorder = Arc::new(Self {
            writer,
            turn: start.turn,
            usage_is_mixed: start.usage_is_mixed,
            continued: start.continued,
            attempts_begun: AtomicU32::new(0),
            ending: Mutex::new(Some(PendingOutcome { name_lock, stored })),
        });
        let (on_complete, on_error, mut unwritten) = (recorder.clone(), recorder.clone(), 0);
        let callbacks = Callbacks::new()
            .on_event(move |event| recorder.event(event, &mut unwritten))
            .on_complete(move |turn| on_complete.end(on_complete.complete(turn)))
            .on_error(move |error| on_error.end(on_error.record_failure(error)));
        (callbacks, outcome)
    }

    fn event(&self, event: &Event, unwritten: &mut usize) {
        let effect = match event {
            Event::ThreadStarted { thread_id } => Effect::Named {
                id: thread_id.clone(),
                continued: self.continued,
            },
            Event::TurnStarted => Effect::Began,
            Event::TurnCompleted { usage } => Effect::Total(*usage),
            Event::TurnFailed { .. } => Effect::ModelReached,
            event
                if event
                    .item()
                    .is_some_and(|item| !matches!(item, Item::Error(_))) =>
            {
                Effect::ModelReached
            }
            _ => Effect::Nothing,
        };
        self.attempts_begun
            .fetch_add(matches!(effect, Effect::Began).into(), Ordering::Relaxed);
        let (turn, json) = (self.turn, json!(event).to_string());
        *unwritten += json.len();
        let receipt = self.writer.submit(Durability::Written, move |db| {
            store::add_event(db, turn, &json, effect)
        });
        if *unwritten > MAX_UNWRITTEN_BYTES {
            *unwritten = 0;
            // A failure is permanent, so the ending will report it.
            let _ = receipt.wait_blocking();
        }
    }

    fn complete(&self, result: &Turn) -> Result<Turn> {
        let (turn, result) = (
            self.turn,
            if self.usage_is_mixed {
                without_usage(result)
            } else {
                result.clone()
            },
        );
        self.writer
            .submit(Durability::Synced, move |db| {
                store::complete(db, turn, &result).map(|()| result)
            })
            .wait_blocking()
    }

    fn record_failure(&self, error: &crate::Error) -> Result<Turn> {
        let (turn, attempts) = (self.turn, error.attempts());
        if attempts == 0 {
            // Now, because the journal may be closed before the claim is dropped.
            self.ending
                .lock()
                .iter()
                .for_each(|ending| ending.name_lock.withdraw());
            return Err(error.clone().into());
        }
        let failure = (error.kind() != ErrorKind::Cancelled).then(|| Failure::from(error));
        // As for a retry: a CLI that began the turn and was not killed has saved the prompt. The
        // exit is that of the last attempt, which is sure to have begun only if all did.
        let exited = error
            .exit_status()
            .is_some_and(|status| status.signal().is_none());
        let arrived = exited && self.attempts_begun.load(Ordering::Relaxed) >= attempts;
        let receipt = self.writer.submit(Durability::Synced, move |db| {
            arrived.then(|| store::mark_asked(db, turn)).transpose()?;
            store::record_failure(db, turn, attempts, failure.as_ref())
        });
        receipt.wait_blocking().and(Err(error.clone().into()))
    }

    fn end(&self, outcome: Result<Turn>) {
        if let Some(PendingOutcome { name_lock, stored }) = self.ending.lock().take() {
            drop(name_lock);
            let _ = stored.send(outcome);
        }
    }
}

fn without_usage(turn: &Turn) -> Turn {
    let mut json = json!(turn);
    json["usage"].take();
    serde_json::from_value(json).unwrap_or_else(|_| turn.clone())
}
