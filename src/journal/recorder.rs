//! Writes a running turn down.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::error::Result;
use super::names::NameLock;
use super::record::{Failure, Source};
use super::store::{self, Effects, Start, Submission};
use super::writer::{Durability, Observer, Writer};
use crate::delivery::{Recorder, Unwritten};
use crate::resume::Milestone;
use crate::{Delivery, ErrorKind, Event, Turn, Usage};

/// Where a turn came from, or the journal's own error. A turn's outcome has no room for either.
pub(super) type Provenance = Arc<Mutex<Result<Source>>>;

/// Dropping it puts a turn that has stored no outcome back as it was, and then frees the thread's name.
pub(super) struct TurnRecorder {
    writer: Writer,
    submission: Arc<Submission>,
    turn_row: i64,
    is_continued: bool,
    progress: Mutex<Progress>,
    has_outcome: AtomicBool,
    observer: Observer,
    provenance: Provenance,
    _name_lock: NameLock,
}

/// What the turn's events have shown so far.
struct Progress {
    is_continued: bool,
    /// How far the present attempt has got.
    milestone: Milestone,
    /// What the turn has used, as far as its transport tells that before the end.
    usage: Usage,
}

impl TurnRecorder {
    pub(super) fn new(
        writer: Writer,
        submission: Arc<Submission>,
        start: &Start,
        observer: Observer,
        provenance: Provenance,
        name_lock: NameLock,
    ) -> Self {
        let progress = Progress {
            is_continued: start.is_continued,
            milestone: Milestone::NotStarted,
            usage: Usage::default(),
        };
        Self {
            writer,
            submission,
            turn_row: start.turn_row,
            is_continued: start.is_continued,
            progress: Mutex::new(progress),
            has_outcome: AtomicBool::new(false),
            observer,
            provenance,
            _name_lock: name_lock,
        }
    }
}

impl Recorder for TurnRecorder {
    fn record(&self, delivery: Delivery, unwritten: Unwritten) {
        // The completed item has the same text as its deltas.
        let is_kept = |event: &&Event| !matches!(event, Event::ItemDelta { .. });
        let mut progress = self.progress.lock();
        let events = delivery.events().iter().filter(is_kept);
        let effects: Vec<_> = events.map(|event| progress.effects_of(event)).collect();
        if effects.is_empty() && delivery.warnings().is_empty() {
            return;
        }

        let (submission, turn_row) = (self.submission.clone(), self.turn_row);
        let write = move |db: &Connection| {
            let _unwritten = unwritten;
            let attempt = delivery.attempt();
            store::note_submission(db, &submission, turn_row, delivery.thread_id(), attempt)?;
            for warning in delivery.warnings() {
                store::add_warning(db, turn_row, warning)?;
            }
            for (event, effects) in delivery.events().iter().filter(is_kept).zip(effects) {
                store::add_event(db, &submission, turn_row, attempt, event, effects)?;
            }
            Ok(())
        };
        // A failure is permanent, so storing the outcome will report it.
        self.writer
            .submit_and_tell(Durability::Written, write, Some(self.observer.clone()));
    }

    fn finish(
        &self,
        outcome: crate::Result<Turn>,
    ) -> Pin<Box<dyn Future<Output = crate::Result<Turn>> + Send>> {
        if outcome.as_ref().is_err_and(|error| error.attempts() == 0) {
            return Box::pin(async { outcome });
        }
        self.has_outcome.store(true, Ordering::Relaxed);
        let (submission, turn_row) = (self.submission.clone(), self.turn_row);
        let is_continued = self.is_continued;
        let write =
            move |db: &Connection| store_outcome(db, &submission, turn_row, is_continued, outcome);
        let receipt =
            self.writer
                .submit_and_tell(Durability::Synced, write, Some(self.observer.clone()));
        let provenance = self.provenance.clone();
        Box::pin(async move {
            receipt.wait().await.unwrap_or_else(|error| {
                *provenance.lock() = Err(error.clone());
                Err(error.into_outcome())
            })
        })
    }
}

impl Drop for TurnRecorder {
    fn drop(&mut self) {
        if !*self.has_outcome.get_mut() {
            let submission = self.submission.clone();
            let withdraw =
                move |db: &Connection| store::withdraw(db, &submission.name, &submission.key);
            self.writer.submit(Durability::Written, withdraw);
        }
    }
}

/// Returns the outcome as it is stored.
fn store_outcome(
    db: &Connection,
    submission: &Submission,
    turn_row: i64,
    is_continued: bool,
    outcome: crate::Result<Turn>,
) -> rusqlite::Result<crate::Result<Turn>> {
    let (thread_id, attempts, has_unknown_cost) = match &outcome {
        Ok(turn) => (turn.thread_id(), turn.attempts(), turn.has_unknown_cost()),
        Err(error) => (
            error.thread_id(),
            error.attempts(),
            error.has_unknown_cost(),
        ),
    };
    store::note_submission(db, submission, turn_row, thread_id, attempts)?;
    store::end_submission(db, submission.turn_id, outcome.as_ref().err())?;
    if has_unknown_cost {
        store::count_unmetered(db, submission.turn_id)?;
    }
    let error = match outcome {
        Ok(turn) => return store::complete(db, turn_row, turn).map(Ok),
        Err(error) => error,
    };
    // The error knows nothing of the attempts that an earlier run has made.
    if !is_continued && !error.has_unknown_cost() {
        store::mark_reported(db, turn_row)?;
    }
    let failure = (error.kind() != ErrorKind::Cancelled).then(|| Failure::from(&error));
    store::record_failure(db, turn_row, attempts, failure.as_ref())?;
    Ok(Err(error))
}

impl Progress {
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
