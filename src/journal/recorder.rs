//! The callbacks that write a running turn down. They wait for the disk on the callback pool, not
//! on an arbiter.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use super::error::Result;
use super::name_lock::NameLock;
use super::record::Failure;
use super::store::{self, Effects, Start};
use super::writer::{Durability, Observer, Writer};
use crate::resume::Milestone;
use crate::{Callbacks, ErrorKind, Event, Thread, Turn, Usage};

/// How far a turn's events may run ahead of the disk.
const MAX_UNWRITTEN_BYTES: usize = 64 << 10;

/// Returns the callbacks for a turn, and a receiver that gets its outcome once that is stored.
pub(super) fn callbacks(
    writer: &Writer,
    start: &Start,
    thread: &Thread,
    name_lock: Arc<NameLock>,
    observer: Option<Observer>,
) -> (Callbacks, oneshot::Receiver<Result<Turn>>) {
    let mut events = EventRecorder {
        writer: writer.clone(),
        turn_row: start.turn_row,
        is_continued: start.is_continued,
        milestone: Milestone::NotStarted,
        usage: Usage::default(),
        unwritten_bytes: 0,
        observer,
    };
    let (sender, stored) = oneshot::channel();
    let outcome = OutcomeRecorder {
        writer: writer.clone(),
        turn_row: start.turn_row,
        thread: thread.clone(),
        unmetered_before: (!start.is_continued).then(|| thread.spend().unmetered),
        name_lock,
        sender,
    };

    // Only one of the two callbacks is called, and that one takes the recorder.
    let for_success = Arc::new(Mutex::new(Some(outcome)));
    let for_error = for_success.clone();
    let warning_writer = writer.clone();
    let turn_row = start.turn_row;
    let callbacks = Callbacks::new()
        .on_warning(move |warning| {
            let warning = warning.clone();
            warning_writer.submit(Durability::Written, move |db| {
                store::add_warning(db, turn_row, &warning)
            });
        })
        .on_event(move |event| events.record(event))
        .on_complete(move |turn| {
            if let Some(recorder) = for_success.lock().take() {
                recorder.record(Ok(turn));
            }
        })
        .on_error(move |error| {
            if let Some(recorder) = for_error.lock().take() {
                recorder.record(Err(error));
            }
        });
    (callbacks, stored)
}

struct EventRecorder {
    writer: Writer,
    turn_row: i64,
    is_continued: bool,
    /// How far the present attempt has got.
    milestone: Milestone,
    /// What the turn has used, as far as its transport tells that before the end.
    usage: Usage,
    unwritten_bytes: usize,
    observer: Option<Observer>,
}

impl EventRecorder {
    fn record(&mut self, event: &Event) {
        // The completed item has the same text.
        if matches!(event, Event::ItemDelta { .. }) {
            return;
        }
        let turn_row = self.turn_row;
        let effects = self.effects_of(event);
        let json = json!(event).to_string();
        self.unwritten_bytes += json.len();
        let write = move |db: &_| store::add_event(db, turn_row, &json, effects);
        let receipt =
            self.writer
                .submit_and_tell(Durability::Written, write, self.observer.clone());
        if self.unwritten_bytes > MAX_UNWRITTEN_BYTES {
            self.unwritten_bytes = 0;
            // A failure is permanent, so storing the outcome will report it.
            let _ = receipt.wait_blocking();
        }
    }

    fn effects_of(&mut self, event: &Event) -> Effects {
        let mut effects = Effects::default();
        match event {
            Event::ThreadStarted { thread_id } => {
                self.milestone = Milestone::NotStarted;
                effects.thread_id = Some(thread_id.clone());
                effects.marks_continued = self.is_continued;
            }
            Event::TurnCompleted { usage } => effects.thread_usage = Some(*usage),
            Event::UsageUpdated { usage, .. } => {
                effects.added_usage = usage.checked_sub(self.usage);
                self.usage = *usage;
            }
            Event::ExtraUsage { usage: Some(usage) } => {
                effects.extra_usage = Some(*usage);
                // The next `UsageUpdated` has it too.
                self.usage += *usage;
            }
            Event::ExtraUsage { usage: None } => effects.has_lost_usage = true,
            _ => {}
        }
        let milestone = Milestone::shown_by(event);
        if milestone > self.milestone {
            self.milestone = milestone;
            effects.new_milestone = Some(milestone);
        }
        effects
    }
}

struct OutcomeRecorder {
    writer: Writer,
    turn_row: i64,
    thread: Thread,
    /// `None` if an earlier run has had attempts at the turn, of which the thread knows nothing.
    unmetered_before: Option<u64>,
    /// It is held until the outcome is stored, even if nobody waits for that any more.
    name_lock: Arc<NameLock>,
    sender: oneshot::Sender<Result<Turn>>,
}

impl OutcomeRecorder {
    fn record(self, outcome: Result<&Turn, &crate::Error>) {
        let stored = match outcome {
            Ok(turn) => self.store_success(turn.clone()),
            Err(error) => self.store_failure(error),
        };
        drop(self.name_lock);
        let _ = self.sender.send(stored);
    }

    fn store_success(&self, result: Turn) -> Result<Turn> {
        let turn_row = self.turn_row;
        let receipt = self.writer.submit(Durability::Synced, move |db| {
            store::complete(db, turn_row, result)
        });
        receipt.wait_blocking()
    }

    /// Returns the turn's own error, unless storing it failed.
    fn store_failure(&self, error: &crate::Error) -> Result<Turn> {
        let turn_row = self.turn_row;
        let attempts = error.attempts();
        if attempts == 0 {
            // This is done now, because the journal may be closed before the lock is dropped.
            self.name_lock.withdraw();
            return Err(error.clone().into());
        }

        let failure = match error.kind() {
            ErrorKind::Cancelled => None,
            _ => Some(Failure::from(error)),
        };
        let is_metered = self.unmetered_before == Some(self.thread.spend().unmetered);
        let receipt = self.writer.submit(Durability::Synced, move |db| {
            if is_metered {
                store::mark_reported(db, turn_row)?;
            }
            store::record_failure(db, turn_row, attempts, failure.as_ref())
        });
        receipt.wait_blocking()?;
        Err(error.clone().into())
    }
}
